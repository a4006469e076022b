"""One run in progress: the handle that stages pass along, so that Prefect never walks or stores the data."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.data.dataset import Dataset
from ..core.data.event_log import Horizon
from ..core.data.times import microseconds
from ..core.edition import Change, Edition
from ..core.errors import RecmillError, RefusedError
from ..core.evaluation.comparison import Comparison
from ..core.recommender import Recommender
from ..core.workspace import Workspace
from ..sql.ledger import FAILED, REFUSED, Forgotten, Run
from ..sql.reading import Ingested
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
    edition: Edition
    changes: dict[str, Change]  # of a refresh
    summary: dict[str, Any]
    base: Run  # the run that a refresh builds on

    def __init__(self, config: Config, kind: str, as_of: datetime, share: slice = slice(None)) -> None:
        self.config, self.kind, self.as_of, self.trained_as_of = config, kind, as_of, as_of
        self.intake, self.ledger, self.grids = Intake(config, share), config.ledger(), config.grids()
        self.folder = StateFolder(config.state_path)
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
        return Workspace(self.folder.analyses, self.intake.workers)

    def say(self, text: str, seconds: float | None = None) -> None:
        for listener in listeners:
            listener(self.stage, text, seconds)

    def read(self, like: Dataset | None = None) -> Ingested:
        with self.ledger.guarded():
            if self.ledger.exists():
                self.forgotten = self.ledger.forgotten()
        horizon = Horizon(microseconds(self.as_of), self.kind == "backfill", self.forgotten)
        return self.intake.read(self.ledger.database, horizon, like)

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

    def harmless(self, error: Exception) -> Exception:
        """The error, or if it would show a password, its text without."""
        text = str(error) if isinstance(error, RecmillError) else "".join(traceback.format_exception(error))
        if isinstance(error, OSError | MemoryError):
            return RecmillError(
                self.config.scrub(
                    f"The machine failed in {self.stage}: {error or 'out of memory'}. "
                    "Free space or fix rights, and run again."
                )
            )
        if isinstance(error, RecmillError):
            return type(error)(self.config.scrub(text))
        return error if self.config.scrub(text) == text else RecmillError(self.config.scrub(text))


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
            status = REFUSED if isinstance(error, RefusedError) else FAILED
            text = job.config.scrub(str(error) if isinstance(error, RecmillError) else repr(error))
            with suppress(Exception):  # the database may be the very thing that failed
                job.ledger.fail(job.run_id, status, text, **job.record())
            if warning := call_webhook(job.config, job.run_id, job.kind, job.as_of, status, text):
                job.say(warning, 0.0)
            raise
        finally:
            job.ledger.database.close()
