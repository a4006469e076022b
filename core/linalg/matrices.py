"""Dense and sparse matrices in the layouts that the kernels want, and threaded products of them."""

from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..kernels.inputs import unit_entries
from ..kernels.pairs import count_keys
from ..kernels.products import paired_dots, sparse_times_dense
from ..kernels.simd import CHUNK
from ..kernels.sparse_scores import product_entries
from ..resources import balanced, parallel, shares
from .reuse import reused

type Array = np.ndarray
type Sparse = sp.csr_array
type Matrix = Any  # either

_CACHE_LINE = 64  # bytes


def is_sparse(matrix: Matrix) -> bool:
    """Scoring one row asks this a hundred times, and SciPy's own test is slow."""
    return not isinstance(matrix, np.ndarray)


def csr(matrix: Any, shape: tuple[int, int] | None = None) -> Sparse:
    """The one sparse form used throughout: float32 rows, sorted, without duplicates."""
    out = sp.csr_array(matrix, shape=shape, dtype=np.float32)
    out.sum_duplicates()
    if max(out.nnz, *out.shape) < 2**31:
        out.indices, out.indptr = sp.safely_cast_index_arrays(out, np.int32)
    return out


@lru_cache(maxsize=4)
def identity(size: int) -> Sparse:
    """Shared by all callers."""
    return sp.eye_array(size, format="csr", dtype=np.float32)


def _with_arrays(matrix: Sparse, data: Array, indices: Array, indptr: Array) -> Sparse:
    """Of the same shape, and with its entries in the same order. SciPy's checks would take ten times as long."""
    out = object.__new__(type(matrix))
    vars(out).update(vars(matrix), data=data, indices=indices, indptr=indptr)
    return out


def no_entries(rows: int, width: int) -> Sparse:
    return from_arrays(np.empty(0, np.float32), np.empty(0, np.int32), np.zeros(rows + 1, np.int32), width)


@lru_cache(maxsize=64)
def _empty_row(width: int) -> Sparse:
    return sp.csr_array((1, width), dtype=np.float32)


def from_arrays(data: Array, indices: Array, indptr: Array, width: int) -> Sparse:
    """Rows that may be unsorted. A lone one skips SciPy's checks, which would take longer than any use of it."""
    if indptr[-1] < 2**31:  # or SciPy would copy the indices into 64 bits too
        indptr = indptr.astype(np.int32, copy=False)
    if len(indptr) == 2:
        arrays = data.astype(np.float32, copy=False), indices.astype(np.int32, copy=False), indptr
        return _with_arrays(_empty_row(width), *arrays)
    return sp.csr_array((data, indices, indptr), shape=(len(indptr) - 1, width), dtype=np.float32)


