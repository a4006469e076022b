"""Which of a user's liked items lies behind a score."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..kernels.products import strongest_entries, strongest_links
from ..linalg.matrices import (
    Array,
    Sparse,
    contiguous,
    csr,
    csr_arrays,
    csr_rows,
    dense,
    lasting_padded,
    pattern,
    resized,
    rows_of,
)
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
    weights = model.item_weights()
    factors = model.event_factors()
    if weights is not None:
        linked = dense(weights[history.indices][:, [item]])[:, 0] if item < weights.shape[1] else 0
        by_weights = history.data * linked
        if factors is None or (by_weights > 0).any():
            return by_weights
    if factors is None:
        return None
    return history.data * (factors[history.indices] @ model.item_factors[item])


def strongest_reasons(model: Fitted, history: Sparse, lists: Array) -> Array:
    """For each listed item, the entry of its row's history with the largest positive effect, or -1."""
    reasons = np.full(lists.shape, -1, np.int32)
    weights = model.item_weights()
    if sp.issparse(weights):
        _find(strongest_links, history, (csr_arrays(weights),), lists, reasons)
    elif weights is not None:
        no_targets = np.empty((0, 0), np.float32)  # which tells the kernel to look effects up
        _find(strongest_entries, history, (contiguous(weights), no_targets), lists, reasons)
    if (factors := model.event_factors()) is not None:
        unexplained = np.where(reasons < 0, lists, -1)
        _find(
            strongest_entries,
            history,
            (lasting_padded(factors), lasting_padded(model.item_factors)),
            unexplained,
            reasons,
        )
    return reasons


def _find(kernel: Callable[..., None], history: Sparse, model: tuple[Any, ...], lists: Array, reasons: Array) -> None:
    """On all threads."""

    def find(rows: slice) -> None:
        kernel(*csr_rows(history, rows), *model, lists[rows], reasons[rows])

    parallel(find, balanced(history.indptr, 64 * lists.shape[1]))
