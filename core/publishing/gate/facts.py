"""What a run records for the gate. It is stored as JSON in the record of runs, so the names are a format."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from ...recommend.list_kinds import RECOMMENDATIONS

# Keys of `Facts.definitions`, beside the sources' names in the config.
EVENTS = "[interactions]"
AVAILABLE = "available items"
LISTS = "lists"


class TimeBins(BaseModel, frozen=True):
    """When the distinct events happened. Times are whole hours since 1970."""

    edges: list[int]  # one more than `counts`; bins are about equally full
    counts: list[int]
    recent: int  # the newest events, all but a few strays, reach this hour
    undated: int


class Sketch(BaseModel, frozen=True):
    """Of a set; see ids.py."""

    size: int
    bits: str  # hexadecimal


class ViewSize(BaseModel, frozen=True):
    lists: int  # that were asked for, the empty ones too
    length: int  # of a full list
    entries: int

    @property
    def places(self) -> int:
        return self.lists * self.length


class Lift(BaseModel, frozen=True):
    value: float
    low: float
    high: float


class Facts(BaseModel, frozen=True, extra="allow"):  # other stages record facts too
    events: int = 0
    event_age_hours: float | None = None
    users: int = 0  # who get lists
    items: int = 0  # available
    top_n: int = 0
    recommendations: int = 0
    distinct: int = 0  # items recommended
    finite: bool = True
    lift: Lift | None = None
    # 0.1.0 recorded none of the rest.
    distinct_events: int | None = None  # by user, item and time
    forgotten_events: int = 0  # in the source, but left out
    placeholder_events: int = 0  # likewise
    times: TimeBins | None = None
    rows: dict[str, int] = {}  # by source, and AVAILABLE
    sketches: dict[str, Sketch] = {}
    views: dict[str, ViewSize] = {}
    definitions: dict[str, str] = {}  # a digest of the settings behind each figure
    references: list[int] = []  # the runs that this one was judged by, newest first

    @property
    def is_surveyed(self) -> bool:
        return self.distinct_events is not None

    @property
    def volume(self) -> int:
        return self.events if self.distinct_events is None else self.distinct_events

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


@dataclass(frozen=True)
class Record:
    """A run, as the gate sees it."""

    run_id: int
    as_of: datetime
    facts: Facts
    forced: frozenset[str] = frozenset()  # the names of the checks that it failed

    @property
    def hour(self) -> float:
        return self.as_of.timestamp() / 3600

    def days_from(self, other: Record) -> float:
        return abs(self.hour - other.hour) / 24


def completed(facts: Facts, definitions: Mapping[str, str], same_config: bool) -> Facts:
    """The facts of a run by 0.1.0, with what can be inferred of the rest. `definitions` are today's."""
    recommendations = ViewSize(lists=facts.users, length=facts.top_n, entries=facts.recommendations)
    inferred = {
        "rows": {AVAILABLE: facts.items},
        "views": {RECOMMENDATIONS.name: recommendations},
        "definitions": dict(definitions) if same_config else {EVENTS: definitions[EVENTS]},
    }
    return facts.model_copy(update=inferred)
