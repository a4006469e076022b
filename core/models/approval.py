"""What low ratings say against an item. Likes alone cannot: an item that many try gets many likes, however bad."""

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..linalg.matrices import Array, column_counts

_PRIOR_RATINGS = 5  # an item's mean is drawn toward everyone's as by so many ratings
_HARSH_SHARE = 0.75  # where all ratings are low, middling is this share of their mean
_LOWEST = 0.05


def approval(data: AnyDataset) -> Array:
    """Each item's mean rating as a share of a middling one, and at most 1. Both count from the bottom of the scale."""
    low, high = data.rating_range
    counts, totals = data.partitions.total(_counts_and_totals, low)
    if not totals.any():
        return np.ones(len(counts), np.float32)
    overall = totals.sum() / counts.sum()
    means = (totals + _PRIOR_RATINGS * overall) / (counts + _PRIOR_RATINGS)
    middling = min((high - low) / 2, _HARSH_SHARE * overall)
    return np.clip(means / middling, _LOWEST, 1).astype(np.float32)


def _counts_and_totals(part: Dataset, low: float) -> Array:
    ratings = part.ratings
    return np.stack([column_counts(ratings), column_counts(ratings, ratings.data - low)])
