"""What recmill asks of a database. Each kind has a subclass in a file of its own."""

import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy import event, exc

from ...core.errors import InputError, RecmillError
from .causes import DISK_FULL, UNREACHABLE, Cause
from .causes import TransientError as TransientError
from .urls import masked

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_ROWS = 250_000
LOCK_WAIT_SECONDS = 6 * 3600
# A run makes dozens of short statements, and a login can take longer than all of them.
ONE_SPARE_CONNECTION = {"pool_size": 1, "max_overflow": -1, "pool_pre_ping": True, "hide_parameters": True}


@dataclass(frozen=True)
class Relation:
    """Something to select from."""

    sql: str
    table: str | None = None
    schema: str | None = None


@dataclass(frozen=True)
class IdLimits:
    """What a database asks of an id, whatever its column's type."""

    max_bytes: int | None = None
    encoding: str = "utf-8"  # as Python names it
    takes_nul: bool = True
    counts_bytes: bool = False  # in varchar(n), where others count characters


class Database:
    LABEL: ClassVar[str] = "This database"
    TAKES_OUTPUT: ClassVar[bool] = False
    IS_SERVER: ClassVar[bool] = True  # other machines can reach it, and several can write at once
    WRITE_ROWS: ClassVar[int] = 50_000  # in one transaction
    ID_TYPES: ClassVar[Mapping[str, str]] = {}  # for ids whose own type is unknown, or another database's

    def __init__(self, url: sa.URL, folder: Path) -> None:
        self.url, self.folder = url, folder

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy shares no connection."""
        return type(self), (self.url, self.folder)

    def create_engine(self) -> sa.Engine:
        return sa.create_engine(self.url, poolclass=sa.NullPool, hide_parameters=True)

    @cached_property
    def engine(self) -> sa.Engine:
        try:
            engine = self.create_engine()
        except (ImportError, exc.NoSuchModuleError) as error:
            raise InputError(
                f"{self.url.drivername} has no driver ({error}). Install its extra, or check the URL."
            ) from None
        except (exc.ArgumentError, TypeError, ValueError) as error:
            raise _bad_option(self.url, error) from None
        event.listen(engine, "do_connect", partial(_connect, self.url))
        weakref.finalize(self, engine.dispose)
        return engine

    def close(self) -> None:
        if "engine" in vars(self):
            self.engine.dispose()

    def own_connection(self) -> sa.Connection:
        """One that is never reused, so that its locks and settings end when it is closed."""
        connection = self.engine.connect()
        connection.detach()
        return connection

    def quote(self, name: str) -> str:
        return self.engine.dialect.identifier_preparer.quote_identifier(name).replace("%%", "%")

    def table_names(self, schema: str | None = None) -> list[str]:
        inspector = sa.inspect(self.engine)
        return [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]

    def relation(self, table: str) -> Relation:
        schema, _, name = table.partition(".")
        if not name or table in self.table_names():
            return Relation(self.quote(table), table)
        return Relation(f"{self.quote(schema)}.{self.quote(name)}", name, schema)

    def time_literal(self, local: datetime) -> str:
        return f"'{local:%Y-%m-%d %H:%M:%S}'"

    # Errors.

    def cause(self, error: BaseException) -> Cause | None:
        """Of a failure, if it is known. A database with error codes looks them up instead."""
        if self.is_transient(error):
            return UNREACHABLE
        return DISK_FULL if "No space left" in str(error) else None

    def is_transient(self, error: BaseException) -> bool:
        return isinstance(error, exc.DBAPIError) and error.connection_invalidated

    def message(self, error: BaseException) -> str:
        """The database's own words, without the statement."""
        return str(driver_error(error)).split("\nLINE ")[0]

    def is_failure(self, error: BaseException) -> bool:
        """Whether the error came from the database or its driver."""
        return isinstance(error, exc.DBAPIError | self.engine.dialect.loaded_dbapi.Error)

    # Reading.

    def snapshot(self, zone: str) -> AbstractContextManager[Any]:
        """A connection on which every read sees one moment."""
        raise NotImplementedError

    def align_clock(self, snapshot: Any, local_as_of: datetime) -> None:
        """For a session that needs more than the zone's name to keep local time."""

    def cancel(self, snapshot: Any) -> None:
        """Ends the statement under way, from another thread. This is how SQLite and DuckDB do it."""
        snapshot.interrupt()

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        """Each readable column's declared type, where that is known."""
        raise NotImplementedError

    def withholds_columns(self, snapshot: Any, relation: Relation) -> bool:
        """Whether the table has columns that this user may not read."""
        return False

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator["pa.RecordBatch"]:
        raise NotImplementedError

    def select(self, relation: Relation, columns: Sequence[str], limit: int | None) -> str:
        """For the databases that know LIMIT."""
        names = ", ".join(f"src.{self.quote(name)}" for name in columns)
        return f"SELECT {names} FROM {relation.sql} src" + (f" LIMIT {limit}" if limit else "")

    # Writing.

    @property
    def is_absent(self) -> bool:
        """Whether it is a file that does not exist yet."""
        return False

    def create(self) -> None:
        """Make it, if it is absent."""

    def can_write(self, schema: str | None) -> bool:
        """Whether we may create and fill tables, found out without trying."""
        return False

    def id_type(self, declared: str) -> str:
        """The type for our columns, given that of a source column in the same kind of database."""
        return declared

    def id_limits(self) -> IdLimits:
        return IdLimits()

    def try_lock(self, name: str) -> AbstractContextManager[bool]:
        """Whether it was free. It ends with the process, however that ends."""
        raise NotImplementedError

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """It may be lost unnoticed, with its connection, so nothing that must be right may rest on it."""
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        pause = 0.01
        while time.monotonic() < deadline:
            with self.try_lock(name) as acquired:
                if acquired:
                    yield
                    return
            pause = min(2 * pause, 2)
            time.sleep(pause)
        raise RecmillError(f"Another recmill process has held the lock '{name}' for hours. Stop it, and try again.")

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction."""
        with self.engine.connect() as connection, connection.execution_options(writes=True).begin():
            yield connection

    def insert(self, connection: sa.Connection, table: sa.Table, rows: "pa.Table") -> None:
        marks = ", ".join(["?" if connection.dialect.paramstyle == "qmark" else "%s"] * rows.num_columns)
        values = zip(*(_python_values(column) for column in rows.columns), strict=True)
        cursor = connection.connection.cursor()
        cursor.executemany(f"INSERT INTO {self.target(table, rows.column_names)} VALUES ({marks})", list(values))
        cursor.close()

    def target(self, table: sa.Table, columns: Sequence[str]) -> str:
        name = ".".join(self.quote(part) for part in (table.schema, table.name) if part)
        return f"{name} ({', '.join(map(self.quote, columns))})"

    def after_load(self, table: sa.Table) -> None:
        """Called after many rows were written."""


def _connect(url: sa.URL, dialect: sa.Dialect, _record: Any, arguments: Any, options: Any) -> Any:
    """A driver meets the URL's options only now, and fails on a bad one as any Python function would."""
    try:
        return dialect.connect(*arguments, **options)
    except (AttributeError, TypeError, ValueError) as error:
        raise _bad_option(url, error) from None


def _bad_option(url: sa.URL, error: Exception) -> InputError:
    said = " ".join(masked(str(error), url).split())
    return InputError(f"The {url.get_backend_name()} URL has an option that its driver refuses ({said}). Correct it.")


def driver_error(error: BaseException) -> BaseException:
    """Out of SQLAlchemy's wrapper, if it is in one."""
    return getattr(error, "orig", None) or error


def execute(connection: sa.Connection, sql: str, **options: Any) -> sa.CursorResult[Any]:
    """Runs the text exactly as written: `%` and `:` in it are not placeholders."""
    return connection.exec_driver_sql(sql, execution_options={"no_parameters": True, **options})


def as_batch(rows: Sequence[Any], columns: Sequence[str]) -> "pa.RecordBatch":
    import pyarrow as pa

    from ...core.data.parsing.columns import from_values

    return pa.record_batch([from_values(list(map(itemgetter(at), rows))) for at in range(len(columns))], list(columns))


def _python_values(column: Any) -> list[Any]:
    return column.to_pylist() if column.null_count else column.to_numpy().tolist()
