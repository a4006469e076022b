"""The one top-N: scores are computed a block at a time, and only each row's best are kept."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..errors import DivergedError, InputError
from ..linalg.matrices import Array, Sparse, csr, csr_arrays, from_arrays, rows_of, union
from ..linalg.reuse import reused
from ..resources import blocks, parallel, serial_blas
from ..storage import storable
from .permitted import Permitted
from .rankers import ranker_for
from .scores import Scores


@storable
@dataclass(frozen=True)
class Ranked:
    """rows x n, best first. A short list ends in column -1."""

    columns: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, n: int) -> Ranked:
        if n < 1:
            raise InputError(f"A list must have room for at least one entry, not {n}.")
        lists = cls(np.empty((rows, n), np.int32), np.empty((rows, n), np.float32))
        lists.columns.fill(-1)
        lists.scores.fill(-np.inf)
        return lists


@dataclass(frozen=True)
class Limits:
    """What lists may hold: `allowed` columns, less each row's `excluded`, and at most `cap` of one group."""

    allowed: Array
    excluded: Sparse
    groups: Array = field(default_factory=lambda: np.empty(0, np.int32))  # -1 is in no group
    cap: int = 0
    permitted: Permitted | None = None  # narrows `allowed` for each row

    def take(self, rows: Array) -> Limits:
        permitted = None if self.permitted is None else self.permitted.take(rows)
        return Limits(self.allowed, rows_of(self.excluded, rows), self.groups, self.cap, permitted)

    def of_columns(self, columns: Array) -> Limits:
        groups = self.groups[columns] if self.cap else self.groups
        permitted = None if self.permitted is None else self.permitted.among(columns)
        return Limits(self.allowed[columns], csr(self.excluded[:, columns]), groups, self.cap, permitted)

    def only(self, columns: Array) -> Limits:
        """With none allowed but the flagged ones."""
        return Limits(_both(self.allowed, columns), self.excluded, self.groups, self.cap, self.permitted)

    def without(self, entries: Sparse) -> Limits:
        return replace(self, excluded=union(self.excluded, entries))


@reused
def _both(first: Array, second: Array) -> Array:
    return first & second


class Shortlisting(ABC):
    """Scores that exist only for the candidates that each row's limits leave. `Scores` says what the methods mean."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def known(self, axis: int) -> Array: ...

    @abstractmethod
    def column_inputs(self) -> list[Array | None]: ...

    @abstractmethod
    def take(self, rows: Array) -> Self: ...

    @abstractmethod
    def boosted(self, boost: Array | None) -> Self: ...

    @abstractmethod
    def beyond(self) -> list[Scores]:
        """Plainer scores for every column, if it has any. They serve a list that its candidates cannot fill."""

    @abstractmethod
    def drawn(self, n: int, limits: Limits, boost: Array | None, wanted: Array | bool = True) -> Scores:
        """The candidates of the `wanted` rows, as plain scores. `boost` helps to choose them, and is not kept."""

    @abstractmethod
    def shortlists(self, n: int, limits: Limits) -> Iterator[tuple[slice, Scores]]:
        """For each block of rows, the scores of enough candidates to fill lists of `n` within the limits."""


type AnyScores = Scores | Shortlisting


def top_n(scores: AnyScores, n: int, limits: Limits, taken: Array | None = None) -> Ranked:
    """Each row's n best columns; ties go to the lower one. Places in `taken` stay, with an infinite score."""
    if isinstance(scores, Shortlisting):
        return _top_n_of_shortlists(scores, n, limits, taken)
    if not scores.is_finite():
        raise DivergedError("The model's factors hold NaN or infinite values.")
    lists = Ranked.empty(scores.shape[0], n)
    if taken is not None and (taken >= 0).any():
        lists.columns[:] = taken
        lists.scores[taken >= 0] = np.inf
        limits = limits.without(as_entries(taken, scores.shape[1]))
    if limits.permitted is None or not scores.is_dense:
        _fill(lists, scores, limits)
        return lists
    for rows, row_limits in _passes(limits, limits.permitted):
        row_lists = Ranked(lists.columns[rows], lists.scores[rows])
        _fill(row_lists, scores.take(rows), row_limits)
        lists.columns[rows] = row_lists.columns
        lists.scores[rows] = row_lists.scores
    return lists


def _top_n_of_shortlists(scores: Shortlisting, n: int, limits: Limits, taken: Array | None) -> Ranked:
    lists = Ranked.empty(scores.shape[0], n)
    for block, shortlist in scores.shortlists(n, limits):
        rows = np.arange(block.start, block.stop)
        best = top_n(shortlist, n, limits.take(rows), None if taken is None else taken[block])
        lists.columns[block] = best.columns
        lists.scores[block] = best.scores
    return lists


