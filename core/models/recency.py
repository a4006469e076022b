"""What time adds to any model: items on the rise, and histories that fade."""

import numpy as np

from ..data.dataset import Dataset
from ..data.parsing.times import DAY
from ..linalg.matrices import Array, Sparse, column_counts, entry_rows, with_values

_FADE_FLOOR = 0.1  # even a very old event says something about taste


def half_life(data: Dataset, days: float | None) -> float:
    return days * DAY if days else data.timeline[1] if data.timeline else np.inf


def _decay(age: Array, life: float) -> Array:
    return np.exp2(np.clip(age / -life, -100, 0).astype(np.float32))


def recent_counts(data: Dataset, days: float | None) -> Array:
    """Each item's users, a user counting half for every half-life between their event and the end of the data."""
    if data.timeline is None:
        return data.item_counts
    end, life = float(data.timeline[0]), half_life(data, days)
    return data.partitions.total(lambda part: column_counts(part.liked, _decay(end - part.liked_at, life)))


def trend(data: Dataset, days: float | None) -> Array:
    """(recent + 0.1) / (all + 5), relative to the average item. An item with no events counts as average."""
    recent, total = recent_counts(data, days), data.item_counts
    relative = (recent + 0.1) / (total + 5) * total.sum() / max(recent.sum(), 1e-9)
    return np.where(total > 0, relative, 1).astype(np.float32)


def faded(history: Sparse, times: Array, days: float, end: int | None = None) -> Sparse:
    """Older entries weigh less. Age counts from `end`, or else from the row's own latest entry."""
    times, rows = times.astype(np.float64), entry_rows(history)
    latest = np.full(history.shape[0], -np.inf if end is None else float(end))
    if end is None:
        np.maximum.at(latest, rows, times)
    weights = _FADE_FLOOR + (1 - _FADE_FLOOR) * _decay(latest[rows] - times, days * DAY)
    return with_values(history, history.data * weights)
