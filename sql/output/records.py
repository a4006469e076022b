"""The rows of our record tables, typed."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from ...core.publishing.gate.facts import Facts
from ...core.publishing.gate.verdict import Check

Kind = Literal["run", "refresh", "evaluate", "backfill", "rollback"]  # a "run" is a training
Status = Literal["running", "published", "held", "done", "refused", "failed", "interrupted", "superseded"]

RUNNING: Status = "running"
PUBLISHED: Status = "published"
HELD: Status = "held"  # a training that was stored, but not made live because of a pin
DONE: Status = "done"  # a backfill or an evaluation
REFUSED: Status = "refused"
FAILED: Status = "failed"
INTERRUPTED: Status = "interrupted"
SUPERSEDED: Status = "superseded"


class SymbolicAnalysis(BaseModel, frozen=True):
    entries: int  # of the Cholesky factor
    symbolic_analysis_reused: bool


class Details(BaseModel):
    """The `details` column. It is stored as JSON and shown in the runs view, so the names are a format."""

    notes: list[str] = []
    facts: Facts = Facts()
    gate: list[Check] = []
    cholesky: list[SymbolicAnalysis] | None = None
    compared: dict[str, str] | None = None  # the best settings of each "model cohort"
    selection: str | None = None  # how the choice of models came about
    meaning: dict[str, Any] | None = None  # see Config.meaning
    offer: str | None = None  # the fingerprint of what the run's source and rules allowed
    event_rows_read: int | None = None  # from the source; with a cursor, fewer than it has
    archive: str | None = None  # the key of the kept events that its bookmark goes on from
    experiment: str | None = None  # what its results say

    def stored(self) -> dict[str, Any]:
        content = self.model_dump(mode="json")
        content["facts"] = self.facts.stored()
        return {key: value for key, value in content.items() if value is not None}


@dataclass(frozen=True)
class Run:
    run_id: int
    kind: Kind
    as_of: datetime
    status: Status
    model: str | None
    started_at: datetime
    finished_at: datetime | None
    error: str | None
    trained_as_of: datetime | None
    events: int | None
    users: int | None
    items: int | None
    recommendations: int | None
    rows_written: int | None
    dropped: dict[str, int] | None
    stage_seconds: dict[str, float] | None  # None until the sources are read
    settings: dict[str, Any] | None
    details: Details
    generation: int | None  # the training or backfill that its lists build on
    storage: str | None
    model_key: str | None
    config_key: str


@dataclass(frozen=True)
class KeptRun(Run):
    """One whose lists are stored whole."""

    model: str
    finished_at: datetime
    trained_as_of: datetime
    generation: int
    model_key: str


@dataclass(frozen=True)
class State:
    recmill_version: int
    live_generation: int | None
    live_run: int | None
    pinned: bool
    user_type: str | None  # the ids' SQL types, from the first publication on
    item_type: str | None
    salt: str  # of the forgotten users' hashes

    @property
    def id_types(self) -> dict[str, str]:
        """By role; empty before the first publication."""
        return {"user": self.user_type, "item": self.item_type} if self.user_type and self.item_type else {}


@dataclass(frozen=True)
class FolderRecord:
    folder_id: str
    location: str
    forgotten: int  # how many of the forgotten users' hashes it has carried out


@dataclass(frozen=True)
class ExportRecord:
    export_id: str
    location: str
    run_id: int | None  # that its latest.json names
    forgotten: int  # how many of the forgotten users' hashes all of its files leave out
    error: str | None = None  # of the last try
