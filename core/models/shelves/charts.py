"""Lists that are the same for everyone, or for a group of users: best sellers, risers and new arrivals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy.special import gammaincinv

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.parsing.times import DAY, NEVER, UNKNOWN
from ...linalg.matrices import Array, Sparse, csr, dense, entries_where, entry_rows, product, with_values
from ...ranking.scores import Scores
from ...ranking.top_n import Limits, as_entries, top_n
from ..cold_start import idf_profiles
from ..recency import decay

_LONGEST_DAYS = 14  # "now" is the data's pace, but no longer than this
_PRIOR_SALES = 300  # a group's sales are joined by so many of everyone's
_EARLIER_WINDOWS = 4
_DOUBT = 0.001  # the chance that an item that has not risen scores above 1
_NEAREST = 10
_PRIOR_WINDOWS = 0.25  # a new item's expected sales count as much as this share of "now" on sale

type Entries = tuple[Array, Array, Array]  # users, items and weights
type Count = Callable[[Dataset, Any], Entries]


@dataclass(frozen=True, eq=False)
class Sales:
    """The users of each item, in each group and among everyone."""

    by_group: Sparse
    overall: Array

    def of(self, groups: Array, share: float) -> Array:
        """groups x items, each with a `share` of everyone's sales added."""
        return dense(self.by_group[groups]) + np.float32(share) * self.overall

    @property
    def prior_share(self) -> float:
        """The share of everyone's sales that a thin group leans on; 0 if there are no groups."""
        is_everyone = self.by_group.shape[0] == 1 and np.isclose(self.by_group.sum(), self.overall.sum())
        return 0 if is_everyone else min(_PRIOR_SALES / max(self.overall.sum(), 1e-9), 1)


@dataclass(frozen=True, eq=False)
class Counting:
    """Counts of sales. With no `user_groups`, everyone is in group 0."""

    data: AnyDataset
    days: float | None
    user_groups: Array | None = None  # -1 is none
    group_count: int = 1

    @property
    def window(self) -> int:
        """What "now" spans."""
        _, pace = self.data.timeline or (0, DAY)
        return int(self.days * DAY) if self.days else min(pace, _LONGEST_DAYS * DAY)

    @property
    def end(self) -> int:
        """Of the events; or with no times, when the newest item came."""
        since = self.data.items.since
        return self.data.timeline[0] if self.data.timeline else int(since[since != NEVER].max(initial=UNKNOWN))

    def best_sellers(self) -> Sales:
        """A user counts half for each window since their last event with the item."""
        return self._sales(_faded, (self.end, self.window) if self.data.timeline else None)

    def windows(self) -> tuple[Sales, Sales]:
        """The last window, and the sum of some before it."""
        edges = self.end - self.window * np.arange(1, _EARLIER_WINDOWS + 2)
        return self._sales(_in_windows, np.array([NEVER, edges[0]])), self._sales(_in_windows, edges)

    def _sales(self, count: Count, argument: Any) -> Sales:
        groups = np.zeros(len(self.data.users), int) if self.user_groups is None else self.user_groups
        rows = self.group_count + 1  # the last is for users in no group
        sales = self.data.partitions.total(_by_group, count, argument, rows, own=lambda users: groups[users] % rows)
        return Sales(csr(sales[:-1]), sales.sum(axis=0))


class Chart(Protocol):
    def scores(self, groups: Array) -> Array:
        """groups x items; 0 for an item that is not on the chart."""
        ...


class BestSellers:
    def __init__(self, counting: Counting) -> None:
        self._sales = counting.best_sellers()

    def scores(self, groups: Array) -> Array:
        return self._sales.of(groups, self._sales.prior_share)


