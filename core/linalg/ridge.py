"""Ridge regression on a sparse design, for many targets at once."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from ..resources import blocks, parallel
from .matrices import Array, Matrix, Sparse, csr, dense, product

_DENSE_UP_TO = 1500  # unknowns; above this, conjugate gradients cost less than an inverse
_MOST_STEPS = 500
_TINY = 1e-30  # keeps a column that is already solved from dividing by zero


def conjugate_gradients(
    operator: Callable[[Array], Array], target: Array, diagonal: Array, steps: int, tolerance: float
) -> Array:
    """Solve operator(x) = target for each column apart, preconditioned by the operator's `diagonal`."""
    solution = np.zeros_like(target)
    residual = target.copy()
    direction = residual / diagonal
    error = _column_dots(residual, direction)  # the residual's squared norm, as the preconditioner measures it
    small_enough = error * tolerance**2
    for _ in range(steps):
        is_unsolved = error > small_enough  # a solved column takes steps of zero
        if not is_unsolved.any():
            break
        image = operator(direction)
        step = is_unsolved * error / np.maximum(_column_dots(direction, image), _TINY)
        solution += step * direction
        residual -= step * image
        preconditioned = residual / diagonal
        previous_error = error
        error = _column_dots(residual, preconditioned)
        direction *= is_unsolved * error / np.maximum(previous_error, _TINY)
        direction += preconditioned
    return solution


def _column_dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


def _inverse(gram: Array) -> Array:
    """Of a positive definite matrix, by Cholesky. SciPy's `inv` takes that path only from 1.17 on."""
    if not len(gram):  # LAPACK refuses an empty matrix
        return gram
    upper, _ = scipy.linalg.lapack.dpotri(scipy.linalg.cholesky(gram))
    return upper + np.triu(upper, 1).T


class Ridge:
    """(X'X + penalty I)^-1 X' = X' (X X' + penalty I)^-1, applied in whichever space is smaller."""

    def __init__(self, design: Sparse, penalty: float, tolerance: float = 1e-3) -> None:
        self._design = design
        self._transposed = csr(design.T)
        self._penalty = penalty
        self._tolerance = tolerance
        self.by_feature = design.shape[1] <= design.shape[0]
        # wide @ tall is the smaller of X'X and X X'.
        self._wide = self._transposed if self.by_feature else design
        self._tall = design if self.by_feature else self._transposed
        self._inverse = None
        size = self._wide.shape[0]
        if size <= _DENSE_UP_TO:
            gram = dense(self._wide.astype(np.float64) @ self._tall) + penalty * np.eye(size)
            self._inverse = _inverse(gram)

    def coefficients(self, targets: Matrix) -> Array:
        """features x k: the map from a row of X to its targets."""
        if self.by_feature:
            return self.solve(product(self._transposed, targets))
        return product(self._transposed, self.solve(dense(targets)))

    def mixes(self, queries: Sparse) -> Array:
        """rows of X x queries: each query as a weighted sum of the known rows."""
        columns = sp.csr_array(queries.T)
        if self.by_feature:
            return product(self._design, self.solve(dense(columns)))
        return self.solve(product(self._design, columns))

    def solve(self, targets: Array) -> Array:
        """Applies the inverse: that of X'X + penalty I if `by_feature`, else that of X X' + penalty I."""
        if self._inverse is not None:
            return product(self._inverse, targets).astype(np.float32)
        diagonal = ((self._wide * self._wide).sum(axis=1) + np.float32(self._penalty))[:, None]

        def operator(block: Array) -> Array:
            return product(self._wide, product(self._tall, block)) + np.float32(self._penalty) * block

        def solve_columns(columns: slice) -> Array:
            target = np.ascontiguousarray(targets[:, columns], np.float32)
            return conjugate_gradients(operator, target, diagonal, _MOST_STEPS, self._tolerance)

        solutions = parallel(solve_columns, blocks(targets.shape[1], 16))
        no_columns = targets[:, :0]  # gives the shape when there is no target
        return np.hstack([no_columns, *solutions])
