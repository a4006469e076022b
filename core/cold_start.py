"""Ridge cold start: a newcomer with features x is the mix (X X' + ridge I)^-1 X x of the known rows X."""

import numpy as np
import scipy.sparse as sp

from .data.dataset import Side
from .data.features import idf
from .linalg.matrices import (
    Array,
    Sparse,
    csr,
    resized,
    row_counts,
    scale_columns,
    sparse_hstack,
    unit_rows,
    with_values,
)


def column_weights(side: Side, by_rarity: bool) -> Array:
    matrix = side.features.matrix
    return idf(matrix) if by_rarity else np.ones(matrix.shape[1])


def design(side: Side, weights: Array, linkable: int) -> Sparse:
    """X: unit-length features, supplied links to the first `linkable` rows, and an intercept for rows with either."""
    blocks = [unit_rows(scale_columns(side.features.matrix, weights))]
    if linkable:
        links = csr((len(side), len(side))) if side.links is None else side.links
        own = sp.diags_array((row_counts(links) > 0).astype(np.float32))
        blocks.append(unit_rows(resized(csr(unit_rows(links) + own), len(side), linkable)))
    rows = unit_rows(sparse_hstack(blocks))
    return sparse_hstack([rows, (row_counts(rows) > 0)[:, None]])


def content(design: Sparse) -> Sparse:
    """The design without its intercept; its rows' products are cosines."""
    return design[:, :-1]


def audience_shares(liked: Sparse, counts: Array, power: float) -> Sparse:
    """Each item's column divided by a power of its size, so that best sellers do not set every audience."""
    return with_values(liked, liked.data * (np.maximum(counts, 1) ** -power).astype(np.float32)[liked.indices])
