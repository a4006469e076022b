"""Which of a user's liked items lies behind a score."""

import numpy as np

from ..kernels.products import strongest_entries
from ..linalg.matrices import Array, Sparse, csr, csr_arrays, padded, pattern, resized, rows_of
from ..models.fitted import Fitted
from ..resources import balanced, parallel


def liked_history(model: Fitted, liked: Sparse, users: Array) -> Sparse:
    """The model's histories of the users. It may learn from low ratings too, but those are never given as a reason."""
    history = model.history(users)
    if not model.data.graded:
        return history
    is_liked = resized(pattern(rows_of(liked, users)), *history.shape)
    return csr(history.multiply(is_liked))


def effects(model: Fitted, history: Sparse, item: int) -> Array | None:
    """What each entry of one user's history adds to the item's score, if the model can say."""
    if (factors := model.event_factors()) is not None:
        return history.data * (factors[history.indices] @ model.item_factors[item])
    if (weights := model.item_weights()) is not None:
        return history.data * weights[history.indices, item]
    return None


def strongest_reasons(model: Fitted, history: Sparse, lists: Array) -> Array:
    """For each listed item, the entry of its row's history with the largest positive effect, or -1."""
    reasons = np.full(lists.shape, -1, np.int32)
    if (factors := model.event_factors()) is not None:
        sources = padded(factors)
        targets = padded(model.item_factors)
    elif (weights := model.item_weights()) is not None:
        sources = np.ascontiguousarray(weights)
        targets = np.empty((0, 0), np.float32)  # which tells the kernel to look effects up
    else:
        return reasons
    indptr, indices, values = csr_arrays(history)

    def find(rows: slice) -> None:
        pointers = indptr[rows.start : rows.stop + 1]
        strongest_entries(pointers, indices, values, sources, targets, lists[rows], reasons[rows])

    parallel(find, balanced(indptr, 64 * lists.shape[1]))
    return reasons