class Risers:
    """A score is how many times its earlier share of all sales an item now has at least, allowing for chance."""

    def __init__(self, counting: Counting) -> None:
        self._recent, self._earlier = counting.windows()

    def scores(self, groups: Array) -> Array:
        recent, earlier = (sales.of(groups, self._recent.prior_share) for sales in (self._recent, self._earlier))
        growth = recent.sum(axis=1, keepdims=True) / np.maximum(earlier.sum(axis=1, keepdims=True), 1e-9)
        # Both counts are taken at their unfavourable Poisson bounds.
        at_most = (earlier + 1 + np.sqrt(earlier + 1)) * growth.clip(1e-3, 1e3)
        sells = recent > 0
        scores = np.zeros(recent.shape, np.float32)
        scores[sells] = gammaincinv(recent[sells], _DOUBT) / at_most[sells]
        return scores


@dataclass(frozen=True, eq=False)
class NewArrivals:
    """A score is an item's sales for its time on sale, drawn toward those of the established items most like it."""

    counting: Counting
    oldest: int  # an age

    @cached_property
    def ages(self) -> Array:
        """Since each item's creation. With no such column, since its first event; 0 if it has none."""
        data = self.counting.data
        arrivals = data.items.since
        is_dated = (arrivals != UNKNOWN) & (arrivals != NEVER)
        if is_dated.any() or not data.has_times:
            arrivals = np.where(is_dated, arrivals, UNKNOWN)
        else:
            arrivals = np.min(list(data.partitions.each(_first_times)), axis=0)
        ages = (self.counting.end - arrivals.astype(np.float64)).clip(0)
        return np.where(arrivals == UNKNOWN, np.inf, ages)

    def scores(self, groups: Array) -> Array:
        sales = self._best_sellers.scores(groups)
        is_new = self.ages <= self.oldest
        is_known = ~is_new & (self.counting.data.item_counts > 0)
        likeness = self._likeness(np.flatnonzero(is_new), is_known)
        typical = sales[:, is_known].mean(axis=1, keepdims=True) if is_known.any() else 1
        expected = (product(likeness, sales.T).T + typical) / (likeness.sum(axis=1) + 1)
        on_sale = 1 - np.exp2(-self.ages[is_new] / self.counting.window)  # the share of faded sales that it can have
        scores = np.zeros(sales.shape, np.float32)
        scores[:, is_new] = (sales[:, is_new] + _PRIOR_WINDOWS * expected + 1e-6) / (on_sale + _PRIOR_WINDOWS)
        return scores

    @cached_property
    def _best_sellers(self) -> BestSellers:
        return BestSellers(self.counting)

    def _likeness(self, new: Array, is_known: Array) -> Sparse:
        content = idf_profiles(self.counting.data.items.features.matrix)
        nearest = top_n(Scores.of(content[new], content), _NEAREST, Limits(is_known, csr((len(new), len(is_known)))))
        return as_entries(nearest.columns, len(is_known), nearest.scores.clip(0))


def _by_group(part: Dataset, groups: Array, count: Count, argument: Any, rows: int) -> Sparse:
    users, items, weights = count(part, argument)
    return csr((weights, (groups[users], items)), (rows, len(part.items)))


def _faded(part: Dataset, end_and_half_life: tuple[int, int] | None) -> Entries:
    weights = np.ones(part.liked.nnz, np.float32)
    if end_and_half_life:
        end, half_life = end_and_half_life
        weights = decay((float(end) - part.liked_at).clip(0), half_life)
    return entry_rows(part.liked), part.liked.indices, weights


def _in_windows(part: Dataset, edges: Array) -> Entries:
    """A pair counts once in each window in which it has an event. The `edges` fall."""
    events = part.events
    assert events.time is not None
    pairs = np.repeat(np.arange(part.seen.nnz), np.diff(part.pair_starts))
    counts = np.zeros(part.seen.nnz, np.float32)
    for stop, start in pairwise(edges):
        counts[pairs[(events.time >= start) & (events.time < stop)]] += 1  # which adds once for a repeated index
    counts *= part.is_liked
    counted = entries_where(with_values(part.seen, counts), counts > 0)
    return entry_rows(counted), counted.indices, counted.data


def _first_times(part: Dataset) -> Array:
    assert part.events.time is not None
    firsts = np.full(len(part.items), NEVER)
    np.minimum.at(firsts, part.events.item, part.events.time)
    return firsts
