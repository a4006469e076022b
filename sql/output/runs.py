"""The record of runs, and the pointer to the live one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from ...core.errors import InputError
from ...core.publishing.forgotten import Forgotten
from ..dialects.connect import translating
from ..dialects.database import Database, TransientError
from ..dialects.sqlite import Sqlite
from . import migrations
from .claim import Claim
from .records import INTERRUPTED, RUNNING, Details, FolderRecord, KeptRun, Kind, Run, State, Status
from .schema import KEPT, Schema

DIED = "The process ended before the run did."


class RunStore:
    def __init__(self, database: Database, name: str, schema: str | None = None, may_create: bool = False) -> None:
        """With `may_create`, a missing SQLite file is ours to make."""
        if not database.TAKES_OUTPUT:
            raise InputError(
                f"{database.LABEL} can only be a source. Set `output_database`, such as sqlite:///lists.db."
            )
        if schema and isinstance(database, Sqlite):
            raise InputError(
                "SQLite has no schemas. Remove `output_schema`, or name another file in `output_database`."
            )
        self.database = database
        self.schema = Schema(database, name, schema)
        self._holds_publish_lock = False
        self._may_create = may_create
        self._runs, self._state = self.schema.runs, self.schema.state

    def __reduce__(self) -> tuple[Any, ...]:
        return RunStore, (self.database, self.schema.name, self.schema.schema)

    def translate_errors(self) -> AbstractContextManager[None]:
        return translating(self.database, "use the output tables", "Check the URL and `output_schema`.")

    def _version(self) -> int | None:
        return None if self._may_create and self.database.is_absent else migrations.stored_version(self.schema)

    def exists(self) -> bool:
        """Whether our tables do; this changes nothing."""
        return bool(self._version())

    def open(self, create: bool) -> bool:
        """Bring our tables up to date; returns whether they exist."""
        if create and self._may_create:
            self.database.create()
        version = self._version()
        if version != migrations.current_version() and (version or create):
            with self.publish_lock():
                migrations.upgrade(self.schema)
        return bool(version or create)

    def lock(self, purpose: str) -> AbstractContextManager[None]:
        return self.database.lock(self._lock_name(purpose))

    @contextmanager
    def publish_lock(self) -> Iterator[None]:
        """Keeps other publishers waiting. Its holder may take it again."""
        if self._holds_publish_lock:
            yield
            return
        with self.lock("publish"):
            self._holds_publish_lock = True
            try:
                yield
            finally:
                self._holds_publish_lock = False

    @contextmanager
    def publishing(self) -> Iterator[Claim]:
        """For whoever changes lists or the pointer. The lock only spares them from voiding each other's claims."""
        with self.publish_lock():
            yield Claim.take(self.schema)

    @contextmanager
    def run_lock(self, kind: Kind) -> Iterator[None]:
        """Held for the length of a run, so any other of its kind that is still marked as running has died."""
        with self.lock(kind):
            dead = self._runs.update().where(self._runs.c.kind == kind, self._runs.c.status == RUNNING)
            self.write(dead.values(status=INTERRUPTED, error=DIED))
            yield

    def is_running(self, work: Kind | Literal["export"]) -> bool:
        with self.database.try_lock(self._lock_name(work)) as free:
            return not free

    def _lock_name(self, purpose: str) -> str:
        return "-".join(part for part in ("recmill", self.schema.schema, self.schema.name, purpose) if part)

    def read(self, select: sa.Executable) -> list[Any]:
        with self.database.engine.connect() as connection:
            return list(connection.execute(select))

    def write(self, *statements: sa.Executable) -> None:
        with self.database.writing() as connection:
            for statement in statements:
                connection.execute(statement)

    def state(self) -> State:
        (row,) = self.read(sa.select(self._state))
        return State(**row._asdict())

    def _select_runs(self, limit: int | None, *conditions: Any, **equal: Any) -> list[dict[str, Any]]:
        newest_first = sa.select(self._runs).filter_by(**equal).where(*conditions).order_by(self._runs.c.run_id.desc())
        rows = [row._asdict() for row in self.read(newest_first.limit(limit))]
        return [row | {"details": Details.model_validate(row["details"] or {})} for row in rows]

    def runs(self, limit: int | None = None, **equal: Any) -> list[Run]:
        """Those whose columns have these values, newest first."""
        return [Run(**row) for row in self._select_runs(limit, **equal)]

    def kept(self, limit: int | None = None, **equal: Any) -> list[KeptRun]:
        """Likewise among those whose lists are stored."""
        return [KeptRun(**row) for row in self._select_runs(limit, storage=KEPT, **equal)]

    def runs_by_id(self, run_ids: Sequence[int]) -> list[Run]:
        """In the order given. One that is not on record is left out."""
        rows = {row["run_id"]: row for row in self._select_runs(None, self._runs.c.run_id.in_(run_ids))}
        return [Run(**rows[run_id]) for run_id in run_ids if run_id in rows]

    def run(self, **equal: Any) -> Run | None:
        return next(iter(self.runs(1, **equal)), None)

    def as_of_times(self) -> dict[int, datetime]:
        """Of every run, by its id."""
        return dict(self.read(sa.select(self._runs.c.run_id, self._runs.c.as_of)))

    def stored(self) -> list[Any]:
        """The runs whose lists are stored or being written, newest first, without their large columns."""
        runs = self._runs.c
        brief = sa.select(runs.run_id, runs.kind, runs.generation, runs.storage, runs.model_key, runs.started_at)
        return self.read(brief.where(runs.storage.is_not(None)).order_by(runs.run_id.desc()))

    def live(self) -> KeptRun | None:
        is_live = self._runs.c.run_id == sa.select(self._state.c.live_run).scalar_subquery()
        rows = self._select_runs(1, is_live)
        return KeptRun(**rows[0]) if rows else None

    def require_live(self) -> KeptRun:
        live = self.live() if self.open(create=False) else None
        if live is None:
            raise InputError("Nothing is published yet. Run `recmill run` first.")
        return live

    def head(self, generation: int) -> KeptRun:
        """The latest run whose lists build on this training's."""
        return self._latest_in(generation)

    def last_scored(self, generation: int) -> KeptRun:
        """A training's latest refresh, or else the training. Unlike `head`, never a rollback."""
        return self._latest_in(generation, self._runs.c.kind != "rollback")

    def _latest_in(self, generation: int, *conditions: Any) -> KeptRun:
        rows = self._select_runs(1, *conditions, generation=generation, storage=KEPT)
        if not rows:
            raise TransientError(f"Training {generation} expired while it was being read. Try again.")
        return KeptRun(**rows[0])

    def begin(self, kind: Kind, as_of: datetime, config_key: str) -> int:
        new = self._runs.insert().values(
            kind=kind, as_of=as_of, status=RUNNING, started_at=datetime.now(UTC), config_key=config_key
        )
        with self.database.writing() as connection:
            key: Any = connection.execute(new).inserted_primary_key
        return key[0]

    def update(self, run_id: int, **values: Any) -> None:
        self.write(self._runs.update().filter_by(run_id=run_id).values(**values))

    def finish(self, run_id: int, status: Status, error: str | None = None, **values: Any) -> None:
        """End a run that stores no lists. One that has already switched stays published."""
        # A run that lost its lock is taken for dead by the next, yet it may go on.
        unfinished = self._runs.update().filter_by(run_id=run_id).where(self._runs.c.status.in_([RUNNING, INTERRUPTED]))
        self.write(unfinished.values(status=status, error=error, finished_at=datetime.now(UTC), **values))

    def release(self) -> KeptRun:
        self.require_live()
        with self.publishing() as claim, claim.writing() as connection:
            connection.execute(self._state.update().values(pinned=False))
        return self.require_live()

    def record_metrics(self, run_id: int, measurements: Iterable[Mapping[str, Any]]) -> None:
        """Replaces the run's rows for the same protocols."""
        metrics = self.schema.metrics
        rows = [{**row, "run_id": run_id} for row in measurements]
        if rows:
            same_protocols = metrics.c.protocol.in_({row["protocol"] for row in rows})
            with self.database.writing() as connection:
                connection.execute(metrics.delete().filter_by(run_id=run_id).where(same_protocols))
                connection.execute(metrics.insert(), rows)

    def metrics(self, run_id: int) -> list[dict[str, Any]]:
        metrics = self.schema.metrics
        columns = [column for column in metrics.c if column.name != "run_id"]
        return [row._asdict() for row in self.read(sa.select(*columns).where(metrics.c.run_id == run_id))]

    def hindsight(self, protocol: str, *names: str) -> list[dict[str, Any]]:
        """These metrics of stored lists for users with a history, with each run's as-of time, the latest first."""
        metrics, runs = self.schema.metrics.c, self._runs.c
        select = sa.select(*metrics, runs.as_of, (metrics.model == runs.model).label("is_own"))
        select = select.where(metrics.run_id == runs.run_id, metrics.protocol == protocol, metrics.cohort == "warm")
        if protocol == "backfill":  # one that was dropped or redone no longer counts
            select = select.where(runs.storage == KEPT)
        return [row._asdict() for row in self.read(select.where(metrics.metric.in_(names)).order_by(runs.as_of.desc()))]

    def live_lifts(self) -> list[dict[str, Any]]:
        return [row for row in self.hindsight("live", "lift") if row["is_own"]]

    def forgotten(self) -> Forgotten:
        digests = frozenset(row.digest for row in self.read(sa.select(self.schema.forgotten)))
        return Forgotten(self.state().salt, digests)

    def folders(self) -> list[FolderRecord]:
        return [FolderRecord(**row._asdict()) for row in self.read(sa.select(self.schema.folders))]

    def record_folder(self, folder_id: str, location: str, forgotten: int) -> None:
        """It replaces any folder that stood in the same place before."""
        folders = self.schema.folders
        outdated = folders.delete().where((folders.c.folder_id == folder_id) | (folders.c.location == location))
        self.write(outdated, folders.insert().values(folder_id=folder_id, location=location, forgotten=forgotten))

    def strike_folder(self, folder_id: str) -> None:
        self.write(self.schema.folders.delete().filter_by(folder_id=folder_id))
