"""Ridge regression on a sparse design, for many targets at once."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from ..resources import blocks, parallel
from .matrices import Array, Matrix, Sparse, csr, dense, product

_DENSE_UP_TO = 1500  # unknowns; above this, conjugate gradients cost less than an inverse


def conjugate_gradients(
    operator: Callable[[Array], Array], target: Array, diagonal: Array, steps: int, tolerance: float
) -> Array:
    """Solve operator(x) = target for each column apart, preconditioned by the operator's `diagonal`."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = residual / diagonal
    size = np.einsum("ij,ij->j", residual, direction)
    enough = size * tolerance**2
    for _ in range(steps):
        if not (unsolved := size > enough).any():
            break
        image = operator(direction)
        step = unsolved * size / np.maximum(np.einsum("ij,ij->j", direction, image), 1e-30)
        solution += step * direction
        residual -= step * image
        scaled = residual / diagonal
        size, previous = np.einsum("ij,ij->j", residual, scaled), size
        direction *= unsolved * size / np.maximum(previous, 1e-30)
        direction += scaled
    return solution


def _inverse(gram: Array) -> Array:
    """Of a positive definite matrix, by Cholesky. SciPy's `inv` takes that path only from 1.17 on."""
    if not len(gram):  # LAPACK refuses an empty matrix
        return gram
    upper, _ = scipy.linalg.lapack.dpotri(scipy.linalg.cholesky(gram))
    return upper + np.triu(upper, 1).T


class Ridge:
    """(X'X + penalty I)^-1 X' = X' (X X' + penalty I)^-1, applied in whichever space is smaller."""

    def __init__(self, design: Sparse, penalty: float, tolerance: float = 1e-3) -> None:
        self._design, self._transposed = design, csr(design.T)
        self._penalty, self._tolerance = penalty, tolerance
        self.by_feature = design.shape[1] <= design.shape[0]
        self._wide, self._tall = (self._transposed, design) if self.by_feature else (design, self._transposed)
        self._inverse = None
        if (size := self._wide.shape[0]) <= _DENSE_UP_TO:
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
        """Applies the inverse: that of X'X + penalty I if `by_feature`."""
        if self._inverse is not None:
            return product(self._inverse, targets).astype(np.float32)
        diagonal = ((self._wide * self._wide).sum(axis=1) + np.float32(self._penalty))[:, None]

        def operator(block: Array) -> Array:
            return product(self._wide, product(self._tall, block)) + np.float32(self._penalty) * block

        def solve(columns: slice) -> Array:
            target = np.ascontiguousarray(targets[:, columns], np.float32)
            return conjugate_gradients(operator, target, diagonal, 500, self._tolerance)

        return np.hstack([targets[:, :0], *parallel(solve, blocks(targets.shape[1], 16))])