def csr_arrays(matrix: Sparse) -> tuple[Array, Array, Array]:
    """Row pointers, columns and values, in the types that kernels are compiled for."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


@reused
def lasting_arrays(matrix: Sparse) -> tuple[Array, Array, Array]:
    """`csr_arrays`, of a matrix that no one changes."""
    return csr_arrays(matrix)


def csr_rows(matrix: Sparse, rows: slice) -> tuple[Array, Array, Array]:
    """As `csr_arrays`, for some rows. No entry is copied, so the pointers need not start at 0."""
    pointers = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    return pointers, matrix.indices.astype(np.int32, copy=False), matrix.data


def with_values(matrix: Sparse, values: Array) -> Sparse:
    """The same pattern with other values."""
    if values.shape != matrix.indices.shape:
        raise ValueError(f"{values.shape} values for {len(matrix.indices)} entries")
    return _with_arrays(matrix, values.astype(np.float32, copy=False), matrix.indices, matrix.indptr)


def entries_where(matrix: Sparse, keep: Array) -> Sparse:
    """Only the entries that `keep` marks; it has a flag for each of `matrix.data`."""
    if np.count_nonzero(keep) == len(keep):
        return matrix
    # A row now starts at the number of entries kept before it.
    kept_before = np.zeros(len(keep) + 1, matrix.indptr.dtype)
    keep.cumsum(dtype=kept_before.dtype, out=kept_before[1:])
    indptr = kept_before[matrix.indptr]
    return _with_arrays(matrix, matrix.data[keep], matrix.indices[keep], indptr)


def pattern(matrix: Sparse) -> Sparse:
    """Ones wherever there is an entry, whatever it holds."""
    return with_values(matrix, np.ones(matrix.nnz, np.float32))


def union(first: Sparse, second: Sparse) -> Sparse:
    """An entry wherever either has one. The values mean nothing."""
    return csr(pattern(first) + pattern(second))


def contains(matrix: Sparse, rows: Array, columns: Array) -> Array:
    """Whether each cell has an entry."""
    if not len(rows):
        return np.zeros(0, bool)
    return pattern(matrix)[rows, columns] > 0


def rows_of(matrix: Matrix, rows: Array) -> Matrix:
    """matrix[rows], without a copy when that is all of it."""
    return matrix if are_all(rows, matrix.shape[0]) else matrix[rows]


def are_all(rows: Array, count: int) -> bool:
    """Whether they are range(count)."""
    return len(rows) == count and bool(rows[0] == 0 if count == 1 else (rows == np.arange(count)).all())


def resized(matrix: Matrix, rows: int, columns: int | None = None) -> Matrix:
    """Cut, or extended with zeros."""
    if columns is None:
        columns = matrix.shape[1]
    if (rows, columns) == matrix.shape:
        return matrix
    corner = matrix[:rows, :columns]
    if is_sparse(corner):
        corner.resize((rows, columns))
        return corner
    return np.pad(corner, [(0, rows - corner.shape[0]), (0, columns - corner.shape[1])])


def widened(matrix: Sparse, columns: int) -> Sparse:
    """With empty columns added. Unlike `resized`, it copies nothing."""
    if columns == matrix.shape[1]:
        return matrix
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], columns))


def sparse_hstack(pieces: list[Any]) -> Sparse:
    return csr(sp.hstack([csr(piece) for piece in pieces], format="csr"))


def row_counts(matrix: Sparse) -> Array:
    return matrix.indptr[1:] - matrix.indptr[:-1]


def column_counts(matrix: Sparse, weights: Array | None = None) -> Array:
    """How many entries each column has, or the sum of their `weights`."""
    if weights is None:
        return count_keys(matrix.indices.astype(np.int32, copy=False), matrix.shape[1])
    return np.bincount(matrix.indices, weights, matrix.shape[1])


def entry_rows(matrix: Sparse) -> Array:
    """The row of each entry, as `matrix.indices` is its column."""
    return np.arange(matrix.shape[0], dtype=np.int32).repeat(row_counts(matrix))


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if is_sparse(matrix):
        return with_values(matrix, matrix.data * np.repeat(factors, row_counts(matrix)))
    return matrix * factors.astype(np.float32)[:, None]


def scale_columns(matrix: Sparse, factors: Array) -> Sparse:
    return with_values(matrix, matrix.data * factors.astype(np.float32)[matrix.indices])


def row_lengths(matrix: Matrix) -> Array:
    """Euclidean norms."""
    if is_sparse(matrix):
        return np.sqrt(_row_sums(_with_arrays(matrix, matrix.data**2, matrix.indices, matrix.indptr)))
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))


def _row_sums(matrix: Sparse) -> Array:
    """As SciPy adds them, without its overhead."""
    if matrix.format != "csr":
        return matrix.sum(axis=1)
    sums = np.zeros(matrix.shape[0], matrix.dtype)
    filled = row_counts(matrix).nonzero()[0]
    sums[filled] = np.add.reduceat(matrix.data, matrix.indptr[filled])
    return sums


def unit_rows(matrix: Matrix) -> Matrix:
    lengths = row_lengths(matrix)
    return scale_rows(matrix, 1 / np.where(lengths > 0, lengths, 1))


def unit_sparse_rows(matrix: Sparse) -> Sparse:
    """`unit_rows` in one pass. It rounds otherwise, so it must not make what a refresh takes fingerprints of."""
    return with_values(matrix, unit_entries(matrix.indptr, matrix.data))


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if is_sparse(matrix) else matrix


def aligned(rows: int, columns: int, dtype: Any = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = rows * columns * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE  # the distance from its address to the next line
    return raw[start : start + size].view(dtype).reshape(rows, columns)


def contiguous(matrix: Array) -> Array:
    """In row order."""
    return matrix if matrix.flags.c_contiguous else _copied_by_rows(matrix)


@reused
def _copied_by_rows(matrix: Array) -> Array:
    return matrix.copy(order="C")


def lane_width(columns: int) -> int:
    """Rounded up to whole vectors of CHUNK lanes, and at least one."""
    return max(1, ceil(columns / CHUNK)) * CHUNK


def padded(matrix: Array, width: int | None = None) -> Array:
    """An aligned copy, widened with zeros to a whole number of vector lanes."""
    out = aligned(len(matrix), width or lane_width(matrix.shape[1]), matrix.dtype)
    out[:, : matrix.shape[1]] = matrix
    return out


@reused
def lasting_padded(matrix: Array, width: int | None = None) -> Array:
    """`padded`, of a matrix that no one changes."""
    return padded(matrix, width)


def product(left: Matrix, right: Matrix) -> Array:
    """left @ right as a dense array, on all threads. Call it inside `serial_blas`."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    if is_sparse(left):
        return dense(left @ right) if is_sparse(right) else _sparse_product(left, right)
    if is_sparse(right):
        return _sparse_product(csr(right.T), left.T).T
    return _dense_product(left, right)


