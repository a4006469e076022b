"""DuckDB as a source, which is also the way to read CSV and Parquet files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ...core.errors import InputError
from .csv_files import identifier, line_error, tidy_query
from .database import QUOTED_OR_COMMENT, Database, Keys, Relation, TableName, text_literal
from .urls import file_in

if TYPE_CHECKING:
    import pyarrow as pa

FILE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
_TIDY_CSV = re.compile(rf"{QUOTED_OR_COMMENT}|\btidy_csv\('((?:[^']|'')*)'\)", re.DOTALL)


class Duck(Database):
    LABEL = "DuckDB"

    def __init__(self, url: sa.URL, folder: Path) -> None:
        super().__init__(url, folder)
        self._inspecting: Any = None  # the connection on which a CSV file is being looked over
        # Each costs a pass over its file. By the file's path, time of change and size.
        self._tidy_queries: dict[tuple[Path, int, int], str] = {}

    @property
    def file_name(self) -> str | None:
        return file_in(self.url)

    def quote(self, name: str) -> str:
        return identifier(name)

    def table_names(self, schema: str | None = None) -> list[str]:
        if not self.file_name:
            return sorted(path.name for path in self.folder.iterdir() if path.name.lower().endswith(FILE_ENDINGS))
        with self.snapshot("UTC") as connection:
            listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = ?"
            return [name for (name,) in connection.execute(listing, [schema or "main"]).fetchall()]

    def schemas(self) -> list[str | None]:
        listing = "SELECT DISTINCT table_schema FROM information_schema.tables WHERE table_schema <> 'main' ORDER BY 1"
        with self.snapshot("UTC") as connection:
            others = [name for (name,) in connection.execute(listing).fetchall()]
        return [None, *others]

    def keys(self, table: TableName) -> Keys:
        """SQLAlchemy cannot inspect DuckDB, and files declare none."""
        return Keys()

    def relation(self, table: str) -> Relation:
        if not table.lower().endswith(FILE_ENDINGS):
            return super().relation(table)
        if table.lower().endswith(".parquet"):
            return Relation(f"read_parquet({text_literal(str(self.folder / table))})")
        return Relation(f"tidy_csv({text_literal(table)})")

    def time_literal(self, local: datetime) -> str:
        return f"TIMESTAMPTZ '{local.isoformat()}'"

    def text_as_number(self, expression: str) -> str:
        return f"TRY_CAST({expression} AS DOUBLE)"

    def is_failure(self, error: BaseException) -> bool:
        from_arrow_stream = type(error) is OSError and error.errno is None
        return from_arrow_stream or type(error).__module__.lstrip("_").startswith("duckdb")

    def is_transient(self, error: BaseException) -> bool:
        return "Could not set lock" in str(error)

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[Any]:
        try:
            import duckdb
        except ImportError:
            raise InputError("DuckDB is not installed. Install recmill with the `duckdb` extra.") from None
        path = str(self.folder / self.file_name) if self.file_name else ":memory:"
        with duckdb.connect(path, read_only=bool(self.file_name)) as connection:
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
    ) -> Iterator[pa.RecordBatch]:
        with _naming_the_line():
            select = self.select(self._expanded(snapshot, relation), columns, limit)
            for batch in snapshot.sql(select).to_arrow_reader():
                yield batch.rename_columns(list(columns))

    def _expanded(self, snapshot: Any, relation: Relation) -> Relation:
        """With a subquery in place of each tidy_csv('name')."""

        def subquery(match: re.Match[str]) -> str:
            if match[1] is None:  # quoted text or a comment
                return match[0]
            pattern = self.folder / match[1].replace("''", "'")
            matching = snapshot.execute("SELECT file FROM glob(?) ORDER BY file", [str(pattern)]).fetchall()
            paths = [pattern] if pattern.is_file() else [Path(name) for (name,) in matching]
            if not paths:
                raise InputError(f"There is no file {pattern}. A file's path starts from the config's folder.")
            queries = [self._tidy_query(snapshot, path) for path in paths]
            return f"({' UNION ALL BY NAME '.join(queries)})"

        return replace(relation, sql=_TIDY_CSV.sub(subquery, relation.sql))

    def _tidy_query(self, snapshot: Any, path: Path) -> str:
        stat = path.stat()
        version = (path, stat.st_mtime_ns, stat.st_size)
        if version not in self._tidy_queries:
            with snapshot.cursor() as cursor:  # an attempt that fails would end the snapshot's transaction
                self._inspecting = cursor
                try:
                    self._tidy_queries[version] = tidy_query(cursor, path)
                finally:
                    self._inspecting = None
        return self._tidy_queries[version]


@contextmanager
def _naming_the_line() -> Iterator[None]:
    """For the CSV files that a query reads by itself, and those that we cannot read as numbers."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if raised_by_tidy_csv := re.search(r"Error: (Line \d+ of .*)", str(error)):
            raise InputError(raised_by_tidy_csv[1]) from None
        file = re.search(r"file = (.*)", str(error))
        if clearer := line_error(error, Path(file[1]).name if file else "a CSV file"):
            raise clearer from None
        raise
