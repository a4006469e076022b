"""One side of an alternating least squares problem, and its sweep."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..distributed.executor import LOCAL, Partitions, within
from ..distributed.row_blocks import stacked
from ..kernels.rows import row_solver
from ..linalg.matrices import Array, Sparse, aligned, csr, csr_arrays, inner, no_entries, padded, row_counts, rows_of
from ..linalg.reuse import reused
from ..resources import balanced, parallel

EXACT = 1000  # steps: in effect, until solved
_TOLERANCE = 3e-5  # a row counts as solved once its residual is this small beside its factors
_SAMPLE = 500  # entries, from which the preconditioner is estimated
_NONE = np.empty((0, 0), np.float32)  # the kernel takes this for an absent matrix


@dataclass(frozen=True, eq=False)
class RowStates:
    """What each row brings to its own system."""

    factors: Array
    scales: Array  # of the penalty
    right_side: Array  # what its features add
    missing: Sparse  # rows x features: those that it lacks

    def take(self, rows: slice) -> RowStates:
        return RowStates(self.factors[rows], self.scales[rows], self.right_side[rows], self.missing[rows])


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
    def none(cls, rows: int) -> Entries:
        matrix = csr((rows, 0))
        return cls(matrix, matrix.data, matrix.data, False, np.empty(0, int))

    @cached_property
    def counts(self) -> Array:
        return row_counts(self.matrix)

    @cached_property
    def active(self) -> Array:
        """The rows that have entries."""
        return np.flatnonzero(self.counts)

    @cached_property
    def sample(self) -> Array:
        """The columns of a few hundred entries."""
        return self.matrix.indices[:: 1 + self.matrix.nnz // _SAMPLE]

    @property
    def cost_at_zero(self) -> float:
        """The interaction term when all factors are zero."""
        return float(np.sum(self.targets if self.implicit else self.targets**2, dtype=np.float64))

    def solve(self, rows: Array, states: RowStates, systems: Systems, residuals: Array = _NONE) -> float:
        """Improves states.factors[rows] in place; returns how far the objective fell."""
        if not len(rows):
            return 0.0
        width = states.factors.shape[1]
        indptr, indices, _ = csr_arrays(self.matrix)
        gap_starts, gaps, _ = csr_arrays(states.missing)
        kernel = row_solver(width)

        def solve_share(share: slice) -> float:
            return kernel(
                rows[share], indptr, indices, self.weights, self.targets, systems.other,
                systems.grams, gap_starts, gaps, systems.lanes, states.scales, states.right_side,
                systems.steps, _TOLERANCE**2, systems.overshoot, states.factors, residuals,
            )  # fmt: skip

        entries_before = np.append(indptr[rows], indptr[rows[-1] + 1]) - indptr[rows[0]]
        row_cost = width // 2 if len(systems.grams) else 4  # in entries: a product with a Gram costs about so many
        return sum(parallel(solve_share, balanced(entries_before, 8 * width, row_cost)))


@dataclass(frozen=True, eq=False)
class SplitEntries(Entries):
    """Entries that lie on workers; its own arrays are empty. The factors travel to them and back in each sweep."""

    blocks: Partitions  # of `Entries`

    @classmethod
    def of(cls, blocks: Partitions, implicit: bool, others: Array) -> Entries:
        """A single block in this process stays as it is."""
        if blocks.executor is LOCAL:
            return replace(blocks.handles[0], others=others)
        empty = Entries.none(0)
        return cls(empty.matrix, empty.weights, empty.targets, implicit, others, blocks)

    @cached_property
    def counts(self) -> Array:
        return stacked(self.blocks.each(lambda block: block.counts))

    @cached_property
    def sample(self) -> Array:
        """The very entries that one block of all the rows would give."""
        entries_before = np.append(0, np.cumsum(self.counts))
        step = 1 + int(entries_before[-1]) // _SAMPLE
        pieces = self.blocks.each(
            lambda block, first: block.matrix.indices[first::step].copy(),
            own=lambda rows: -int(entries_before[rows.start]) % step,
        )
        return stacked(pieces)

    @property
    def cost_at_zero(self) -> float:
        return self.blocks.total(lambda block: block.cost_at_zero)

    def solve(self, rows: Array, states: RowStates, systems: Systems, residuals: Array = _NONE) -> float:
        results = self.blocks.each(_solve_block, systems, own=lambda span: (within(rows, span), states.take(span)))
        decrease = 0.0
        for span, (factors, block_decrease) in zip(self.blocks.ranges, results, strict=True):
            states.factors[span] = factors
            decrease += block_decrease
        return decrease


def _solve_block(block: Entries, rows_and_states: tuple[Array, RowStates], systems: Systems) -> tuple[Array, float]:
    rows, states = rows_and_states
    states = replace(states, factors=padded(states.factors))  # a copy, since work must not change its arguments
    decrease = block.solve(rows, states, systems)
    return states.factors, decrease


@dataclass(frozen=True)
class Pull:
    """What features add to each row's system."""

    right_side: Array | None = None
    gram: Array | None = None
    missing: Sparse | None = None  # rows x features
    missing_grams: list[Array] = field(default_factory=list)  # each one's share of `gram`, which such a row takes off


@reused
def _gram(factors: Array, rows: Array) -> Array:
    present = rows_of(factors, rows)
    return inner(present, present)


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
        pull = self.pull()
        states, systems = self._systems(other, self._with_background(pull, other), steps, overshoot)
        decrease = self.entries.solve(self.entries.active, states, systems)
        idle = np.flatnonzero(self.entries.counts == 0)
        if pull.right_side is not None and len(idle):  # a row with features and no events has no interaction term
            states, systems = self._systems(other, pull, steps, 0.0)
            decrease += Entries.none(len(self.factors)).solve(idle, states, systems)
        return decrease

    def slopes(self, other: Array, at: Array, targets: bool = True) -> Array:
        """Minus half the gradient of the interaction term alone, at factors `at`. Without `targets` it is linear."""
        entries = self.entries if targets else replace(self.entries, targets=0 * self.entries.targets)
        unpenalized = Half(entries, at, self.free, 0 * self.penalty, self.scales)
        # A solve of no steps leaves just this as its residual.
        states, systems = unpenalized._systems(other, self._with_background(Pull(), other), 0, 0.0)
        residuals = aligned(*at.shape)
        entries.solve(self.entries.active, states, systems, residuals)
        return residuals

    def _with_background(self, pull: Pull, other: Array) -> Pull:
        """With implicit feedback every cell has weight 1, which adds B'B to every row's system."""
        if not self.entries.implicit:
            return pull
        return replace(pull, gram=_gram(other, self.entries.others) + (0 if pull.gram is None else pull.gram))

    def _systems(self, other: Array, pull: Pull, steps: int, overshoot: float) -> tuple[RowStates, Systems]:
        if pull.gram is None:
            grams = _NONE
            diagonal = np.zeros(self.factors.shape[1])
        else:
            grams = padded(np.concatenate([pull.gram, *pull.missing_grams], dtype=np.float32))
            diagonal = np.diagonal(pull.gram)
        mean_squares = np.square(other[self.entries.sample]).sum(axis=0) / max(len(self.entries.sample), 1)
        lanes = np.array([self.penalty, self.free, diagonal, mean_squares], np.float32)
        right_side = _NONE if pull.right_side is None else pull.right_side
        missing = no_entries(len(self.factors), 0) if pull.missing is None else pull.missing
        return RowStates(self.factors, self.scales, right_side, missing), Systems(other, grams, lanes, steps, overshoot)
