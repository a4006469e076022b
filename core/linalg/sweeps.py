"""One side of an alternating least squares problem, and its sweep."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..kernels.rows import row_solver
from ..resources import balanced, parallel
from .matrices import Array, Sparse, aligned, csr, inner, padded, parts, row_counts, rows_of

EXACT = 1000  # steps: in effect, until solved
_SOLVED = 3e-5
_NONE = np.empty((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Entries:
    """The interactions as one side sees them. For its factors x, each entry costs w (b.x)^2 - 2 y (b.x)."""

    matrix: Sparse
    weights: Array  # w
    targets: Array  # y
    implicit: bool  # every cell between rows that have entries also costs (b.x)^2
    others: Array  # the rows of the other side that have entries

    @cached_property
    def active(self) -> Array:
        return np.flatnonzero(row_counts(self.matrix))

    @property
    def cost_at_zero(self) -> float:
        return float(np.sum(self.targets if self.implicit else self.targets**2, dtype=np.float64))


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
        fallen = self._solve(entries.active, other, self._with_background(pull, other), steps, overshoot)
        if pull.right_side is not None:  # a row with features and no events has no interaction term
            fallen += self._solve(np.flatnonzero(row_counts(entries.matrix) == 0), other, pull, steps, 0.0)
        return fallen

    def slopes(self, other: Array, at: Array, targets: bool = True) -> Array:
        """Minus half the gradient of the interaction term alone, at factors `at`."""
        entries = self.entries if targets else replace(self.entries, targets=0 * self.entries.targets)
        probe, out = Half(entries, at, self.free, 0 * self.penalty, self.scales), aligned(*at.shape)
        probe._solve(self.entries.active, other, self._with_background(Pull(), other), 0, 0.0, out)
        return out

    def _with_background(self, pull: Pull, other: Array) -> Pull:
        if not self.entries.implicit:
            return pull
        present = rows_of(other, self.entries.others)
        return replace(pull, gram=inner(present, present) + (0 if pull.gram is None else pull.gram))

    def _solve(
        self, rows: Array, other: Array, pull: Pull, steps: int, overshoot: float, residuals: Array = _NONE
    ) -> float:
        if not len(rows):
            return 0.0
        width = self.factors.shape[1]
        indptr, indices, _ = parts(self.entries.matrix)
        grams = _NONE if pull.gram is None else padded(np.vstack([pull.gram, *pull.missing_grams]).astype(np.float32))
        gap_starts, gaps, _ = parts(csr((len(self.factors), 0)) if pull.missing is None else pull.missing)
        diagonal = np.zeros(width) if pull.gram is None else np.diagonal(pull.gram)
        typical = np.square(other[indices[:: 1 + len(indices) // 500]]).sum(axis=0) / np.clip(len(indices), 1, 500)
        arguments = (
            *(indptr, indices, self.entries.weights, self.entries.targets, other),
            *(grams, gap_starts, gaps, np.array([self.penalty, self.free, diagonal, typical], np.float32), self.scales),
            *(
                _NONE if pull.right_side is None else pull.right_side,
                steps,
                _SOLVED**2,
                overshoot,
                self.factors,
                residuals,
            ),
        )
        solve, load = row_solver(width), np.append(indptr[rows], indptr[rows[-1] + 1])
        shares = balanced(load - load[0], 8 * width, 4 if pull.gram is None else width // 2)
        return sum(parallel(lambda part: solve(rows[part], *arguments), shares))
