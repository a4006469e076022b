"""Which of a user's liked items lies behind a score."""

import numpy as np

from ..kernels.products import strongest_entries
from ..linalg.matrices import Array, Sparse, csr, csr_arrays, padded, pattern, resized, rows_of
from ..models.fitted import Fitted
from ..resources import balanced, parallel


def liked_history(model: Fitted, liked: Sparse, users: Array) -> Sparse:
    """A model may learn from low ratings too, but those are never given as a reason."""
    history = model.history(users)
    return (
        csr(history.multiply(resized(pattern(rows_of(liked, users)), *history.shape))) if model.data.graded else history
    )


def effects(model: Fitted, history: Sparse, item: int) -> Array | None:
    """What each entry of one user's history adds to the item's score."""
    if (sources := model.event_factors()) is None:
        return None
    sources = sources[history.indices]
    return history.data * (sources @ model.item_factors[item] if model.IS_LATENT else sources[:, item])


def strongest_reasons(model: Fitted, history: Sparse, lists: Array) -> Array:
    """For each listed item, the entry of its row's history with the largest positive effect, or -1."""
    out, sources = np.full(lists.shape, -1, np.int32), model.event_factors()
    if sources is None:
        return out
    targets = padded(model.item_factors) if model.IS_LATENT else np.empty((0, 0), np.float32)
    sources = padded(sources) if model.IS_LATENT else np.ascontiguousarray(sources)
    indptr, indices, data = csr_arrays(history)

    def find(rows: slice) -> None:
        strongest_entries(indptr[rows.start : rows.stop + 1], indices, data, sources, targets, lists[rows], out[rows])

    parallel(find, balanced(indptr, 64 * lists.shape[1]))
    return out
