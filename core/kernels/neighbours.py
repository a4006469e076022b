"""Explicit similarities, and the size of their Cholesky factors."""

import numpy as np

from .compiling import kernel
from .top_n import offer

Array = np.ndarray


@kernel
def neighbours(
    by_row: tuple[Array, Array, Array], by_feature: tuple[Array, Array, Array], squares: Array,
    first: int, threshold: float, nearest: int, columns: Array, scores: Array,
) -> None:  # fmt: skip
    """Fill each row of `columns` and `scores` with the other rows that share a feature with row first, first + 1, ...

    The score is the dot product, or Jaccard's index if the rows' squared lengths are given. With `nearest` the
    best are kept; otherwise the outputs must have room for all.
    """
    indptr, features, values = by_row
    starts, members, weights = by_feature
    sums = np.zeros(len(indptr) - 1, np.float32)
    visitor = np.full(len(sums), -1, np.int32)
    touched = np.empty(len(sums), np.int32)
    for place in range(len(columns)):
        row, count, kept = first + place, 0, 0
        for at in range(indptr[row], indptr[row + 1]):
            for entry in range(starts[features[at]], starts[features[at] + 1]):
                other = members[entry]
                if visitor[other] != row:
                    visitor[other], sums[other], touched[count] = row, 0.0, other
                    count += 1
                sums[other] += values[at] * weights[entry]
        for other in touched[:count]:
            score = sums[other]
            if len(squares):
                score /= squares[row] + squares[other] - score
            if other == row or score == 0 or score < threshold:
                continue
            if nearest:
                offer(columns, scores, place, other, score, nearest - 1)
            else:
                columns[place, kept], scores[place, kept] = other, score
                kept += 1


@kernel
def factor_entries(indptr: Array, indices: Array, limit: int) -> int:
    """Entries in the Cholesky factor of a symmetric pattern, by walking its elimination tree; stops past `limit`."""
    size = len(indptr) - 1
    parent, visitor = np.full(size, -1, np.int32), np.full(size, -1, np.int32)
    entries = size
    for row in range(size):
        for node in indices[indptr[row] : indptr[row + 1]]:
            while node < row and visitor[node] != row:
                visitor[node] = row
                entries += 1
                if parent[node] < 0:
                    parent[node] = row
                node = parent[node]
        if entries > limit:
            break
    return entries
