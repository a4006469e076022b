"""DuckDB as a source, which is also the way to read CSV and Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from .database import Database, Relation

if TYPE_CHECKING:
    import pyarrow as pa

FILE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


class Duck(Database):
    LABEL = "DuckDB"

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def table_names(self, schema: str | None = None) -> list[str]:
        if self._path == ":memory:":
            return sorted(path.name for path in self.folder.iterdir() if path.name.lower().endswith(FILE_ENDINGS))
        with self.snapshot("UTC") as connection:
            listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = ?"
            return [name for (name,) in connection.execute(listing, [schema or "main"]).fetchall()]

    def relation(self, table: str) -> Relation:
        if not table.lower().endswith(FILE_ENDINGS):
            return super().relation(table)
        path = "'" + str(self.folder / table).replace("'", "''") + "'"
        if table.lower().endswith(".parquet"):
            return Relation(f"read_parquet({path})")
        # Left to guess, DuckDB would pick a meaning for 03/04/2024 silently.
        return Relation(f"read_csv({path}, all_varchar = true, header = true)")

    def time_literal(self, local: datetime) -> str:
        return f"TIMESTAMPTZ '{local.isoformat()}'"

    def is_failure(self, error: BaseException) -> bool:
        return type(error).__module__.lstrip("_").startswith("duckdb") or (
            type(error) is OSError and error.errno is None
        )

    def is_transient(self, error: BaseException) -> bool:
        return "Could not set lock" in str(error)

    @property
    def _path(self) -> str:
        return ":memory:" if self.url.database in (None, "", ":memory:") else str(self.folder / str(self.url.database))

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[Any]:
        try:
            import duckdb
        except ImportError:
            raise InputError("DuckDB is not installed. Install recmill with the `duckdb` extra.") from None
        with duckdb.connect(self._path, read_only=self._path != ":memory:") as connection:
            connection.execute("SET TimeZone = ?", [zone])
            connection.execute("SET file_search_path = ?", [str(self.folder)])
            connection.execute("SET enable_progress_bar = false")
            connection.begin()
            yield connection

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        return {row[0]: row[1] for row in snapshot.execute(f"DESCRIBE SELECT * FROM {relation.sql} src").fetchall()}

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator["pa.RecordBatch"]:
        for batch in snapshot.sql(self.select(relation, columns, limit)).to_arrow_reader():
            yield batch.rename_columns(list(columns))
