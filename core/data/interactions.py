"""From events to users x items matrices: which pairs were seen, and how much each was liked. All is built lazily."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from ..kernels.pairs import combine, find_pairs, latest
from ..linalg.matrices import Array, Sparse, column_counts, csr, entries_where, pattern, row_counts, with_values
from ..settings import Feedback
from .events import Events
from .parsing.times import UNKNOWN
from .statistics import CAP_MULTIPLE, CAP_SHARE, TIMELINE_SHARES, Statistics, end_and_pace

_LIKED_SHARE = 0.75  # by default, a rating in the top quarter of the scale is a like
_GRADED_SPAN = 0.8  # graded weights run from 0.2, for the lowest rating, to 1


def like_threshold(feedback: Feedback, rating_range: tuple[float, float]) -> float:
    """The lowest rating that is a like."""
    if feedback.liked_from is not None:
        return feedback.liked_from
    low, high = rating_range
    return float(low + _LIKED_SHARE * (high - low))


@dataclass(frozen=True, eq=False)
class Pairs:
    """Events grouped by user and item. It does not depend on a model's transform, so all views share one."""

    events: Events
    shape: tuple[int, int]
    is_ratings: bool

    @cached_property
    def _groups(self) -> tuple[Array, Array, Array]:
        return find_pairs(self.events.user, self.events.item, self.shape[0])

    @property
    def starts(self) -> Array:
        """Where each pair's events begin, and where the last pair's end."""
        return self._groups[0]

    @cached_property
    def seen(self) -> Sparse:
        """Every pair with an event, holding its total or its latest rating; NaN if it has neither."""
        starts, indptr, items = self._groups
        if self.events.value is None:
            values = np.empty(len(items), np.float32)
            np.subtract(starts[1:], starts[:-1], out=values, casting="unsafe")  # np.diff, with no int64 copy
        else:
            sequence = np.empty(0, np.int64) if self.events.sequence is None else self.events.sequence
            values = combine(starts, self.events.value, sequence, self.is_ratings)
        return csr((values, items, indptr), self.shape)

    @cached_property
    def is_consumed(self) -> Array:
        """For each entry of `seen`: whether any of its events takes the item off the user's lists."""
        if self.events.is_consumed is None:
            return np.ones(self.seen.nnz, bool)
        return np.logical_or.reduceat(self.events.is_consumed, self.starts[:-1])

    @cached_property
    def consumed(self) -> Sparse:
        return self.seen if self.events.is_consumed is None else entries_where(self.seen, self.is_consumed)


@dataclass(frozen=True, eq=False)
class Interactions:
    """Pairs under one reading of what is liked. It is also the `Statistics` of these pairs alone."""

    pairs: Pairs
    feedback: Feedback
    as_given: bool
    graded: bool
    whole: Statistics | None = None  # of all the events, if these are a partition's

    @property
    def statistics(self) -> Statistics:
        return self.whole or cast(Statistics, self)  # to pyright, a cached_property is no property

    @cached_property
    def ratings(self) -> Sparse:
        seen = self.pairs.seen
        return entries_where(seen, ~np.isnan(seen.data))

    @cached_property
    def is_liked(self) -> Array:
        """For each entry of `seen`."""
        values = self.pairs.seen.data
        if not self.pairs.is_ratings:
            return values != 0 if self.as_given else values > 0
        if self.graded:
            return ~np.isnan(values)
        return values >= np.float32(like_threshold(self.feedback, self.statistics.rating_range))

    @cached_property
    def liked(self) -> Sparse:
        liked = entries_where(self.pairs.seen, self.is_liked)
        transform = self.feedback.transform or ("raw" if self.as_given else "binary")
        if self.graded and liked.nnz:
            low, high = self.statistics.rating_range
            return with_values(liked, 1 - _GRADED_SPAN * (high - liked.data) / (high - low or 1))
        if self.pairs.is_ratings or transform == "binary" or not liked.nnz:
            return pattern(liked)
        if self.as_given and transform == "raw":
            return liked
        totals = np.minimum(liked.data, self.statistics.value_cap)
        if transform == "log":
            totals = np.log2(1 + np.maximum(totals, 0))
        return with_values(liked, totals)

    @cached_property
    def rejected(self) -> Sparse:
        """The consumed pairs that were returned or disliked."""
        seen = self.pairs.seen
        return entries_where(seen, self.pairs.is_consumed & ~self.is_liked & ~np.isnan(seen.data))

    def barred(self, repeats: bool) -> Sparse:
        return self.rejected if repeats else self.pairs.consumed

    @property
    def liked_totals(self) -> Array:
        """For each entry of `liked`, before any cap or transform."""
        return self.pairs.seen.data[self.is_liked]

    @cached_property
    def frequencies(self) -> Sparse:
        if self.statistics.has_repeats or self.pairs.is_ratings:
            return with_values(self.liked, np.diff(self.pairs.starts)[self.is_liked])
        return with_values(self.liked, np.log2(1 + np.abs(self.liked_totals)))

    @cached_property
    def liked_at(self) -> Array:
        sequence = self.pairs.events.sequence
        if sequence is None or not self.pairs.seen.nnz:
            return np.full(self.liked.nnz, UNKNOWN)
        return latest(self.pairs.starts, sequence, self.is_liked)

    @property
    def known_times(self) -> Array:
        times = self.pairs.events.time
        return np.empty(0, np.int64) if times is None else times[times != UNKNOWN]

    @cached_property
    def user_counts(self) -> Array:
        return row_counts(self.liked)

    # The members of `Statistics`.

    @cached_property
    def rating_range(self) -> tuple[float, float]:
        if not self.ratings.nnz:
            return 0, 0
        return self.ratings.data.min(), self.ratings.data.max()

    @cached_property
    def value_cap(self) -> float:
        return CAP_MULTIPLE * np.quantile(self.liked_totals, CAP_SHARE, method="lower")

    @cached_property
    def timeline(self) -> tuple[int, int] | None:
        times = self.known_times  # a copy, so the quantile may reorder it
        if not len(times):
            return None
        return end_and_pace(*np.quantile(times, TIMELINE_SHARES, method="lower", overwrite_input=True))

    @cached_property
    def has_repeats(self) -> bool:
        return bool(np.any(np.diff(self.pairs.starts) > 1, where=self.is_liked))

    @cached_property
    def item_counts(self) -> Array:
        return column_counts(self.liked)

    @cached_property
    def item_has_events(self) -> Array:
        return column_counts(self.pairs.seen) > 0
