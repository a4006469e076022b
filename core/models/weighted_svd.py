"""The truncated SVD of N_K' R N_S, which is never formed. `hybrid_svd` has the notation."""

from dataclasses import dataclass

import numpy as np

from ..distributed.row_blocks import Operator
from ..linalg.lanczos import largest_eigenpairs
from ..linalg.matrices import Array, Sparse, csr, product


class Root:
    """Products with a similarity's root N, with N' and with N N'. No matrix means the identity of this `size`."""

    def __init__(self, matrix: Sparse | None, size: int) -> None:
        self._matrix = matrix
        self._transposed = None if matrix is None else csr(matrix.T)
        self.is_identity = matrix is None
        self.width = size if matrix is None else matrix.shape[1]

    def times(self, block: Array) -> Array:
        return block if self._matrix is None else product(self._matrix, block)

    def transposed_times(self, block: Array) -> Array:
        return block if self._transposed is None else product(self._transposed, block)

    def similarity_times(self, block: Array) -> Array:
        return self.times(self.transposed_times(block))


@dataclass(frozen=True, eq=False)
class Vectors:
    """One side's singular vectors: V_l and V_r, or U_l and U_r."""

    left: Array
    right: Array


def decompose(matrix: Operator, users: Root, items: Root, rank: int, seed: int) -> tuple[Array, Vectors, Vectors]:
    """Sigma, the users' vectors and the items'. The eigenproblem is solved on the narrower side."""
    if items.width <= users.width:
        return _by_columns(matrix, users, items, rank, seed)
    sigma, item_vectors, user_vectors = _by_columns(matrix.turned(), items, users, rank, seed)
    return sigma, user_vectors, item_vectors


def _by_columns(matrix: Operator, rows: Root, columns: Root, rank: int, seed: int) -> tuple[Array, Vectors, Vectors]:
    """Sigma, the rows' vectors and the columns', from the eigenpairs of M'M for M = rows' @ matrix @ columns."""

    def gram_times(block: Array) -> Array:
        block = columns.times(block)
        if rows.is_identity:
            return columns.transposed_times(matrix.gram_times(block))
        return columns.transposed_times(matrix.turned().times(rows.similarity_times(matrix.times(block))))

    squares, eigenvectors = largest_eigenpairs(gram_times, columns.width, rank, seed)
    if not len(squares):  # the matrix is zero, and gets one factor that scores nothing
        squares = np.ones(1)
        eigenvectors = np.zeros((len(eigenvectors), 1))
    sigma = np.sqrt(squares).astype(eigenvectors.dtype)
    column_right = columns.times(eigenvectors)
    row_left = matrix.times(column_right / sigma)
    row_right = rows.similarity_times(row_left)
    column_left = matrix.turned().times(row_right) / sigma
    row_vectors = Vectors(_compact(row_left), _compact(row_right))
    column_vectors = Vectors(_compact(column_left), _compact(column_right))
    return _compact(sigma), row_vectors, column_vectors


def _compact(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)
