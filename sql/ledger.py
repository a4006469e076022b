"""The record of runs, the pointer to the live one, and the locks around them."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from ..core.errors import InputError
from .connect import translating
from .database import Database
from .schema import KEPT, Schema, current_version
from .sqlite import Sqlite

Run = Any  # a row of the runs table
RUNNING, PUBLISHED, HELD, DONE = "running", "published", "held", "done"
REFUSED, FAILED, INTERRUPTED, SUPERSEDED = "refused", "failed", "interrupted", "superseded"


class Ledger:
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
        self.database, self.schema = database, Schema(database, name, schema)
        self._may_create = may_create
        self._runs, self._state = self.schema.runs, self.schema.state

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (self.database, self.schema.name, self.schema.schema)

    def guarded(self) -> AbstractContextManager[None]:
        return translating(
            self.database,
            "use the output tables",
            "Check the URL, `output_schema` and the right to create tables there.",
        )

    def _version(self) -> int | None:
        return None if self._may_create and self.database.is_absent else self.schema.stored_version()

    def exists(self) -> bool:
        """Whether our tables do; this changes nothing."""
        return bool(self._version())

    def open(self, create: bool) -> bool:
        """Bring our tables up to date; returns whether they exist."""
        if create and self._may_create:
            self.database.create()
        version = self._version()
        if version != current_version() and (version or create):
            with self.publishing():
                self.schema.upgrade(secrets.token_hex(16))
        return bool(version or create)

    def publishing(self) -> AbstractContextManager[None]:
        """Held by whoever changes lists or the pointer."""
        return self.database.lock(self._lock_name("publish"), fence=True)

    @contextmanager
    def alone(self, kind: str) -> Iterator[None]:
        """Held for the length of a run, so any other of its kind that is still marked as running has died."""
        with self.database.lock(self._lock_name(kind)):
            dead = self._runs.update().where(self._runs.c.kind == kind, self._runs.c.status == RUNNING)
            self._write(dead.values(status=INTERRUPTED, error="The process ended before the run did."))
            yield

    def is_running(self, kind: str) -> bool:
        with self.database.try_lock(self._lock_name(kind)) as (free, _):
            return not free

    def _lock_name(self, purpose: str) -> str:
        return "-".join(part for part in ("recmill", self.schema.schema, self.schema.name, purpose) if part)

    def read(self, select: sa.Executable) -> list[Any]:
        with self.database.engine.connect() as connection:
            return list(connection.execute(select))

    def _write(self, *statements: sa.Executable) -> None:
        with self.database.writing() as connection:
            for statement in statements:
                connection.execute(statement)

    def state(self) -> Any:
        return self.read(sa.select(self._state))[0]

    def runs(self, limit: int | None = None, **equal: Any) -> list[Run]:
        """Newest first."""
        return self.read(sa.select(self._runs).filter_by(**equal).order_by(self._runs.c.run_id.desc()).limit(limit))

    def run(self, **equal: Any) -> Run | None:
        return next(iter(self.runs(1, **equal)), None)

    def kept(self) -> list[Any]:
        """The runs whose lists are stored, newest first, without their large columns."""
        runs = self._runs.c
        return self.read(
            sa.select(runs.run_id, runs.generation, runs.model_key, runs.started_at)
            .filter_by(storage=KEPT)
            .order_by(runs.run_id.desc())
        )

    def live(self) -> Run | None:
        live = self._runs.c.run_id == sa.select(self._state.c.live_run).scalar_subquery()
        return next(iter(self.read(sa.select(self._runs).where(live))), None)

    def require_live(self) -> Run:
        if not self.open(create=False) or (live := self.live()) is None:
            raise InputError("Nothing is published yet. Run `recmill run` first.")
        return live

    def head(self, generation: int) -> Run:
        """A training's latest refresh, or else the training."""
        return self.run(generation=generation, storage=KEPT)

    def begin(self, kind: str, as_of: datetime, config_key: str) -> int:
        new = self._runs.insert().values(
            kind=kind, as_of=as_of, status=RUNNING, started_at=datetime.now(UTC), config_key=config_key
        )
        with self.database.writing() as connection:
            key: Any = connection.execute(new).inserted_primary_key
        return key[0]

    def update(self, run_id: int, **values: Any) -> None:
        self._write(self._runs.update().filter_by(run_id=run_id).values(**values))

    def fail(self, run_id: int, status: str, error: str, **values: Any) -> None:
        """A run that has already switched stays published."""
        unfinished = self._runs.update().filter_by(run_id=run_id, status=RUNNING)
        self._write(unfinished.values(status=status, error=error, finished_at=datetime.now(UTC), **values))

    def finish(self, run_id: int, status: str, **values: Any) -> None:
        """Record the end, and if the run is published, switch every view to it in the same transaction."""
        done = (
            self._runs.update()
            .filter_by(run_id=run_id)
            .values(status=status, error=None, finished_at=datetime.now(UTC), **values)
        )
        switch = (
            [self._state.update().values(live_run=run_id, live_generation=values["generation"])]
            if status == PUBLISHED
            else []
        )
        self._write(done, *switch)

    def roll_back(self, run_id: int | None) -> Run:
        """Point at a kept run, by default the training before the live one, and pin it."""
        self.require_live()
        with self.publishing():
            if run_id is None:
                live = self.require_live()
                earlier = [
                    run for run in self.runs(kind="run", status=PUBLISHED, storage=KEPT) if run.run_id < live.generation
                ]
                if not earlier:
                    raise InputError(
                        "No earlier training is kept, so there is nothing to return to. "
                        "`recmill status` lists the runs."
                    )
                target = self.head(earlier[0].run_id)
            elif (target := self.run(run_id=run_id, storage=KEPT)) is None or target.kind == "backfill":
                raise InputError(
                    f"Run {run_id} is not a training or refresh whose lists are kept. `recmill status` lists the runs."
                )
            self._write(
                self._state.update().values(live_run=target.run_id, live_generation=target.generation, pinned=True)
            )
        return target

    def release(self) -> Run:
        live = self.require_live()
        with self.publishing():
            self._write(self._state.update().values(pinned=False))
        return live

    def record_metrics(self, run_id: int, measurements: Iterable[Mapping[str, Any]]) -> None:
        """Replaces the run's rows for the same protocols."""
        rows, metrics = [{**row, "run_id": run_id} for row in measurements], self.schema.metrics
        if rows:
            with self.database.writing() as connection:
                stale = metrics.c.protocol.in_({row["protocol"] for row in rows})
                connection.execute(metrics.delete().filter_by(run_id=run_id).where(stale))
                connection.execute(metrics.insert(), rows)

    def metrics(self, **equal: Any) -> list[Any]:
        return self.read(sa.select(self.schema.metrics).filter_by(**equal))

    def forgotten(self) -> "Forgotten":
        return Forgotten(
            self.state().salt, frozenset(row.digest for row in self.read(sa.select(self.schema.forgotten)))
        )

    def forget(self, user: str) -> None:
        if (digest := (known := self.forgotten()).digest(user)) not in known.digests:
            self._write(self.schema.forgotten.insert().values(digest=digest))


class Forgotten:
    """The users to leave out, held as salted hashes so that the list does not itself name them."""

    def __init__(self, salt: str = "", digests: frozenset[str] = frozenset()) -> None:
        self.salt, self.digests = salt, digests

    def digest(self, user: object) -> str:
        return hashlib.sha256(f"{self.salt}{user.hex() if isinstance(user, bytes) else user}".encode()).hexdigest()

    def __call__(self, ids: Any) -> list[int]:
        """The places of forgotten users among `ids`."""
        return [
            at for at, user in enumerate(ids.to_pylist() if self.digests else ()) if self.digest(user) in self.digests
        ]
