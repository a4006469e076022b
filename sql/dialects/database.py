"""What recmill asks of a database. Each kind has a subclass in a file of its own."""

import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import sqlalchemy as sa
from sqlalchemy import event, exc

from ...core.errors import InputError, RecmillError
from .causes import DISK_FULL, UNREACHABLE, Cause
from .causes import TransientError as TransientError
from .urls import masked_line

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_ROWS = 250_000
LOCK_WAIT_SECONDS = 6 * 3600
# A run makes dozens of short statements, and a login can take longer than all of them.
ONE_SPARE_CONNECTION = {"pool_size": 1, "max_overflow": -1, "pool_pre_ping": True, "hide_parameters": True}
# A pattern over a user's query matches this first, so that what it seeks is left alone in quoted text and comments.
QUOTED_OR_COMMENT = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
_LONGEST_LOCK_PAUSE_SECONDS = 2
_SYSTEM_SCHEMAS = {"information_schema", "mysql", "performance_schema", "sys", "system", "guest"}


class TableName(NamedTuple):
    schema: str | None  # None if it goes without saying
    name: str

    @property
    def qualified(self) -> str:
        """As a config spells it."""
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(frozen=True)
class Keys:
    """A table's declared keys. Those of several columns are left out."""

    primary: str | None = None
    foreign: Mapping[str, str] = field(default_factory=dict)  # the table that each column refers to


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
    ENFORCES_TYPES: ClassVar[bool] = True  # a column holds only values of its declared type
    HAS_REMAINDER_SIGN: ClassVar[bool] = True  # `%`, where others have only a function
    WRITE_ROWS: ClassVar[int] = 50_000  # in one transaction
    UPDATE_THREADS: ClassVar[int] = 1  # that change different rows of one table without getting in each other's way
    ID_TYPES: ClassVar[Mapping[str, str]] = {}  # for ids whose own type is unknown, or another database's

    def __init__(self, url: sa.URL, folder: Path) -> None:
        self.url = url
        self.folder = folder  # where relative paths start
        self._has_engine = False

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
        self._has_engine = True
        return engine

    def close(self) -> None:
        if self._has_engine:
            self.engine.dispose()

    def own_connection(self) -> sa.Connection:
        """One that is never reused, so that its locks and settings end when it is closed."""
        connection = self.engine.connect()
        connection.detach()
        return connection

    @property
    def file_name(self) -> str | None:
        """The path in the URL, if the database is a file."""
        return None

    # Spelling SQL.

    def quote(self, name: str) -> str:
        return quote_identifier(self.engine.dialect, name)

    def qualified(self, schema: str | None, name: str) -> str:
        """A table or view, quoted for SQL text."""
        return ".".join(self.quote(part) for part in (schema, name) if part)

    def relation(self, table: str) -> Relation:
        """From a config's `table`. A dot ends the schema, unless a table has that very name."""
        schema, _, name = table.partition(".")
        if not name or table in self.table_names():
            return Relation(self.quote(table), table)
        return Relation(f"{self.quote(schema)}.{self.quote(name)}", name, schema)

    def time_literal(self, local: datetime) -> str:
        return f"'{local:%Y-%m-%d %H:%M:%S}'"

    def text_as_number(self, expression: str) -> str:
        return f"CAST({expression} AS DECIMAL(18, 4))"

    # Listing tables.

    def table_names(self, schema: str | None = None) -> list[str]:
        inspector = sa.inspect(self.engine)
        return [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]

    def schemas(self) -> list[str | None]:
        """Those that may hold the user's tables. None is the default one."""
        inspector = sa.inspect(self.engine)
        try:
            names = [name for name in inspector.get_schema_names() if name.lower() not in _SYSTEM_SCHEMAS]
        except NotImplementedError:  # Firebird has none
            names = []
        return [None if name == inspector.default_schema_name else name for name in names] or [None]

    def tables(self, schema: str | None) -> list[TableName]:
        """The tables and views of `schema`, or else of every one. The system's are left out."""
        schemas = [schema] if schema else self.schemas()
        return [TableName(each, name) for each in schemas for name in self.table_names(each)]

    def keys(self, table: TableName) -> Keys:
        inspector = sa.inspect(self.engine)
        primary = inspector.get_pk_constraint(table.name, table.schema)["constrained_columns"]
        # SQLAlchemy reports no schema for a table in the default one, which may have been listed with its name.
        default_schema = table.schema if table.schema == inspector.default_schema_name else None
        foreign = {}
        for key in inspector.get_foreign_keys(table.name, table.schema):
            if len(key["constrained_columns"]) == 1:
                target = TableName(key["referred_schema"] or default_schema, key["referred_table"])
                foreign[key["constrained_columns"][0]] = target.qualified
        return Keys(primary[0] if len(primary) == 1 else None, foreign)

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
    ) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def select(self, relation: Relation, columns: Sequence[str], limit: int | None) -> str:
        return select_from(relation, map(self.source_column, columns), limit)

    def source_column(self, name: str) -> str:
        """In a statement that `select_from` makes."""
        return f"src.{self.quote(name)}"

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
            pause = min(2 * pause, _LONGEST_LOCK_PAUSE_SECONDS)
            time.sleep(pause)
        raise RecmillError(f"Another recmill process has held the lock '{name}' for hours. Stop it, and try again.")

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction."""
        with self.engine.connect() as connection, connection.execution_options(writes=True).begin():
            yield connection

    def insert(self, connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
        placeholder = "?" if connection.dialect.paramstyle == "qmark" else "%s"
        marks = ", ".join([placeholder] * rows.num_columns)
        values = zip(*(_python_values(column) for column in rows.columns), strict=True)
        cursor = connection.connection.cursor()
        cursor.executemany(f"INSERT INTO {self.target(table, rows.column_names)} VALUES ({marks})", list(values))
        cursor.close()

    def target(self, table: sa.Table, columns: Sequence[str]) -> str:
        """As INSERT, COPY and ANALYZE name a table and its columns."""
        name = self.qualified(table.schema, table.name)
        return f"{name} ({', '.join(map(self.quote, columns))})"

    def limited(
        self, change: sa.Delete | sa.Update, table: sa.Table, where: sa.ColumnElement[bool], rows: int
    ) -> sa.Executable:
        """The change, to at most so many of the rows `where` it applies."""
        raise NotImplementedError

    def prefer_index(self, connection: sa.Connection) -> None:
        """For the rest of a transaction that looks lists up by their owners."""

    def batch_seconds(self) -> float:
        """How long one batch of a large change should take: well under any timeout that an application could bear."""
        return 0.2

    def after_load(self, table: sa.Table) -> None:
        """Called after many rows were written."""


def _connect(url: sa.URL, dialect: sa.Dialect, _record: Any, arguments: Any, options: Any) -> Any:
    """A driver meets the URL's options only now, and fails on a bad one as any Python function would."""
    try:
        return dialect.connect(*arguments, **options)
    except (AttributeError, TypeError, ValueError) as error:
        raise _bad_option(url, error) from None


