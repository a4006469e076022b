"""Five ways to rank a block of rows. Which is quickest depends on which factors are sparse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..kernels import top_n as kernels
from ..kernels.products import paired_dots
from ..kernels.screening import COLUMN_STEPS, best_of_screened
from ..kernels.sparse_scores import product_entries
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    aligned,
    csr,
    csr_arrays,
    csr_rows,
    entry_rows,
    is_sparse,
    padded,
    product,
    row_lengths,
    with_values,
)
from ..linalg.reuse import is_reusing, reused
from ..resources import memory_budget, thread_count
from .permitted import Permitted
from .scores import Scores

_BLOCK_BYTES = 16 * 2**20  # of scores, for each thread
_FEWEST_SPARSE_ROWS = 16  # of a block
_SCORE_BYTES = 4  # a float32
_ENTRY_BYTES = 8  # a score and its column


@dataclass(frozen=True)
class Ranker:
    """`rank(rows, *lists)` fills those rows' lists. `lists` are the six arguments that end every top-N kernel."""

    rank: Callable[..., None]
    block_rows: int  # how many rows to give it at a time


def ranker_for(scores: Scores, allowed: Array, permitted: Permitted | None) -> Ranker:
    """It lists only `allowed` columns, and of those only the `permitted` cells."""
    boost = _multipliers(scores.boost, scores.shape[1])
    if scores.is_dense:
        if permitted is not None:
            return _cell_by_cell(scores, boost, allowed, permitted)
        if is_reusing() and scores.shape[0] < kernels.GROUP:
            return _screened(scores, boost, allowed)
        return _fused(scores, boost, allowed)
    if len(scores.terms) == 1 and all(is_sparse(factor) for factor in scores.factors):
        return _sparse(scores, boost, allowed, permitted)
    return _blocked(scores, boost, allowed, permitted)


@reused
def _multipliers(boost: Array | None, width: int) -> Array:
    return np.ones(width, np.float32) if boost is None else boost.astype(np.float32)


@reused
def _flagged(allowed: Array) -> Array:
    return np.flatnonzero(allowed).astype(np.int32)


def _side_by_side(factors: Sequence[Array]) -> Array:
    """A B' + C D' = [A C] [B D]'."""
    matrix = factors[0] if len(factors) == 1 else np.hstack(factors)  # hstack would copy a lone one
    return np.ascontiguousarray(matrix, np.float32)


def _longest_first(right: Array, boost: Array, allowed: Array) -> tuple[Array, Array]:
    """The allowed columns, and their boosted lengths."""
    candidates = _flagged(allowed)
    lengths = (row_lengths(right) * boost)[candidates]
    order = np.argsort(-lengths, kind="stable")
    return candidates[order], lengths[order]


class _Panels(NamedTuple):
    """The columns' side of a dense product, as `best_of_product` takes it."""

    factors: Array  # panels x rank x PANEL
    candidates: Array  # the columns, longest first
    slots: Array  # each column's place in `candidates`
    boost: Array  # panels x PANEL
    reach: Array  # the length of each panel's longest column


@reused
def _panels(boost: Array, allowed: Array, *rights: Array) -> _Panels:
    right = _side_by_side(rights)
    candidates, lengths = _longest_first(right, boost, allowed)
    reach = lengths[:: kernels.PANEL].copy()
    slots = np.full(len(right), -1, np.int32)
    slots[candidates] = np.arange(len(candidates))

    # `resize` fills the last panel with repeats, which the kernel ignores.
    panel_count = len(reach)
    panel_columns = np.resize(candidates, (panel_count, kernels.PANEL))
    factors = aligned(panel_count * right.shape[1], kernels.PANEL)
    factors.reshape(panel_count, -1, kernels.PANEL)[:] = right[panel_columns].transpose(0, 2, 1)
    return _Panels(factors, candidates, slots, boost[panel_columns], reach)


def _fused(scores: Scores, boost: Array, allowed: Array) -> Ranker:
    """For dense factors: one kernel multiplies and ranks, a panel of columns at a time.

    No score exceeds |row| |column| (Cauchy-Schwarz). Columns go longest first, so a row can stop early.
    """
    left = _side_by_side(scores.lefts)
    panels = _panels(boost, allowed, *scores.rights)

    def rank(rows: slice, *lists: Any) -> None:
        kernels.best_of_product(left[rows], *panels, *lists)

    # Four blocks for each thread even out their loads. The kernel takes rows 96 at a time.
    block_rows = len(left) // (4 * thread_count())
    return Ranker(rank, int(np.clip(block_rows, 96, 32 * 96)))


class _Screen(NamedTuple):
    """The columns' side of a dense product, as `best_of_screened` takes it."""

    right: Array
    candidates: Array  # the columns, longest first. The rest follow them
    codes: Array  # the factors, rounded to bytes
    units: Array  # what one step of a code is worth
    losses: Array  # the length of what the rounding lost
    lengths: Array
    boost: Array


