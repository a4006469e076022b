"""DuckDB as a source, which is also the way to read CSV and Parquet files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError
from .csv_files import identifier, line_error, literal, tidy_query
from .database import Database, Relation

if TYPE_CHECKING:
    import pyarrow as pa

FILE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
# Quoted text and comments are matched first, so that a call inside them is left alone.
_TIDY_CSV = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\btidy_csv\('((?:[^']|'')*)'\)""", re.DOTALL)


class Duck(Database):
    LABEL = "DuckDB"
    _inspecting: Any = None  # the connection on which a CSV file is being looked over

    def quote(self, name: str) -> str:
        return identifier(name)

    def table_names(self, schema: str | None = None) -> list[str]:
        if self._path == ":memory:":
            return sorted(path.name for path in self.folder.iterdir() if path.name.lower().endswith(FILE_ENDINGS))
        with self.snapshot("UTC") as connection:
            listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = ?"
            return [name for (name,) in connection.execute(listing, [schema or "main"]).fetchall()]

    def other_schemas(self) -> list[str]:
        """Those with tables, but for `main`."""
        listing = "SELECT DISTINCT table_schema FROM information_schema.tables WHERE table_schema <> 'main' ORDER BY 1"
        with self.snapshot("UTC") as connection:
            return [name for (name,) in connection.execute(listing).fetchall()]

    def relation(self, table: str) -> Relation:
        if not table.lower().endswith(FILE_ENDINGS):
            return super().relation(table)
        if table.lower().endswith(".parquet"):
            return Relation(f"read_parquet({literal(str(self.folder / table))})")
        return Relation(f"tidy_csv({literal(table)})")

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

    def cancel(self, snapshot: Any) -> None:
        (self._inspecting or snapshot).interrupt()

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        with _naming_the_line():
            rows = snapshot.execute(f"DESCRIBE SELECT * FROM {self._expanded(snapshot, relation).sql} src").fetchall()
        return {row[0]: row[1] for row in rows}

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator["pa.RecordBatch"]:
        with _naming_the_line():
            for batch in snapshot.sql(
                self.select(self._expanded(snapshot, relation), columns, limit)
            ).to_arrow_reader():
                yield batch.rename_columns(list(columns))

    def _expanded(self, snapshot: Any, relation: Relation) -> Relation:
        """With a subquery in place of each tidy_csv('name')."""

        def subquery(found: re.Match[str]) -> str:
            if found[1] is None:
                return found[0]
            pattern = self.folder / found[1].replace("''", "'")
            matching = snapshot.execute("SELECT file FROM glob(?) ORDER BY file", [str(pattern)]).fetchall()
            paths = [pattern] if pattern.is_file() else [Path(name) for (name,) in matching]
            if not paths:
                raise InputError(f"There is no file {pattern}. A file's path starts from the config's folder.")
            return f"({' UNION ALL BY NAME '.join(self._tidy_query(snapshot, path) for path in paths)})"

        return replace(relation, sql=_TIDY_CSV.sub(subquery, relation.sql))

    def _tidy_query(self, snapshot: Any, path: Path) -> str:
        version = (path, path.stat().st_mtime_ns, path.stat().st_size)
        if version not in self._tidy_queries:
            with snapshot.cursor() as cursor:  # an attempt that fails would end the snapshot's transaction
                self._inspecting = cursor
                try:
                    self._tidy_queries[version] = tidy_query(cursor, path)
                finally:
                    self._inspecting = None
        return self._tidy_queries[version]

    @cached_property
    def _tidy_queries(self) -> dict[tuple[Path, int, int], str]:
        """Each costs a pass over its file."""
        return {}


@contextmanager
def _naming_the_line() -> Iterator[None]:
    """For the CSV files that a query reads by itself, and those that we cannot read as numbers."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if ours := re.search(r"Error: (Line \d+ of .*)", str(error)):
            raise InputError(ours[1]) from None
        file = re.search(r"file = (.*)", str(error))
        if clearer := line_error(error, Path(file[1]).name if file else "a CSV file"):
            raise clearer from None
        raise