def _bad_option(url: sa.URL, error: Exception) -> InputError:
    reason = masked_line(str(error), url)
    return InputError(f"The {url.get_backend_name()} URL has an option that its driver refuses ({reason}). Correct it.")


def quote_identifier(dialect: sa.Dialect, name: str) -> str:
    """SQLAlchemy doubles a percent sign for drivers that take it for a placeholder. Our statements have none."""
    return dialect.identifier_preparer.quote_identifier(name).replace("%%", "%")


def text_literal(text: str) -> str:
    """In standard SQL, where a backslash is an ordinary character."""
    return "'" + text.replace("'", "''") + "'"


def select_from(relation: Relation, expressions: Iterable[str], limit: int | None = None) -> str:
    """For the databases that know LIMIT. The relation is called `src`."""
    select = f"SELECT {', '.join(expressions)} FROM {relation.sql} src"
    return select if limit is None else f"{select} LIMIT {limit}"


def driver_error(error: BaseException) -> BaseException:
    """Out of SQLAlchemy's wrapper, if it is in one."""
    return getattr(error, "orig", None) or error


def execute(connection: sa.Connection, sql: str, **options: Any) -> sa.CursorResult[Any]:
    """Runs the text exactly as written: `%` and `:` in it are not placeholders."""
    return connection.exec_driver_sql(sql, execution_options={"no_parameters": True, **options})


def as_batch(rows: Sequence[Any], columns: Sequence[str]) -> pa.RecordBatch:
    import pyarrow as pa

    from ...core.data.parsing.columns import from_values

    arrays = [from_values(list(map(itemgetter(index), rows))) for index in range(len(columns))]
    return pa.record_batch(arrays, list(columns))


def _python_values(column: Any) -> list[Any]:
    """NumPy's conversion is the faster, but it has no null."""
    return column.to_pylist() if column.null_count else column.to_numpy().tolist()
