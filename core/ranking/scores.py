"""Scores as a sum of products, which is never held whole."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ..linalg.matrices import Array, Matrix, dense, product, row_lengths, rows_of, scale_rows
from ..resources import serial_blas


@dataclass(frozen=True)
class Scores:
    """A rows x columns matrix: the sum of left @ right' over `terms`.

    Either factor may be dense or sparse. Positive scores are then multiplied by their column's `boost`.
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

    @property
    def factors(self) -> list[Matrix]:
        """The left and the right of every term."""
        return [factor for term in self.terms for factor in term]

    @property
    def is_dense(self) -> bool:
        return not any(sp.issparse(factor) for factor in self.factors)

    def is_finite(self) -> bool:
        arrays = [factor.data if sp.issparse(factor) else factor for factor in self.factors]
        if self.boost is not None:
            arrays.append(self.boost)
        # One NaN or infinity spoils a sum, which needs no array of flags.
        return all(np.isfinite(np.sum(array)) for array in arrays)

    def known(self, axis: int) -> Array:
        """Which rows (0) or columns (1) the scores say anything about."""
        return np.any([row_lengths(term[axis]) != 0 for term in self.terms], axis=0)

    def plus(self, other: "Scores", weights: Array | float = 1.0) -> "Scores":
        """With `other` added, times one weight or a weight for each row. The boost stays this one's."""
        terms = list(self.terms)
        for left, right in other.terms:
            left = scale_rows(left, np.broadcast_to(weights, left.shape[0]))
            first_left, first_right = terms[0]
            if right is first_right:  # A R' + B R' = (A + B) R', which saves a product
                terms[0] = (first_left + left, right)
            else:
                terms.append((left, right))
        return replace(self, terms=tuple(terms))

    def boosted(self, boost: Array | None) -> "Scores":
        if boost is None:
            return self
        return replace(self, boost=boost if self.boost is None else boost * self.boost)

    def row(self, row: int) -> Array:
        """One row, whole."""
        with serial_blas():
            first, *others = [product(right, dense(left[[row]]).T)[:, 0] for left, right in self.terms]
        values = first.copy()
        for term in others:
            values += term
        if self.boost is None:
            return values
        return np.where(values > 0, values * self.boost, values)

    def take(self, rows: Array) -> "Scores":
        return replace(self, terms=tuple((rows_of(left, rows), right) for left, right in self.terms))
