"""One run in progress: the handle that stages pass along, so that Prefect never walks or stores the data."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.data.dataset import Dataset
from ...core.data.event_log import Horizon
from ...core.data.parsing.times import microseconds
from ...core.errors import RecmillError, RefusedError
from ...core.evaluation.comparison import Comparison
from ...core.models.workspace import Workspace
from ...core.publishing.edition import Edition
from ...core.publishing.forgotten import Forgotten
from ...core.publishing.refresh import Change
from ...core.recommend.recommender import Recommender
from ...sql.output.runs import FAILED, INTERRUPTED, REFUSED, Run
from ...sql.source.reading import Ingested
from .config import Config
from .intake import Intake
from .state_folder import Choice, StateFolder
from .webhook import call_webhook

# Told of each stage's start, progress and end: (stage, text, seconds if it has ended).
Listener = Callable[[str, str, float | None], None]
listeners: list[Listener] = []


class Job:
    ingested: Ingested
    comparison: Comparison
    recommender: Recommender
    stored_model: Recommender
    folder: StateFolder
    edition: Edition
    changes: dict[str, Change]  # of a refresh
    summary: dict[str, Any]
    base: Run  # the run that a refresh builds on

    def __init__(self, config: Config, kind: str, as_of: datetime, share: slice = slice(None)) -> None:
        self.config, self.kind, self.as_of, self.trained_as_of = config, kind, as_of, as_of
        self.intake, self.store, self.grids = Intake(config, share), config.run_store(), config.grids()
        self.live_at_read: int | None = None
        self.resources = ExitStack()
        self.forgotten = Forgotten()
        self.run_id = 0
        self.force = self.retune = False
        self.stage = self.model_key = ""
        self.new_choice: Choice | None = None
        self.seconds: dict[str, float] = {}
        self.details: dict[str, Any] = {"notes": [], "facts": {}, "gate": []}

    @property
    def data(self) -> Dataset:
        return self.ingested.data

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.folder.analyses, self.intake.executor)

    def say(self, text: str, seconds: float | None = None) -> None:
        for listener in listeners:
            listener(self.stage, text, seconds)

    def read(self, like: Dataset | None = None) -> Ingested:
        self.forgotten = self.store.forgotten()
        self.live_at_read = self.store.state().live_run
        horizon = Horizon(microseconds(self.as_of), self.kind == "backfill", self.forgotten)
        return self.intake.read(self.store.database, horizon, like)

    def record(self) -> dict[str, Any]:
        """The columns of the run's row that are known so far."""
        counts = {key: self.details["facts"].get(key) for key in ("events", "users", "items", "recommendations")}
        dropped = dict(self.data.dropped) if hasattr(self, "ingested") else None
        return counts | {
            "as_of": self.as_of,
            "dropped": dropped,
            "stage_seconds": self.seconds,
            "details": self.details,
        }

    def redact(self, error: Exception) -> Exception:
        """The error as Prefect may store it: with no password and no user's id."""
        if isinstance(error, RecmillError):
            return error.redacted(self.config.scrub)
        if isinstance(error, OSError):
            text = f"The machine failed in {self.stage}: {error}. Free space or fix rights, and run again."
            return RecmillError(self.config.scrub(text))
        if isinstance(error, MemoryError):
            return RecmillError(
                f"The machine ran out of memory in {self.stage}. Give it more, or use a smaller model or less history; "
                "`recmill check` estimates the need."
            )
        text = "".join(traceback.format_exception(error))
        return error if self.config.scrub(text) == text else RecmillError(self.config.scrub(text))

    def storable_text(self, error: BaseException) -> str:
        if not isinstance(error, Exception):
            return str(error) or "Stopped by a signal."
        harmless = self.redact(error)
        return str(harmless) if isinstance(harmless, RecmillError) else self.config.scrub(repr(harmless))


@contextmanager
def running(
    path: str | Path, kind: str, as_of: datetime, force: bool = False, retune: bool = False, share: slice = slice(None)
) -> Iterator[Job]:
    """Whatever ends the run early goes into its record, and to the webhook."""
    job = Job(Config.load(path), kind, as_of, share)
    job.force, job.retune = force, retune
    with job.intake, job.resources:
        try:
            yield job
        except BaseException as error:
            if hasattr(job, "summary"):  # it has already ended well
                raise
            is_failure = isinstance(error, Exception)
            status = REFUSED if isinstance(error, RefusedError) else FAILED if is_failure else INTERRUPTED
            text = job.storable_text(error)
            with suppress(Exception):  # the database may be the very thing that failed
                job.store.finish(job.run_id, status, text, **job.record())
            if warning := call_webhook(job.config, job.run_id, job.kind, job.as_of, status, text):
                job.say(warning, 0.0)
            raise
        finally:
            job.store.database.close()
