"""Any other SQLAlchemy database, as a source. Its dialect spells the names, the row limit and the times."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from .database import BATCH_ROWS, Database, Relation, as_batch, execute, quote_identifier

if TYPE_CHECKING:
    import pyarrow as pa

_SQL_SERVER_HAS_SNAPSHOTS = "SELECT snapshot_isolation_state FROM sys.databases WHERE database_id = DB_ID()"


class Generic(Database):
    HAS_REMAINDER_SIGN = False

    def quote(self, name: str) -> str:
        return quoted(self.engine.dialect, name)

    def relation(self, table: str) -> Relation:
        as_written = super().relation(table)
        if not self.engine.dialect.requires_name_normalize:
            return as_written
        # Only the names that SQLAlchemy lists know whether they were created in quotes.
        schema = as_written.schema
        matches = [name for name in self.table_names(schema) if str(name).lower() == str(as_written.table).lower()]
        if len(matches) != 1:
            return as_written
        return Relation(self.qualified(schema, matches[0]), matches[0], schema)

    def time_literal(self, local: datetime) -> str:
        return time_literal(self.engine.dialect, local)

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            if level := _snapshot_level(connection):
                connection.execution_options(isolation_level=level)
            yield connection

    def cancel(self, snapshot: Any) -> None:
        """The DB-API has no such call, but psycopg and python-oracledb agree on this one."""
        driver = snapshot.connection.driver_connection
        if hasattr(driver, "cancel"):
            driver.cancel()

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        nothing = sa.select(sa.text("*")).select_from(_aliased(relation)).where(sa.text("1 = 0"))
        with snapshot.execute(nothing) as result:
            return dict.fromkeys(result.keys())

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        select = selection(self.engine.dialect, relation, columns, limit)
        with snapshot.execute(select, execution_options={"stream_results": True}) as result:
            while rows := result.fetchmany(limit or BATCH_ROWS):
                yield as_batch(rows, columns)


def quoted(dialect: sa.Dialect, name: str) -> str:
    """Oracle, Snowflake and Firebird store plain names in upper case, which SQLAlchemy reports in lower case."""
    stored = dialect.denormalize_name(name) if dialect.requires_name_normalize else name
    return quote_identifier(dialect, stored)


def time_literal(dialect: sa.Dialect, local: datetime) -> str:
    plain = local.replace(tzinfo=None, microsecond=0)  # SQL Server's DATETIME refuses six decimals
    return str(sa.literal(plain, sa.DateTime).compile(dialect=dialect, compile_kwargs={"literal_binds": True}))


def selection(dialect: sa.Dialect, relation: Relation, columns: Sequence[str], limit: int | None) -> sa.Select[Any]:
    values = [sa.literal_column(f"src.{quoted(dialect, name)}").label(f"c{n}") for n, name in enumerate(columns)]
    return sa.select(*values).select_from(_aliased(relation)).limit(limit)


def _aliased(relation: Relation) -> sa.TextClause:
    """Unescaped, a colon would begin a parameter's name."""
    return sa.text(relation.sql.replace(":", r"\:") + " src")


def _snapshot_level(connection: sa.Connection) -> str | None:
    """The isolation level at which every read sees one moment, or None to keep the default."""
    backend = connection.engine.url.get_backend_name()
    if backend == "mssql":
        # Its SNAPSHOT fails unless the database allows it, and its other strict levels lock the application out.
        allowed = execute(connection, _SQL_SERVER_HAS_SNAPSHOTS).scalar() == 1
        connection.rollback()
        return "SNAPSHOT" if allowed else None
    if backend == "firebird":  # its default is a snapshot, and its dialect fails to set any level
        return None
    driver: Any = connection.connection.driver_connection
    try:
        offered = connection.dialect.get_isolation_level_values(driver) or ()
    except NotImplementedError:
        return None
    return next((level for level in ("SNAPSHOT", "REPEATABLE READ", "SERIALIZABLE") if level in offered), None)