def sparse_product(left: Sparse, right: Sparse) -> Sparse:
    """left @ right, with its rows unsorted. Unlike SciPy's, it is quick for one row."""
    indptr, indices, data = product_entries(csr_arrays(left), lasting_arrays(right), right.shape[1])
    return from_arrays(data.copy(), indices.copy(), indptr, right.shape[1])  # the kernel's arrays have room to spare


def _dense_product(left: Array, right: Array) -> Array:
    out = aligned(len(left), right.shape[1], np.result_type(left, right))
    parallel(lambda rows: np.matmul(left[rows], right, out=out[rows]), shares(len(left), out.size * len(right)))
    return out


def _sparse_product(left: Sparse, right: Array) -> Array:
    width = right.shape[1]
    right = lasting_padded(right) if width < CHUNK else contiguous(right)  # the kernel needs one whole vector
    indptr, indices, data = csr_arrays(left)
    if left.shape[0] == 1:  # neither alignment nor threads would repay their cost
        out = np.empty((1, right.shape[1]), right.dtype)
        sparse_times_dense(indptr, indices, data, right, out)
        return out[:, :width]
    out = aligned(left.shape[0], right.shape[1], right.dtype)

    def multiply(rows: slice) -> None:
        sparse_times_dense(indptr[rows.start : rows.stop + 1], indices, data, right, out[rows])

    parallel(multiply, balanced(indptr, right.shape[1]))
    return out[:, :width]


def inner(left: Array, right: Array) -> Array:
    """left' @ right for tall matrices, on all threads."""
    row_ranges = shares(len(left), left.size * right.shape[1])
    partial_sums = parallel(lambda rows: left[rows].T @ right[rows], row_ranges)
    return sum(partial_sums, np.zeros((left.shape[1], right.shape[1]), left.dtype))


def pair_products(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """The entries (rows, columns) of left @ right'."""
    left = padded(left)
    right = padded(right)
    rows = rows.astype(np.int32, copy=False)
    columns = columns.astype(np.int32, copy=False)
    out = np.empty(len(rows), left.dtype)

    def multiply(pairs: slice) -> None:
        paired_dots(left, right, rows[pairs], columns[pairs], out[pairs])

    parallel(multiply, shares(len(out), len(out) * left.shape[1]))
    return out
