"""Scores as a sum of products, which is never held whole."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

import numpy as np

from ..linalg.matrices import (
    Array,
    Matrix,
    dense,
    product,
    row_lengths,
    rows_of,
    scale_rows,
)
from ..resources import serial_blas


@dataclass(frozen=True)
class Scores:
    """A rows x columns matrix that is never held whole: the sum of left @ right' over `terms`.

    Either side may be dense or sparse. Positive scores are then multiplied by their column's `boost`.
    """

    terms: tuple[tuple[Matrix, Matrix], ...]
    boost: Array | None = None

    @classmethod
    def of(cls, left: Matrix, right: Matrix, boost: Array | None = None) -> "Scores":
        return cls(((left, right),), boost)

    @classmethod
    def same_for_all(cls, rows: int, scores: Array) -> "Scores":
        return cls.of(np.ones((rows, 1), np.float32), scores.astype(np.float32)[:, None])

    @property
    def shape(self) -> tuple[int, int]:
        left, right = self.terms[0]
        return left.shape[0], right.shape[0]

    def known(self, axis: int) -> Array:
        """Which rows (0) or columns (1) the scores say anything about."""
        return np.any([row_lengths(term[axis]) != 0 for term in self.terms], axis=0)

    def plus(self, other: "Scores", weights: Array | float = 1.0) -> "Scores":
        """With `other` added, times one weight or a weight for each row. The boost stays this one's."""
        terms = list(self.terms)
        for left, right in other.terms:
            left = scale_rows(left, np.broadcast_to(weights, left.shape[0]))
            if right is terms[0][1]:
                terms[0] = terms[0][0] + left, right
            else:
                terms.append((left, right))
        return replace(self, terms=tuple(terms))

    def boosted(self, boost: Array | None) -> "Scores":
        return self if boost is None else replace(self, boost=boost if self.boost is None else boost * self.boost)

    def row(self, row: int) -> Array:
        """One row, whole."""
        with serial_blas():
            values = reduce(iadd, (product(right, dense(left[[row]]).T)[:, 0].copy() for left, right in self.terms))
        return values if self.boost is None else np.where(values > 0, values * self.boost, values)

    def take(self, rows: Array) -> "Scores":
        return replace(self, terms=tuple((rows_of(left, rows), right) for left, right in self.terms))
