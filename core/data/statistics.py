"""Figures about all of the events, which no partition can work out from its own."""

from dataclasses import dataclass
from typing import Protocol

from ..linalg.matrices import Array
from .parsing.times import DAY

CAP_SHARE = 0.99  # the quantile of the liked totals that the cap is set by
CAP_MULTIPLE = 10
TIMELINE_SHARES = (0.95, 0.999)  # the quantiles of the times at which "recent" begins and the events end
_SHORTEST_PACE = DAY // 24


class Statistics(Protocol):
    """`Interactions` works these out on first use, and a cluster measures them once, as `MeasuredStatistics`."""

    @property
    def rating_range(self) -> tuple[float, float]:
        """The lowest and the highest rating."""
        ...

    @property
    def value_cap(self) -> float:
        """The most that a pair's total counts for: one wholesale order must not outweigh everyone else."""
        ...

    @property
    def timeline(self) -> tuple[int, int] | None:
        """Where the events end, and the data's pace: the span of the last twentieth. Stray rows move neither."""
        ...

    @property
    def has_repeats(self) -> bool:
        """Whether any liked pair has several events."""
        ...

    @property
    def item_counts(self) -> Array:
        """How many users liked each item."""
        ...

    @property
    def item_has_events(self) -> Array:
        """Whether anyone has seen each item, liked or not."""
        ...


@dataclass(frozen=True, eq=False)
class MeasuredStatistics:
    rating_range: tuple[float, float]
    value_cap: float
    timeline: tuple[int, int] | None
    has_repeats: bool
    item_counts: Array
    item_has_events: Array


def end_and_pace(recent: int, end: int) -> tuple[int, int]:
    """The timeline, from the times at TIMELINE_SHARES."""
    return int(end), max(int(end - recent), _SHORTEST_PACE)