def _passes(limits: Limits, permitted: Permitted) -> Iterator[tuple[Array, Limits]]:
    """A pass of the fused kernel for each large segment, and one pass, cell by cell, for all the small ones."""
    width = len(limits.allowed)
    is_left = np.ones(len(permitted.kinds), bool)
    # Laying out the factors for the fused kernel reads each column several times, which few cells do not repay.
    for rows, columns in permitted.large_kinds(fewest_cells=8 * width + 100_000):
        allowed = np.zeros(width, bool)
        allowed[columns] = limits.allowed[columns]
        is_left[rows] = False
        yield rows, replace(limits.take(rows), allowed=allowed, permitted=None)
    rows = np.flatnonzero(is_left)
    yield rows, limits.take(rows)


def _fill(lists: Ranked, scores: Scores, limits: Limits) -> None:
    """In place, on all threads."""
    if not len(lists.columns) or not limits.allowed.any():
        return
    ranker = ranker_for(scores, limits.allowed, limits.permitted)
    indptr, excluded, _ = csr_arrays(limits.excluded)

    def fill_block(rows: slice) -> None:
        block_indptr = indptr[rows.start : rows.stop + 1]
        ranker.rank(rows, limits.groups, limits.cap, block_indptr, excluded, lists.columns[rows], lists.scores[rows])

    with serial_blas():
        parallel(fill_block, blocks(len(lists.columns), ranker.block_rows))


def first_of(
    tiers: Sequence[AnyScores],
    n: int,
    limits: Limits,
    reserved: Ranked | None = None,
    positive_only: bool = False,
    begun: Ranked | None = None,
) -> tuple[Ranked, Array]:
    """Lists, and the tier that each place came from. A list that one tier leaves short goes on in the next.

    A tier ranks only the rows and columns it knows, except the last, which ranks them all. `reserved` entries come
    from the first tier, and take their places in it by score. With `positive_only`, a tier other than the last does not
    know a cell that scores 0 or less. Lists that are `begun` are continued, in place.
    """
    lists = begun or Ranked.empty(limits.excluded.shape[0], n)
    origin = np.zeros(lists.columns.shape, np.int8)
    if reserved is not None:
        width = reserved.columns.shape[1]
        lists.columns[:, :width] = reserved.columns
        lists.scores[:, :width] = reserved.scores
    for tier, scores in enumerate(tiers):
        is_short = lists.columns[:, -1] < 0
        if tier > 0 and not is_short.any():
            break
        tier_limits = limits
        if is_short.any() and tier < len(tiers) - 1:
            is_short &= scores.known(0)
            tier_limits = limits.only(scores.known(1))
        rows = np.flatnonzero(is_short)
        if len(rows):
            row_limits = tier_limits.take(rows)
            row_scores = scores.take(rows)
            longer = top_n(row_scores, n, row_limits, taken=lists.columns[rows])
            if positive_only and tier < len(tiers) - 1 and isinstance(row_scores, Scores):
                is_nothing = longer.scores <= row_scores.rounding_errors()[:, None]
                longer.columns[is_nothing] = -1
                longer.scores[is_nothing] = -np.inf
            was_taken = longer.scores == np.inf
            lists.columns[rows] = longer.columns
            lists.scores[rows] = np.where(was_taken, lists.scores[rows], longer.scores)
            origin[rows] = np.where(was_taken, origin[rows], tier)
        if reserved is not None and tier == 0:
            lists = _sorted_by_score(lists)
    return lists, origin


def _sorted_by_score(lists: Ranked) -> Ranked:
    order = np.argsort(-lists.scores, axis=1, kind="stable")
    return Ranked(np.take_along_axis(lists.columns, order, 1), np.take_along_axis(lists.scores, order, 1))


def as_entries(columns: Array, width: int, values: Array | None = None) -> Sparse:
    """Lists as a matrix of their `values`, or of ones."""
    return csr(unsorted_entries(columns, width, values))


def unsorted_entries(columns: Array, width: int, values: Array | None = None) -> Sparse:
    """Likewise, in the lists' own order. It will do as the left factor of scores, and saves a sort."""
    is_listed = columns >= 0
    indptr = np.zeros(len(columns) + 1, np.int32)
    indptr[1:] = is_listed.sum(axis=1).cumsum()
    data = np.ones(indptr[-1]) if values is None else values[is_listed]
    return from_arrays(data, columns[is_listed], indptr, width)