@reused
def _screen(boost: Array, allowed: Array, *rights: Array) -> _Screen:
    right = _side_by_side(rights)
    candidates, _ = _longest_first(right, boost, allowed)
    factors = right[candidates]
    units = np.maximum(np.abs(factors).max(axis=1) / np.float32(COLUMN_STEPS), np.finfo(np.float32).tiny)
    codes = np.rint(factors / units[:, None]).astype(np.int8)
    losses = row_lengths(factors - codes * units[:, None])
    return _Screen(right, candidates, codes, units, losses, row_lengths(factors), boost[candidates])


def _screened(scores: Scores, boost: Array, allowed: Array) -> Ranker:
    """For a few rows of dense factors, whose time goes on reading the columns. Rounding those pays only if it lasts."""
    left = _side_by_side(scores.lefts)
    screen = _screen(boost, allowed, *scores.rights)

    def rank(rows: slice, *lists: Any) -> None:
        best_of_screened(left[rows], *screen, *lists)

    return Ranker(rank, len(left))


def _cell_by_cell(scores: Scores, boost: Array, allowed: Array, permitted: Permitted) -> Ranker:
    """For dense factors, of whose product each row may list only some cells: just those are computed."""
    left = padded(_side_by_side(scores.lefts))
    right = padded(_side_by_side(scores.rights))

    def rank(rows: slice, *lists: Any) -> None:
        cells = permitted.cells(rows)
        values = np.empty(cells.nnz, np.float32)
        paired_dots(left[rows], right, entry_rows(cells), cells.indices, values)
        kernels.best_of_entries(csr_arrays(with_values(cells, values)), allowed, boost, *lists)

    block_rows = _BLOCK_BYTES // (_SCORE_BYTES * scores.shape[1])
    return Ranker(rank, min(block_rows, 1024))


def _term_scorer(left: Matrix, right: Matrix) -> Callable[[slice], Array]:
    """Gives rows of left @ right', dense. `product` is quickest with its sparse factor first."""
    if is_sparse(right) and not is_sparse(left):
        return lambda rows: product(right, left[rows].T).T
    transposed = _transposed(right)
    return lambda rows: product(left[rows], transposed)


@reused
def _transposed(right: Matrix) -> Matrix:
    return csr(right.T) if is_sparse(right) else np.ascontiguousarray(right.T)


def _blocked(scores: Scores, boost: Array, allowed: Array, permitted: Permitted | None) -> Ranker:
    """For any mix of dense and sparse factors: a block of scores is computed whole, and then ranked."""
    candidates = _flagged(allowed)
    first_term, *other_terms = [_term_scorer(left, right) for left, right in scores.terms]

    def rank(rows: slice, *lists: Any) -> None:
        block = first_term(rows)
        for term in other_terms:
            block += term(rows)
        if permitted is None:
            kernels.best_of_block(np.ascontiguousarray(block, np.float32), candidates, boost, *lists)
        else:
            cells = permitted.cells(rows)
            cells = with_values(cells, block[entry_rows(cells), cells.indices])
            kernels.best_of_entries(csr_arrays(cells), allowed, boost, *lists)

    # All the threads' blocks together take at most an eighth of the budget.
    block_bytes = min(_BLOCK_BYTES, memory_budget() // (8 * thread_count()))
    block_rows = block_bytes // (_SCORE_BYTES * scores.shape[1])
    if block_rows >= 16:
        block_rows -= block_rows % 16  # whole vector lanes
    return Ranker(rank, min(block_rows, 256))


@reused
def _by_source(right: Sparse) -> tuple[Array, Array, Array]:
    return csr_arrays(right.T.tocsr().astype(np.float32, copy=False))  # the kernel needs no order in a row


def _sparse(scores: Scores, boost: Array, allowed: Array, permitted: Permitted | None) -> Ranker:
    """For one product of two sparse matrices. Pairs with nothing in common have no score, and are not listed."""
    left, right = scores.terms[0]
    transposed = _by_source(right)
    width = scores.shape[1]

    def rank(rows: slice, *lists: Any) -> None:
        entries = product_entries(csr_rows(left, rows), transposed, width)
        if permitted is not None:
            block = sp.csr_array(entries[::-1], shape=(rows.stop - rows.start, width))
            entries = csr_arrays(block.multiply(permitted.cells(rows)))
        kernels.best_of_entries(entries, allowed, boost, *lists)

    if left.shape[0] <= _FEWEST_SPARSE_ROWS:
        return Ranker(rank, _FEWEST_SPARSE_ROWS)
    # A row has no more entries than the rows of right' that it sums.
    mean_entries = np.diff(transposed[0])[left.indices].sum() / left.shape[0]
    block_rows = _BLOCK_BYTES / (8 * _ENTRY_BYTES * min(mean_entries + 1, width))
    return Ranker(rank, int(np.clip(block_rows, _FEWEST_SPARSE_ROWS, 1024)))
