"""The one ranker: scores are computed a block at a time, and only each row's best are kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..errors import DivergedError, InputError
from ..kernels import top_n as kernels
from ..kernels.products import paired_dots
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    aligned,
    csr,
    csr_arrays,
    entry_rows,
    padded,
    product,
    row_lengths,
    rows_of,
    union,
    with_values,
)
from ..resources import blocks, memory_budget, parallel, serial_blas, thread_count
from ..storage import storable
from .permitted import Permitted
from .scores import Scores

_BLOCK_BYTES = 16 * 2**20
Ranker = tuple[Callable[..., None], int]  # and the number of rows to give it at a time


@storable
@dataclass(frozen=True)
class Ranked:
    """rows x n, best first. A short list ends in column -1."""

    columns: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, n: int) -> "Ranked":
        if n < 1:
            raise InputError(f"A list must have room for at least one entry, not {n}.")
        return cls(np.full((rows, n), -1, np.int32), np.full((rows, n), -np.inf, np.float32))


@dataclass(frozen=True)
class Limits:
    """What lists may hold: `allowed` columns, less each row's `excluded`, and at most `cap` of one group."""

    allowed: Array
    excluded: Sparse
    groups: Array = field(default_factory=lambda: np.empty(0, np.int32))  # -1 is in no group
    cap: int = 0
    permitted: Permitted | None = None  # narrows `allowed` for each row

    def take(self, rows: Array) -> "Limits":
        permitted = self.permitted and self.permitted.take(rows)
        return replace(self, excluded=rows_of(self.excluded, rows), permitted=permitted)


def top_n(scores: Scores, n: int, limits: Limits, taken: Array | None = None) -> Ranked:
    """Each row's n best columns; ties go to the lower one. Places in `taken` stay, with an infinite score."""
    for matrix in (*(side for term in scores.terms for side in term), scores.boost):
        if matrix is not None and not np.isfinite(np.sum(matrix.data if sp.issparse(matrix) else matrix)):
            raise DivergedError("The model's factors hold NaN or infinite values.")
    out, excluded = Ranked.empty(scores.shape[0], n), limits.excluded
    if taken is not None and (taken >= 0).any():
        out.columns[:], out.scores[taken >= 0] = taken, np.inf
        excluded = union(excluded, as_entries(taken, scores.shape[1]))
    limits = replace(limits, excluded=excluded)
    if limits.permitted is None or any(sp.issparse(side) for term in scores.terms for side in term):
        _fill(out, scores, limits)
        return out
    for rows, narrowed in _passes(limits, limits.permitted):
        part = Ranked(out.columns[rows], out.scores[rows])
        _fill(part, scores.take(rows), narrowed)
        out.columns[rows], out.scores[rows] = part.columns, part.scores
    return out


def _passes(limits: Limits, permitted: Permitted) -> Iterator[tuple[Array, Limits]]:
    """A pass of the fused kernel for each large segment, and one pass, cell by cell, for all the small ones."""
    width = len(limits.allowed)
    remaining = np.ones(len(permitted.kinds), bool)
    # Laying out the factors for the fused kernel reads each column several times, which few cells do not repay.
    for rows, columns in permitted.large_kinds(fewest_cells=8 * width + 100_000):
        allowed = np.zeros(width, bool)
        allowed[columns] = limits.allowed[columns]
        remaining[rows] = False
        yield rows, replace(limits.take(rows), allowed=allowed, permitted=None)
    rows = np.flatnonzero(remaining)
    yield rows, limits.take(rows)


def _fill(out: Ranked, scores: Scores, limits: Limits) -> None:
    if not len(out.columns) or not limits.allowed.any():
        return
    boost = np.ones(scores.shape[1], np.float32) if scores.boost is None else scores.boost.astype(np.float32)
    is_sparse = [sp.issparse(side) for term in scores.terms for side in term]
    if is_sparse == [True, True]:
        prepare = _sparse
    elif any(is_sparse):
        prepare = _blocked
    else:
        prepare = _fused if limits.permitted is None else _cell_by_cell
    rank, size = prepare(scores.terms, limits, boost)
    indptr, indices, _ = csr_arrays(limits.excluded)

    def fill(rows: slice) -> None:
        pointers = indptr[rows.start : rows.stop + 1]
        rank(rows, limits.groups, limits.cap, pointers, indices, out.columns[rows], out.scores[rows])

    with serial_blas():
        parallel(fill, blocks(len(out.columns), size))


def _side_by_side(terms: Sequence[tuple[Array, Array]]) -> list[Array]:
    """The sum of dense products as the two sides of one."""
    return [
        np.ascontiguousarray(sides[0] if len(sides) == 1 else np.hstack(sides), np.float32)
        for sides in zip(*terms, strict=True)
    ]


