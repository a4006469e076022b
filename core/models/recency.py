"""What time adds to any model: items on the rise, and histories that fade."""

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.parsing.times import DAY
from ..linalg.matrices import Array, Sparse, column_counts, entry_rows, with_values

_FADE_FLOOR = 0.1  # even a very old event says something about taste
# Added to an item's recent users and to all its users, so that one event is no trend.
_RECENT_PRIOR = 0.1
_TOTAL_PRIOR = 5


def decay(age: Array, half_life: float) -> Array:
    return np.exp2(np.clip(age / -half_life, -100, 0).astype(np.float32))  # 2^-100 is still a normal float32


def recent_counts(data: AnyDataset, days: float | None) -> Array:
    """Each item's users, a user counting half for every so many days (or the data's pace) since their event."""
    if data.timeline is None:
        return data.item_counts
    end, pace = data.timeline
    half_life = days * DAY if days else pace
    return data.partitions.total(lambda part: column_counts(part.liked, decay(float(end) - part.liked_at, half_life)))


def trend(data: AnyDataset, days: float | None) -> Array:
    """An item's recent share of its users, relative to the average item's. An item with none counts as average."""
    recent = recent_counts(data, days)
    total = data.item_counts
    relative = (recent + _RECENT_PRIOR) / (total + _TOTAL_PRIOR) * total.sum() / max(recent.sum(), 1e-9)
    return np.where(total > 0, relative, 1).astype(np.float32)


def faded(history: Sparse, times: Array, days: float, end: int | None = None) -> Sparse:
    """Older entries weigh less. Age counts from `end`, or else from the row's own latest entry."""
    times = times.astype(np.float64)
    if end is None:
        rows = entry_rows(history)
        latest = np.full(history.shape[0], -np.inf)
        np.maximum.at(latest, rows, times)
        ages = latest[rows] - times
    else:
        ages = float(end) - times
    weights = _FADE_FLOOR + (1 - _FADE_FLOOR) * decay(ages, days * DAY)
    return with_values(history, history.data * weights)
