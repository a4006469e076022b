"""Scores from sparse factors: whole rows of a product, or only some cells of it.

`columns` is rows x places and holds the wanted cells, with -1 for an empty place. Each kernel adds to `out`, which has
the same shape. A sparse matrix is its row pointers, columns and values.
"""

import numpy as np

from .compiling import inlined, kernel, reordering_kernel

Array = np.ndarray
Csr = tuple[Array, Array, Array]


@inlined
def _add_rows(left: Csr, row: int, right: Csr, sums: Array) -> None:
    """sums += left[row] @ right."""
    indptr, sources, weights = left
    starts, targets, values = right
    for at in range(indptr[row], indptr[row + 1]):
        weight = weights[at]
        for entry in range(np.uint64(starts[sources[at]]), np.uint64(starts[sources[at] + 1])):
            sums[np.uint32(targets[entry])] += weight * values[entry]


@kernel
def product_entries(left: Csr, right: Csr, width: int) -> Csr:
    """left @ right, whose columns are in no order. Row pointers of `left` need not start at 0."""
    indptr, sources, weights = left
    starts, targets, values = right
    rows = len(indptr) - 1
    terms = np.zeros(rows, np.int64)  # of each row's sums
    for row in range(rows):
        for source in sources[indptr[row] : indptr[row + 1]]:
            terms[row] += starts[source + 1] - starts[source]
    room = 1 + np.minimum(terms, width).sum()

    ends = np.zeros(rows + 1, np.int64)
    members = np.empty(room, np.int32)
    totals = np.empty(room, np.float32)
    sums = np.zeros(width, np.float32)
    is_fresh = np.ones(width, np.uint8)
    count = np.uint64(0)
    for row in range(rows):
        if terms[row] >= width:  # a pass over all the columns then costs less than noting which were touched
            _add_rows(left, row, right, sums)
            for target in range(np.uint64(width)):
                members[count] = target
                totals[count] = sums[target]
                count += np.uint64(sums[target] != 0)
            sums[:] = 0
            ends[row + 1] = count
            continue
        for at in range(indptr[row], indptr[row + 1]):
            weight = weights[at]
            for entry in range(np.uint64(starts[sources[at]]), np.uint64(starts[sources[at] + 1])):
                target = np.uint32(targets[entry])
                # Written always and kept if fresh: a branch here would be mispredicted half the time.
                members[count] = target
                count += np.uint64(is_fresh[target])
                is_fresh[target] = 0
                sums[target] += weight * values[entry]
        touched = count
        count = np.uint64(ends[row])
        for place in range(count, touched):
            target = np.uint32(members[place])
            members[count] = target
            totals[count] = sums[target]
            count += np.uint64(sums[target] != 0)  # terms may cancel
            sums[target] = 0
            is_fresh[target] = 1
        ends[row + 1] = count
    return ends, members[:count], totals[:count]


@kernel
def cells_of_entries(entries: Csr, width: int, columns: Array, out: Array) -> None:
    indptr, members, values = entries
    spread = np.zeros(width, np.float32)
    for row in range(len(columns)):
        for at in range(indptr[row], indptr[row + 1]):
            spread[members[at]] = values[at]
        for place, column in enumerate(columns[row]):
            if column >= 0:
                out[row, place] += spread[column]
        for at in range(indptr[row], indptr[row + 1]):
            spread[members[at]] = 0


@kernel
def cells_by_source(left: Csr, right: Csr, width: int, columns: Array, out: Array) -> None:
    """Of left @ right. It walks the rows of `right` that `left` names."""
    sums = np.zeros(width, np.float32)  # only the wanted cells are ever cleared, or read
    for row in range(len(columns)):
        if columns[row, 0] < 0:
            continue
        for column in columns[row]:
            sums[column] = 0
        _add_rows(left, row, right, sums)
        for place, column in enumerate(columns[row]):
            if column >= 0:
                out[row, place] += sums[column]


@kernel
def cells_by_target(left: Csr, right: Csr, depth: int, columns: Array, out: Array) -> None:
    """Of left @ right'. It walks the rows of `right` that are wanted, which is quicker if its columns are long."""
    indptr, sources, weights = left
    starts, members, values = right
    spread = np.zeros(depth, np.float32)
    for row in range(len(columns)):
        for at in range(indptr[row], indptr[row + 1]):
            spread[sources[at]] = weights[at]
        for place, column in enumerate(columns[row]):
            if column >= 0:
                total = np.float32(0)
                for entry in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                    total += spread[np.uint32(members[entry])] * values[entry]
                out[row, place] += total
        for at in range(indptr[row], indptr[row + 1]):
            spread[sources[at]] = 0


@kernel
def cells_of_dense_left(left: Array, right: Csr, columns: Array, out: Array) -> None:
    """Of left @ right'."""
    starts, members, values = right
    for row in range(len(columns)):
        for place, column in enumerate(columns[row]):
            if column >= 0:
                total = np.float32(0)
                for entry in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                    total += left[row, np.uint32(members[entry])] * values[entry]
                out[row, place] += total


@kernel
def cells_of_dense_right(left: Csr, right: Array, columns: Array, out: Array) -> None:
    """Of left @ right."""
    indptr, sources, weights = left
    for row in range(len(columns)):
        for at in range(indptr[row], indptr[row + 1]):
            source_row = right[sources[at]]
            for place, column in enumerate(columns[row]):
                if column >= 0:
                    out[row, place] += weights[at] * source_row[np.uint32(column)]


@reordering_kernel
def cells_of_factors(left: Array, right: Array, columns: Array, out: Array) -> None:
    """Of left @ right'."""
    for row in range(len(columns)):
        for place, column in enumerate(columns[row]):
            if column >= 0:
                total = np.float32(0)
                for k in range(left.shape[1]):
                    total += left[row, k] * right[column, k]
                out[row, place] += total