def _fused(terms: Sequence[tuple[Array, Array]], limits: Limits, boost: Array) -> Ranker:
    """For dense factors."""
    left, right = _side_by_side(terms)
    candidates = np.flatnonzero(limits.allowed).astype(np.int32)
    lengths = (row_lengths(right) * boost)[candidates]
    order = np.argsort(-lengths, kind="stable")
    candidates, reach = candidates[order], lengths[order][:: kernels.PANEL].copy()
    slots = np.full(len(right), -1, np.int32)
    slots[candidates] = np.arange(len(candidates))
    layout = np.resize(candidates, (len(reach), kernels.PANEL))
    panels = aligned(len(reach) * right.shape[1], kernels.PANEL)
    panels.reshape(len(reach), -1, kernels.PANEL)[:] = right[layout].transpose(0, 2, 1)
    shared = (panels, candidates, slots, boost[layout], reach)
    size = int(np.clip(len(left) // (4 * thread_count()), 96, 3072))
    return lambda rows, *rest: kernels.best_of_product(left[rows], *shared, *rest), size


def _cell_by_cell(terms: Sequence[tuple[Array, Array]], limits: Limits, boost: Array) -> Ranker:
    """For dense factors, of whose product each row may list only some cells."""
    left, right = map(padded, _side_by_side(terms))

    def rank(rows: slice, *rest: Any) -> None:
        assert limits.permitted
        cells = limits.permitted.cells(rows)
        values = np.empty(cells.nnz, np.float32)
        paired_dots(left[rows], right, entry_rows(cells), cells.indices, values)
        kernels.best_of_entries(csr_arrays(with_values(cells, values)), limits.allowed, boost, *rest)

    return rank, min(_BLOCK_BYTES // (4 * len(boost)), 1024)


def _blocked(terms: Sequence[tuple[Matrix, Matrix]], limits: Limits, boost: Array) -> Ranker:
    """For terms with a sparse side."""
    candidates = np.flatnonzero(limits.allowed).astype(np.int32)

    def scorer(left: Matrix, right: Matrix) -> Callable[[slice], Array]:
        if sp.issparse(right) and not sp.issparse(left):
            return lambda rows: product(right, left[rows].T).T
        across = csr(right.T) if sp.issparse(right) else np.ascontiguousarray(right.T)
        return lambda rows: product(left[rows], across)

    scorers = [scorer(left, right) for left, right in terms]

    def rank(rows: slice, *rest: Any) -> None:
        block = reduce(iadd, (score(rows) for score in scorers))
        if limits.permitted is None:
            kernels.best_of_block(np.ascontiguousarray(block, np.float32), candidates, boost, *rest)
        else:
            cells = limits.permitted.cells(rows)
            cells = with_values(cells, block[entry_rows(cells), cells.indices])
            kernels.best_of_entries(csr_arrays(cells), limits.allowed, boost, *rest)

    room = min(_BLOCK_BYTES, memory_budget() // (8 * thread_count())) // (4 * len(boost))
    return rank, min(room // 16 * 16 or room, 256)


def _sparse(terms: Sequence[tuple[Sparse, Sparse]], limits: Limits, boost: Array) -> Ranker:
    """For one product of two sparse matrices.

    Pairs with nothing in common have no score, and are not listed.
    """
    ((left, right),) = terms
    across = csr(right.T)

    def rank(rows: slice, *rest: Any) -> None:
        block = left[rows] @ across
        if limits.permitted:
            block = csr(block.multiply(limits.permitted.cells(rows)))
        kernels.best_of_entries(csr_arrays(block), limits.allowed, boost, *rest)

    return rank, min(4 * _BLOCK_BYTES // (8 * len(boost)), 1024)


def first_of(tiers: Sequence[Scores], n: int, limits: Limits, reserved: Ranked | None = None) -> tuple[Ranked, Array]:
    """Lists, and the tier that each place came from. A list that one tier leaves short goes on in the next.

    A tier ranks only the rows and columns it knows, except the last, which ranks them all. `reserved` entries come
    from the first tier, and take their places in it by score.
    """
    out = Ranked.empty(limits.excluded.shape[0], n)
    origin = np.zeros(out.columns.shape, np.int8)
    if reserved is not None:
        width = reserved.columns.shape[1]
        out.columns[:, :width], out.scores[:, :width] = reserved.columns, reserved.scores
    for tier, scores in enumerate(tiers):
        wanted, allowed = out.columns[:, -1] < 0, limits.allowed
        if wanted.any() and tier < len(tiers) - 1:
            wanted, allowed = wanted & scores.known(0), allowed & scores.known(1)
        if len(short := np.flatnonzero(wanted)):
            narrowed = replace(limits.take(short), allowed=allowed)
            more = top_n(scores.take(short), n, narrowed, out.columns[short])
            kept = more.scores == np.inf
            out.columns[short], out.scores[short] = more.columns, np.where(kept, out.scores[short], more.scores)
            origin[short] = np.where(kept, origin[short], tier)
        if reserved is not None and tier == 0:
            order = np.argsort(-out.scores, axis=1, kind="stable")
            out = Ranked(np.take_along_axis(out.columns, order, 1), np.take_along_axis(out.scores, order, 1))
    return out, origin


def as_entries(columns: Array, width: int, values: Array | None = None) -> Sparse:
    """Lists as a matrix of their `values`, or of ones."""
    listed = columns >= 0
    indptr = np.append(0, np.cumsum(listed.sum(axis=1)))
    return csr(
        (np.ones(indptr[-1]) if values is None else values[listed], columns[listed], indptr), (len(columns), width)
    )
