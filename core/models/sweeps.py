"""One side of an alternating least squares problem, and its sweep."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..distributed.executor import LOCAL, Partitions, within
from ..distributed.row_blocks import stacked
from ..kernels.rows import row_solver
from ..linalg.matrices import Array, Sparse, aligned, csr, csr_arrays, inner, padded, row_counts, rows_of
from ..resources import balanced, parallel

EXACT = 1000  # steps: in effect, until solved
_SOLVED, _SAMPLE = 3e-5, 500
_NONE = np.empty((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class RowStates:
    """What each row brings to its own system."""

    factors: Array
    scales: Array
    right_side: Array
    missing: Sparse

    def take(self, rows: slice) -> "RowStates":
        return RowStates(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Systems:
    """What the systems of all rows share; `kernels.rows` says what each is."""

    other: Array
    grams: Array
    lanes: Array
    steps: int
    overshoot: float


@dataclass(frozen=True, eq=False)
class Entries:
    """The interactions as one side sees them. For its factors x, each entry costs w (b.x)^2 - 2 y (b.x)."""

    matrix: Sparse
    weights: Array  # w
    targets: Array  # y
    implicit: bool  # every cell between rows that have entries also costs (b.x)^2
    others: Array  # the rows of the other side that have entries

    @classmethod
    def none(cls, rows: int) -> "Entries":
        return cls(matrix := csr((rows, 0)), matrix.data, matrix.data, False, np.empty(0, int))

    @cached_property
    def counts(self) -> Array:
        return row_counts(self.matrix)

    @cached_property
    def active(self) -> Array:
        return np.flatnonzero(self.counts)

    @cached_property
    def sample(self) -> Array:
        """The columns of a few hundred entries."""
        return self.matrix.indices[:: 1 + self.matrix.nnz // _SAMPLE]

    @property
    def cost_at_zero(self) -> float:
        return float(np.sum(self.targets if self.implicit else self.targets**2, dtype=np.float64))

    def solve(self, rows: Array, own: RowStates, shared: Systems, residuals: Array = _NONE) -> float:
        """Improves own.factors[rows] in place; returns how far the objective fell."""
        if not len(rows):
            return 0.0
        width, (indptr, indices, _), (gap_starts, gaps, _) = (
            own.factors.shape[1],
            csr_arrays(self.matrix),
            csr_arrays(own.missing),
        )
        arguments = (
            *(indptr, indices, self.weights, self.targets, shared.other, shared.grams, gap_starts, gaps, shared.lanes),
            *(own.scales, own.right_side, shared.steps, _SOLVED**2, shared.overshoot, own.factors, residuals),
        )
        solve, load = row_solver(width), np.append(indptr[rows], indptr[rows[-1] + 1])
        shares = balanced(load - load[0], 8 * width, width // 2 if len(shared.grams) else 4)
        return sum(parallel(lambda part: solve(rows[part], *arguments), shares))


@dataclass(frozen=True, eq=False)
class SplitEntries(Entries):
    """Entries that lie on workers; its own arrays are empty. The factors travel to them and back in each sweep."""

    blocks: Partitions

    @classmethod
    def of(cls, blocks: Partitions, implicit: bool, others: Array) -> Entries:
        """A single block in this process stays as it is."""
        if blocks.executor is LOCAL:
            return replace(blocks.handles[0], others=others)
        return cls(**vars(Entries.none(0)) | {"implicit": implicit, "others": others}, blocks=blocks)

    @cached_property
    def counts(self) -> Array:
        return stacked(self.blocks.each(lambda block: block.counts))

    @cached_property
    def sample(self) -> Array:
        before = np.append(0, np.cumsum(self.counts))
        step = 1 + int(before[-1]) // _SAMPLE
        pieces = self.blocks.each(
            lambda block, first: block.matrix.indices[first::step].copy(),
            own=lambda rows: -int(before[rows.start]) % step,
        )
        return stacked(pieces)

    @property
    def cost_at_zero(self) -> float:
        return self.blocks.total(lambda block: block.cost_at_zero)

    def solve(self, rows: Array, own: RowStates, shared: Systems, residuals: Array = _NONE) -> float:
        solved, fallen = self.blocks.each(_solved, shared, own=lambda span: (within(rows, span), own.take(span))), 0.0
        for span, (factors, fall) in zip(self.blocks.ranges, solved, strict=True):
            own.factors[span] = factors
            fallen += fall
        return fallen


def _solved(block: Entries, errand: tuple[Array, RowStates], shared: Systems) -> tuple[Array, float]:
    rows, own = errand
    own = replace(own, factors=padded(own.factors))
    return own.factors, block.solve(rows, own, shared)


@dataclass(frozen=True)
class Pull:
    """What features add to each row's system."""

    right_side: Array | None = None
    gram: Array | None = None
    missing: Sparse | None = None  # rows x features
    missing_grams: list[Array] = field(default_factory=list)


@dataclass(eq=False)
class Half:
    """The users' factors or the items'. Both halves use the same columns, and each may change only its `free` ones."""

    entries: Entries
    factors: Array
    free: Array
    penalty: Array  # for each column
    scales: Array  # of each row's penalty
    maps: dict[str, Array] = field(default_factory=dict)  # between features and factors

    def pull(self) -> Pull:
        return Pull()

    def update_maps(self, other: Array) -> float:
        """Refit `maps`; returns how far that lowered the interaction term."""
        return 0.0

    def sweep(self, other: Array, steps: int, overshoot: float = 0.0) -> float:
        """Lower the objective in these factors; returns by how much.

        Each row goes `overshoot` further than its solve. Below 1 that still lowers the objective, and speeds up ALS.
        """
        pull, entries = self.pull(), self.entries
        fallen = entries.solve(
            entries.active, *self._systems(other, self._with_background(pull, other), steps, overshoot)
        )
        # A row with features and no events has no interaction term.
        if pull.right_side is not None and len(idle := np.flatnonzero(entries.counts == 0)):
            fallen += Entries.none(len(self.factors)).solve(idle, *self._systems(other, pull, steps, 0.0))
        return fallen

    def slopes(self, other: Array, at: Array, targets: bool = True) -> Array:
        """Minus half the gradient of the interaction term alone, at factors `at`."""
        entries = self.entries if targets else replace(self.entries, targets=0 * self.entries.targets)
        probe, out = Half(entries, at, self.free, 0 * self.penalty, self.scales), aligned(*at.shape)
        entries.solve(self.entries.active, *probe._systems(other, self._with_background(Pull(), other), 0, 0.0), out)
        return out

    def _with_background(self, pull: Pull, other: Array) -> Pull:
        if not self.entries.implicit:
            return pull
        present = rows_of(other, self.entries.others)
        return replace(pull, gram=inner(present, present) + (0 if pull.gram is None else pull.gram))

    def _systems(self, other: Array, pull: Pull, steps: int, overshoot: float) -> tuple[RowStates, Systems]:
        grams = _NONE if pull.gram is None else padded(np.vstack([pull.gram, *pull.missing_grams]).astype(np.float32))
        diagonal = np.zeros(self.factors.shape[1]) if pull.gram is None else np.diagonal(pull.gram)
        typical = np.square(other[self.entries.sample]).sum(axis=0) / max(len(self.entries.sample), 1)
        lanes = np.array([self.penalty, self.free, diagonal, typical], np.float32)
        right_side = _NONE if pull.right_side is None else pull.right_side
        missing = csr((len(self.factors), 0)) if pull.missing is None else pull.missing
        return RowStates(self.factors, self.scales, right_side, missing), Systems(other, grams, lanes, steps, overshoot)
