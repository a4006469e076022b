"""SQLite. Only Python's own library opens the file, because a second one in the same process breaks WAL locking."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa
from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy import event

from ...core.errors import InputError
from . import causes
from .database import BATCH_ROWS, Database, Relation, as_batch, driver_error, select_from
from .urls import file_in

if TYPE_CHECKING:
    import pyarrow as pa

_BUSY_SECONDS = 120
_FILE_DENIED = causes.Cause(InputError, "Check the permissions of the file and its folder, or set `output_database`.")
_CAUSES = {
    sqlite3.SQLITE_BUSY: causes.LOCKED,
    sqlite3.SQLITE_LOCKED: causes.LOCKED,
    sqlite3.SQLITE_FULL: causes.DISK_FULL,
    sqlite3.SQLITE_IOERR: causes.DISK_FULL,
    sqlite3.SQLITE_CORRUPT: causes.SERVER_FAULT,
    sqlite3.SQLITE_MISMATCH: causes.BAD_VALUE,
    sqlite3.SQLITE_TOOBIG: causes.BAD_VALUE,
    sqlite3.SQLITE_NOTADB: causes.Cause(InputError, "The file is not a SQLite database. Correct the URL."),
    sqlite3.SQLITE_CANTOPEN: _FILE_DENIED,
    sqlite3.SQLITE_PERM: _FILE_DENIED,
    sqlite3.SQLITE_READONLY: _FILE_DENIED,
}


class Sqlite(Database):
    LABEL = "SQLite"
    TAKES_OUTPUT = True
    IS_SERVER = False
    ENFORCES_TYPES = False
    ID_TYPES: ClassVar[Mapping[str, str]] = {"integer": "INTEGER", "text": "TEXT", "uuid": "TEXT", "binary": "BLOB"}

    @property
    def file_name(self) -> str | None:
        return file_in(self.url)

    @property
    def path(self) -> Path:
        if not self.file_name:
            raise InputError("An in-memory SQLite database keeps nothing. Name a file, as in sqlite:///shop.db.")
        return (self.folder / Path(self.file_name).expanduser()).resolve()

    @property
    def is_absent(self) -> bool:
        return not self.path.exists()

    def can_write(self, schema: str | None) -> bool:
        """The folder must be writable too, for the journal."""
        return os.access(self.path.parent, os.W_OK) and (self.is_absent or os.access(self.path, os.W_OK))

    def create(self) -> None:
        """A file of our own may use WAL, so that readers never wait. The user's files keep their journal mode."""
        if self.is_absent and self.path.parent.is_dir():
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")

    def _connect(self) -> sqlite3.Connection:
        if not self.path.is_file():
            raise InputError(
                f"There is no SQLite file at {self.path}. Correct the URL; its path starts from the config's folder."
            )
        return sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    def create_engine(self) -> sa.Engine:
        engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool, hide_parameters=True)

        @event.listens_for(engine, "begin")
        def begin(connection: sa.Connection) -> None:
            # A transaction that starts as a reader fails at once, without waiting, if it later finds a writer.
            writes = connection.get_execution_options().get("writes")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

        return engine

    def schemas(self) -> list[str | None]:
        return [None]

    def cause(self, error: BaseException) -> causes.Cause | None:
        return _CAUSES.get(_code(error))

    @contextmanager
    def snapshot(self, zone: str) -> Iterator[sqlite3.Connection]:
        with closing(self._connect()) as connection:
            connection.execute("PRAGMA query_only = ON")
            blocks_writers = _when_free(connection, "PRAGMA journal_mode") != ("wal",)
            turn = self._turn()
            # The lock's file exists only if recmill writes to this database.
            takes_turns = blocks_writers and os.access(turn.lock_file, os.W_OK)
            with turn if takes_turns else nullcontext():
                connection.execute("BEGIN")
                _when_free(connection, "SELECT COUNT(*) FROM sqlite_master")  # takes the lock for all later reads
                yield connection
                connection.execute("COMMIT")

    def _turn(self) -> BaseFileLock:
        """Without WAL, a commit that waits for a long read locks out the application's readers too. So recmill's own
        reads and writes take turns.
        """
        return FileLock(f"{self.path}-recmill.lock")

    def describe(self, snapshot: Any, relation: Relation) -> dict[str, str | None]:
        no_rows = snapshot.execute(select_from(relation, ["*"], limit=0))
        names = [column[0] for column in no_rows.description]
        declared = dict(snapshot.execute("SELECT name, type FROM pragma_table_info(?)", (relation.table,)))
        return {name: declared.get(name) or None for name in names}

    def batches(
        self, snapshot: Any, relation: Relation, columns: Sequence[str], limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        cursor = snapshot.execute(self.select(relation, columns, limit))
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield as_batch(rows, columns)

    def limited(
        self, change: sa.Delete | sa.Update, table: sa.Table, where: sa.ColumnElement[bool], rows: int
    ) -> sa.Executable:
        rowid = sa.literal_column("rowid")
        return change.where(rowid.in_(sa.select(rowid).select_from(table).where(where).limit(rows).correlate(None)))

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        lock = FileLock(f"{self.path}-{name}.lock", timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._turn(), super().writing() as connection:
            start = time.monotonic()
            yield connection
        # SQLite has no queue: others poll for the lock, and would never find it free between our transactions.
        held_seconds = time.monotonic() - start
        time.sleep(min(0.1, held_seconds / 5))


def _code(error: BaseException) -> int:
    """The primary result code, which is the low byte of the extended one."""
    return getattr(driver_error(error), "sqlite_errorcode", 0) & 0xFF


def _when_free(connection: sqlite3.Connection, sql: str) -> Any:
    """The first row. Nothing interrupts SQLite's own wait for a lock, so that is kept short and repeated."""
    connection.execute("PRAGMA busy_timeout = 200")
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return connection.execute(sql).fetchall()[0]
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
