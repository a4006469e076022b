"""The SQLite database of our own Prefect server: which file it is, and how it stays small.

A database is made for one version of Prefect and never migrated. It holds only what Prefect's UI shows, since the
record of runs is in the output database.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

KEPT_FOR = timedelta(days=30)
_LOG_BYTES = 2**20
_BUSY_SECONDS = 30
# Our server registers no blocks, and has no work pools and no flows but ours.
_SIGNS_OF_OTHERS = (
    "SELECT 1 FROM block_type UNION ALL SELECT 1 FROM work_pool "
    "UNION ALL SELECT 1 FROM flow WHERE name NOT LIKE 'recmill-%' LIMIT 1"
)
# Deleting a flow run cascades to its task runs and states. A scheduled one may have waited long for its slot.
_OLD_ROWS = {
    "flow_run": "updated < :limit AND (state_type IS NOT 'SCHEDULED' OR expected_start_time < :limit)",
    "task_run": "updated < :limit",
    "log": "timestamp < :limit",
    "artifact": "updated < :limit",
    "artifact_collection": "updated < :limit",
    "event_resources": "occurred < :limit",
    "events": "occurred < :limit",
}


class Records:
    def __init__(self, home: Path) -> None:
        """`home` may be the user's own PREFECT_HOME. Only `folder` is ours for certain."""
        self.folder = home / "recmill-server"
        self.log = self.folder / "server.log"
        self._usual = home / "prefect.db"
        self._version = version("prefect")

    def open(self, create_tables: Callable[[Path], None]) -> Path:
        """`prefect.db` if it is ours alone and of this version, or else this version's file in our folder."""
        with FileLock(self.folder / "opening.lock"):  # two first starts at once would both create the tables
            if _query(self._usual, "SELECT 1 FROM recmill_owner WHERE revision IS NULL"):
                _remove(self._usual)  # we were killed while making it
            database = self._usual if self._may_use_usual() else self.folder / f"{self._version}.db"
            if not self._is_current(database):
                self._create(database, create_tables)
            return database

    def prune(self, database: Path) -> None:
        limit = datetime.now(UTC) - KEPT_FOR
        with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            for table, is_old in _OLD_ROWS.items():
                connection.execute(f"DELETE FROM {table} WHERE {is_old}", {"limit": f"{limit:%Y-%m-%d %H:%M:%S}"})
        for other in set(self.folder.glob("*.db")) - {database}:
            if other.stat().st_mtime < limit.timestamp():
                _remove(other)
        if self.log.stat().st_size > _LOG_BYTES:
            self.log.write_text("")

    def _may_use_usual(self) -> bool:
        if not self._usual.exists():
            return True
        return self._is_current(self._usual) and not _query(self._usual, _SIGNS_OF_OTHERS)

    def _is_current(self, database: Path) -> bool:
        """Whether we made it with this version of Prefect, and no other has migrated it since."""
        unmigrated = "SELECT prefect FROM recmill_owner JOIN alembic_version ON revision = version_num"
        return _query(database, unmigrated) == [(self._version,)]

    def _create(self, database: Path, create_tables: Callable[[Path], None]) -> None:
        _remove(database)
        with closing(sqlite3.connect(database, isolation_level=None)) as connection:
            connection.execute("CREATE TABLE recmill_owner AS SELECT ? AS prefect, NULL AS revision", [self._version])
            create_tables(database)
            connection.execute("UPDATE recmill_owner SET revision = (SELECT version_num FROM alembic_version)")


def _query(database: Path, query: str) -> list[tuple[object, ...]]:
    """No rows if the file or a table is missing, or the file is damaged. It never writes."""
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=_BUSY_SECONDS)) as connection,
    ):
        return connection.execute(query).fetchall()
    return []


def _remove(database: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        database.with_name(database.name + suffix).unlink(missing_ok=True)
