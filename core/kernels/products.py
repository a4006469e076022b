"""Products that involve a sparse matrix."""

import numpy as np

from .compiling import inlined, kernel
from .simd import dot, load, store, zeros

Array = np.ndarray


@kernel
def sparse_times_dense(indptr: Array, indices: Array, data: Array, dense: Array, out: Array) -> None:
    """out = sparse @ dense, for at least 16 columns."""
    width = dense.shape[1]
    for row in range(len(out)):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        column = 0
        while column + 64 <= width:
            wide = zeros(dense, 64)
            for at in range(start, stop):
                wide += data[at] * load(dense, indices[at], column, 64)
            store(out, row, column, wide)
            column += 64
        while column < width:
            column = min(column, width - 16)  # the last tile overlaps the one before it
            even = odd = zeros(dense, 16)
            for at in range(start, stop):
                even, odd = odd, even + data[at] * load(dense, indices[at], column, 16)
            store(out, row, column, even + odd)
            column += 16


@inlined
def _row_dot(left: Array, row: int, right: Array, other: int) -> float:
    total = zeros(left, 16)
    for column in range(0, left.shape[1], 16):
        total += load(left, row, column, 16) * load(right, other, column, 16)
    return dot(total, zeros(left, 16) + 1)


@kernel
def paired_dots(left: Array, right: Array, rows: Array, columns: Array, out: Array) -> None:
    """out[i] = left[rows[i]] . right[columns[i]], for widths that are a multiple of 16."""
    for at in range(len(out)):
        out[at] = _row_dot(left, rows[at], right, columns[at])


@kernel
def strongest_entries(
    indptr: Array, indices: Array, data: Array, sources: Array, targets: Array, lists: Array, out: Array
) -> None:
    """For each listed column j of each row, the row's entry i with the largest positive data * (i's effect on j).

    The effect is sources[i] . targets[j], or sources[i, j] if there are no targets.
    """
    best = np.empty(lists.shape[1], np.float32)
    for row in range(len(lists)):
        best[:] = 0
        for at in range(indptr[row], indptr[row + 1]):
            source = indices[at]
            for place in range(len(best)):
                target = lists[row, place]
                if target >= 0:
                    effect = _row_dot(sources, source, targets, target) if len(targets) else sources[source, target]
                    if data[at] * effect > best[place]:
                        best[place], out[row, place] = data[at] * effect, source


@kernel
def strongest_links(
    indptr: Array, indices: Array, data: Array, links: tuple[Array, Array, Array], lists: Array, out: Array
) -> None:
    """As `strongest_entries`, where the effects are a sparse matrix with sorted rows."""
    starts, targets, weights = links
    best = np.empty(lists.shape[1], np.float32)
    for row in range(len(lists)):
        best[:] = 0
        for at in range(indptr[row], indptr[row + 1]):
            first = starts[indices[at]]
            linked = targets[first : starts[indices[at] + 1]]
            for place, target in enumerate(lists[row]):
                link = np.searchsorted(linked, target)
                if link < len(linked) and linked[link] == target and data[at] * weights[first + link] > best[place]:
                    best[place], out[row, place] = data[at] * weights[first + link], indices[at]


@kernel
def add_gram(
    by_column: tuple[Array, Array, Array], by_row: tuple[Array, Array, Array], first: int, stop: int, out: Array
) -> None:
    """Add rows first..stop of matrix' @ matrix to `out`, from the diagonal on."""
    starts, rows, weights = by_column
    indptr, indices, data = by_row
    for column in range(first, stop):
        sums = out[column]
        for entry in range(starts[column], starts[column + 1]):
            at, weight = indptr[rows[entry] + 1] - 1, weights[entry]
            while True:  # the row holds `column`, so this ends
                sums[np.uint32(indices[np.uint64(at)])] += weight * data[np.uint64(at)]
                if indices[np.uint64(at)] == column:
                    break
                at -= 1


@kernel
def mirror(matrix: Array) -> None:
    """Copy the upper triangle onto the lower, a tile at a time."""
    for top in range(0, len(matrix), 32):
        for left in range(0, top + 1, 32):
            for row in range(top, min(top + 32, len(matrix))):
                for column in range(left, min(left + 32, row)):
                    matrix[row, column] = matrix[column, row]
