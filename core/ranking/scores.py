"""Scores as a sum of products, which is never held whole."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from ..kernels import sparse_scores as kernels
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    contiguous,
    csr_arrays,
    csr_rows,
    dense,
    identity,
    is_sparse,
    lasting_arrays,
    product,
    row_lengths,
    rows_of,
    scale_rows,
)
from ..linalg.reuse import reused
from ..resources import serial_blas

_ROUNDING = 2e-6  # of a float32 product of fitted factors, relative to their lengths


@dataclass(frozen=True)
class Scores:
    """A rows x columns matrix: the sum of left @ right' over `terms`.

    Either factor may be dense or sparse. Positive scores are then multiplied by their column's `boost`.
    """

    terms: tuple[tuple[Matrix, Matrix], ...]
    boost: Array | None = None

    @classmethod
    def of(cls, left: Matrix, right: Matrix, boost: Array | None = None) -> Scores:
        return cls(((left, right),), boost)

    @classmethod
    def of_entries(cls, entries: Sparse, boost: Array | None = None) -> Scores:
        """Scores that are already computed."""
        return cls.of(entries, identity(entries.shape[1]), boost)

    @classmethod
    def same_for_all(cls, rows: int, scores: Array) -> Scores:
        return cls.of(np.ones((rows, 1), np.float32), _as_column(scores))

    @classmethod
    def zeros(cls, rows: int, columns: int) -> Scores:
        return cls.same_for_all(rows, _zeros(columns))

    @property
    def shape(self) -> tuple[int, int]:
        left, right = self.terms[0]
        return left.shape[0], right.shape[0]

    @property
    def factors(self) -> list[Matrix]:
        """The left and the right of every term."""
        return [factor for term in self.terms for factor in term]

    @property
    def lefts(self) -> list[Matrix]:
        return [left for left, _ in self.terms]

    @property
    def rights(self) -> list[Matrix]:
        return [right for _, right in self.terms]

    @property
    def is_dense(self) -> bool:
        return not any(is_sparse(factor) for factor in self.factors)

    def is_finite(self) -> bool:
        return all(map(_is_finite, self.lefts)) and _are_finite(self.boost, *self.rights)

    def known(self, axis: int) -> Array:
        """Which rows (0) or columns (1) the scores say anything about."""
        return _known_columns(*self.rights) if axis else _has_any_entry(*self.lefts)

    def rounding_errors(self) -> Array:
        """For each row, the most that rounding can leave of a score that should be 0. Sparse terms leave nothing."""
        errors = np.zeros(self.shape[0], np.float32)
        for left, right in self.terms:
            if not is_sparse(left) and not is_sparse(right):
                errors += _ROUNDING * row_lengths(left) * _longest_row(right)
        return errors

    def column_inputs(self) -> list[Matrix | None]:
        """All that the scores take from a column, as arrays with a row for each."""
        return [self.boost, *self.rights]

    def plus(self, other: Scores, weights: Array | float = 1.0) -> Scores:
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

    def boosted(self, boost: Array | None) -> Scores:
        return self if boost is None else Scores(self.terms, combined_boosts(self.boost, boost))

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

    def at(self, rows: slice, columns: Array) -> Array:
        """Some cells of these rows, without the boost. `columns` is rows x places; where it is -1, the result is 0."""
        out = np.zeros(columns.shape, np.float32)
        for left, right in self.terms:
            _add_cells(left, rows, right, columns, out)
        return out

    def of_columns(self, columns: Array) -> Scores:
        boost = None if self.boost is None else _taken(self.boost, columns)
        return Scores(tuple((left, _taken(right, columns)) for left, right in self.terms), boost)

    def take(self, rows: Array) -> Scores:
        return Scores(tuple((rows_of(left, rows), right) for left, right in self.terms), self.boost)


def combined_boosts(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return second if first is None else first
    return _multiplied(first, second)


def _is_finite(factor: Matrix) -> bool:
    """One NaN or infinity spoils a sum, which needs no array of flags."""
    return math.isfinite((factor.data if is_sparse(factor) else factor).sum())


def _has_any_entry(*factors: Matrix) -> Array:
    """For each row."""
    return reduce(or_, (row_lengths(factor) != 0 for factor in factors))


# Work on the columns' side, which is as large as the catalogue.

_known_columns = reused(_has_any_entry)


@reused
def _are_finite(*factors: Matrix | None) -> bool:
    return all(_is_finite(factor) for factor in factors if factor is not None)


@reused
def _multiplied(first: Array, second: Array) -> Array:
    return first * second


@reused
def _as_column(values: Array) -> Array:
    return values.astype(np.float32)[:, None]


@reused
def _zeros(count: int) -> Array:
    return np.zeros(count, np.float32)


@reused
def _longest_row(factor: Matrix) -> float:
    return row_lengths(factor).max(initial=0)


@reused
def _taken(factor: Matrix, rows: Array) -> Matrix:
    return factor[rows]


def _add_cells(left: Matrix, rows: slice, right: Matrix, columns: Array, out: Array) -> None:
    """Of left[rows] @ right'. A sparse `right` in column order is a transposed matrix of links, and is read as one."""
    if not is_sparse(left):
        block = np.ascontiguousarray(left[rows], np.float32)
        if is_sparse(right):
            kernels.cells_of_dense_left(block, csr_arrays(right.tocsr()), columns, out)
        else:
            kernels.cells_of_factors(block, contiguous(right).astype(np.float32, copy=False), columns, out)
    elif not is_sparse(right):
        kernels.cells_of_dense_right(csr_rows(left, rows), right.T, columns, out)
    elif right.format == "csc":
        kernels.cells_by_source(csr_rows(left, rows), lasting_arrays(right), right.shape[0], columns, out)
    else:
        kernels.cells_by_target(csr_rows(left, rows), lasting_arrays(right), right.shape[1], columns, out)
