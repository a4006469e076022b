"""PostgreSQL: ADBC reads straight into Arrow, and COPY writes inside SQLAlchemy's transaction."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa

from .database import ONE_SPARE_CONNECTION, Database, Relation, execute

if TYPE_CHECKING:
    import pyarrow as pa

# What ADBC reads exactly. All else is read as text.
_NATIVE = re.compile(
    r"(smallint|integer|bigint|real|double precision|boolean|bytea|text|character varying(\(\d+\))?)(\[\])?"
)
_TRANSIENT_STATES = ("08", "40001", "40P01", "53300", "55P03", "57P01", "57P02", "57P03")
_REFUSED = re.compile(r"authentication failed|does not exist|no password|no pg_hba|permission denied|invalid")
_LOST = re.compile(r"connection|server closed|terminating|shutting down", re.IGNORECASE)
# Both ends must notice a dead peer: the server to free our locks, and we to stop waiting.
_CLIENT_SETTINGS = {
    "connect_timeout": "20",
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "application_name": "recmill",
}


class Postgres(Database):
    LABEL = "PostgreSQL"
    TAKES_OUTPUT = True
    WRITE_ROWS = 500_000
    ID_TYPES: ClassVar[Mapping[str, str]] = {"integer": "bigint", "text": "text", "uuid": "uuid", "binary": "bytea"}

    def create_engine(self) -> sa.Engine:
        url = self.url.set(drivername="postgresql+psycopg", query={**_CLIENT_SETTINGS, **self.url.query})
        return sa.create_engine(url, **ONE_SPARE_CONNECTION)

    def time_literal(self, local: datetime) -> str:
        return f"TIMESTAMPTZ '{local.isoformat()}'"

    def is_failure(self, error: BaseException) -> bool:
        from_stream = isinstance(error, OSError) and "libpq" in str(error)
        return super().is_failure(error) or from_stream or type(error).__module__.startswith("adbc")

    def is_transient(self, error: BaseException) -> bool:
        error = getattr(error, "orig", error)
        if state := getattr(error, "sqlstate", None):
            return state.startswith(_TRANSIENT_STATES)
        # libpq gives no code for a failure to connect, or for a connection that just ends.
        return not _REFUSED.search(str(error)) and (
            type(error).__name__ in ("OperationalError", "ConnectionTimeout") or bool(_LOST.search(str(error)))
        )

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[tuple[sa.Connection, Any]]:
        """One connection to describe, and one to read."""
        from adbc_driver_postgresql import dbapi
        from psycopg.conninfo import make_conninfo

        _, parameters = self.engine.dialect.create_connect_args(self.engine.url)
        address = make_conninfo(**{key: value for key, value in parameters.items() if key != "context"})
        with self.engine.connect() as describer, dbapi.connect(address, autocommit=True) as reader:
            describer.execution_options(postgresql_readonly=True)
            with reader.cursor() as cursor:
                cursor.execute("SELECT set_config('TimeZone', $1, false)", (zone,))
                cursor.fetchall()
                cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield describer, reader

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        connection = snapshot[0].connection.driver_connection
        with connection.transaction(), connection.cursor() as cursor:
            result = cursor.execute(f"SELECT * FROM {relation.sql} src LIMIT 0").pgresult
            names = [column.name for column in cursor.description]
            types = [(result.ftype(at), result.fmod(at)) for at in range(len(names))]
            # Our tables must not depend on the user's own types, which begin at this number.
            spelled = "SELECT CASE WHEN %(0)s::oid < 16384 THEN format_type(%(0)s::oid, %(1)s::int) END"
            return {
                name: cursor.execute(spelled, {"0": oid, "1": mod}).fetchone()[0]
                for name, (oid, mod) in zip(names, types, strict=True)
            }

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator["pa.RecordBatch"]:
        types = self.describe(snapshot, relation)
        values = ", ".join(
            f"{_readable(f'src.{self.quote(name)}', types[name] or '')} AS c{at}" for at, name in enumerate(columns)
        )
        with snapshot[1].cursor() as cursor:
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(48 * 2**20)})
            cursor.execute(f"SELECT {values} FROM {relation.sql} src" + (f" LIMIT {limit}" if limit else ""))
            for batch in cursor.fetch_record_batch():
                yield batch.rename_columns(list(columns))

    def can_write(self, schema: str | None) -> bool:
        allowed = sa.func.has_schema_privilege(schema or sa.func.current_schema(), "CREATE")
        with self.engine.connect() as connection:
            return bool(
                connection.scalar(sa.select(allowed & (sa.func.current_setting("transaction_read_only") == "off")))
            )

    @contextmanager
    def try_lock(self, name: str) -> Iterator[tuple[bool, sa.Connection]]:
        with self.own_connection() as connection:
            execute(connection, "SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10")
            acquired = connection.scalar(sa.select(sa.func.pg_try_advisory_lock(sa.func.hashtextextended(name, 0))))
            connection.commit()
            yield bool(acquired), connection

    def insert(self, connection: sa.Connection, table: sa.Table, rows: "pa.Table") -> None:
        import pyarrow as pa
        from pyarrow import csv

        for at, column in enumerate(rows.columns):
            if pa.types.is_large_binary(column.type):
                spelled = pa.array([value and f"\\x{value.hex()}" for value in column.to_pylist()], pa.string())
                rows = rows.set_column(at, rows.column_names[at], spelled)
        cursor: Any = connection.connection.cursor()
        with (
            cursor,
            cursor.copy(
                f"COPY {self.target(table, rows.column_names)} FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
            ) as copy,
        ):
            for batch in rows.to_batches(20_000):  # the server parses one while we format the next
                text = pa.BufferOutputStream()
                csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
                copy.write(memoryview(text.getvalue()).cast("B"))

    def after_load(self, table: sa.Table) -> None:
        with self.writing() as connection:
            execute(connection, f"ANALYZE {self.target(table, ['generation', 'valid_from', 'valid_until'])}")


def _readable(column: str, declared: str) -> str:
    if _NATIVE.fullmatch(declared):
        return column
    if (
        declared.startswith(("timestamp", "date"))
        and declared not in ("daterange", "datemultirange")
        and not declared.endswith("[]")
    ):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    if declared.endswith("[]"):
        return f"{column}::text[]"
    return f"trim_scale({column})::text" if declared.startswith("numeric") else f"{column}::text"
