"""How many distinct events each hour holds. A run has this in full, and records a coarse histogram of it."""

from dataclasses import dataclass

import numpy as np

from ...data.histogram import Histogram
from .facts import TimeBins

_BINS = 32
# Stray times, such as placeholders, must not decide where the events begin and end.
_OLD_STRAYS = 0.01
_NEW_STRAYS = 0.005
_FEWEST_NEW_STRAYS = 30  # in a small shop, one cancelled order


@dataclass(frozen=True)
class EventTimes:
    hours: Histogram  # since 1970
    undated: int

    @property
    def total(self) -> int:
        return self.hours.size + self.undated

    def histogram(self) -> TimeBins | None:
        if not self.hours.size:
            return None
        starts = {self._quantile(share) for share in np.linspace(_OLD_STRAYS, 1, _BINS, endpoint=False)}
        edges = [*sorted(starts), self._quantile(1) + 1]
        recent = self._quantile(max(1 - new_strays(self.hours.size) / self.hours.size, 0))
        return TimeBins(edges=edges, counts=self.between(edges), recent=recent, undated=self.undated)

    def between(self, edges: list[int]) -> list[int]:
        return np.diff([self.hours.below(edge) for edge in edges]).tolist()

    def _quantile(self, share: float) -> int:
        return int(self.hours.at(self.hours.rank(share)))


def new_strays(events: int) -> float:
    """How many of the newest events may vanish unremarked."""
    return max(_NEW_STRAYS * events, _FEWEST_NEW_STRAYS)
