"""What a ranker's training data was like, which fixes its inputs and their units for as long as it serves."""

from dataclasses import dataclass

import numpy as np

from ...data.dataset import Dataset
from ...data.parsing.times import DAY
from ...linalg.matrices import Array
from ...storage import storable

_OLDEST_DAYS = 36_500  # an event with no time is this old


@storable
@dataclass(frozen=True)
class Traits:
    has_order: bool
    has_item_features: bool
    has_user_features: bool
    offers_own_items: bool  # whether a list may hold what its user has had, or viewed
    end: int | None  # of the events, if they have times
    pace_days: float  # the unit of durations
    rating_range: tuple[float, float]

    @classmethod
    def of(cls, data: Dataset, repeat_items: bool) -> Traits:
        end, pace = data.timeline or (None, DAY)
        low, high = data.rating_range if data.is_ratings else (0, 0)
        return cls(
            has_order=data.has_order,
            has_item_features=data.items.is_described,
            has_user_features=data.users.is_described,
            offers_own_items=repeat_items or data.events.is_consumed is not None,
            end=end,
            pace_days=pace / DAY,
            rating_range=(float(low), float(high)),
        )

    def strengths(self, data: Dataset) -> Array:
        """For each entry of `seen`: its damped total, or its place on the rating scale from 0 to 1."""
        values = data.seen.data
        if not data.is_ratings:
            return np.log2(1 + np.nan_to_num(values).clip(0))
        low, high = self.rating_range
        return np.nan_to_num((values - low) / (high - low or 1), nan=0.5).clip(0, 1)


def days_before(end: Array | int, times: Array) -> Array:
    # In floats, since a missing time is the lowest integer, and would overflow.
    return ((end - times.astype(np.float64)) / DAY).clip(0, _OLDEST_DAYS).astype(np.float32)
