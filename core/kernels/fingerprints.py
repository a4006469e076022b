"""A 64-bit hash of each row, to find the rows that changed."""

import numpy as np

from .compiling import inlined, kernel

Array = np.ndarray


@inlined
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(32))


@kernel
def add_sparse(indptr: Array, indices: Array, bits: Array, prints: Array) -> None:
    for row in range(len(prints)):
        total = np.uint64(1)
        for at in range(indptr[row], indptr[row + 1]):
            total += _mix(np.uint64(indices[at] + 1) << np.uint64(32) | np.uint64(bits[at]))
        prints[row] = _mix(prints[row] + total)


@kernel
def add_dense(bits: Array, prints: Array) -> None:
    """Zeros add nothing, so a row's print survives added columns."""
    for row in range(len(prints)):
        total = np.uint64(1)
        for column in range(bits.shape[1]):
            if bits[row, column]:
                total += _mix(np.uint64(column + 1) << np.uint64(32) | np.uint64(bits[row, column]))
        prints[row] = _mix(prints[row] + total)
