"""Metrics as one value for each test case, and intervals around their means."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ..linalg.matrices import Array, Sparse, contains, entry_rows, row_counts

RANKING_METRICS = ("mrr", "hit_rate", "ndcg", "precision", "recall", "map")
RATING_K = 5


def hits(lists: Array, truth: Sparse) -> Array:
    """Which places of each list hold an entry of its row of `truth`."""
    is_hit = np.zeros(lists.shape, bool)
    rows, places = np.nonzero(lists >= 0)
    is_hit[rows, places] = contains(truth, rows, lists[rows, places])
    return is_hit


def ranking_metric(metric: str, hit: Array, relevant: Array, one_truth: bool = False) -> Array:
    """`hit` is cases x k; `relevant` counts each case's true entries, at least 1.

    With `one_truth`, it is the mean over taking each true entry as the only one.
    """
    k = hit.shape[1]
    places = np.arange(1, k + 1)
    discounts = 1 / np.log2(1 + places)
    if one_truth:
        # What each metric is when the only true entry stands at each place. Hit rate and recall are then 1.
        gains = {"mrr": 1 / places, "map": 1 / places, "ndcg": discounts, "precision": np.full(k, 1 / k)}
        return hit @ gains.get(metric, np.ones(k)) / relevant

    hit_count = hit.sum(axis=1)
    most_hits = np.minimum(relevant, k)
    match metric:
        case "mrr":
            return (hit / places).max(axis=1, initial=0)
        case "hit_rate":
            return (hit_count > 0).astype(float)
        case "ndcg":
            ideal = np.cumsum(discounts)[most_hits - 1]
            return hit @ discounts / ideal
        case "precision":
            return hit_count / k
        case "recall":
            return hit_count / relevant
        case "map":
            precision_at_hits = hit * hit.cumsum(axis=1) / places
            return precision_at_hits.sum(axis=1) / most_hits
    raise ValueError(f"'{metric}' is not one of {RANKING_METRICS}.")


def novelty(lists: Array, counts: Array, population: int) -> Array:
    """The mean surprise of each list's entries in bits: -log2 of the share of the population that had them."""
    bits = -np.log2((counts + 1) / (population + 1))
    is_filled = lists >= 0
    return np.where(is_filled, bits[lists], 0).sum(axis=1) / np.maximum(is_filled.sum(axis=1), 1)


def coverage(lists: Array, candidates: int) -> float:
    """The share of the candidates that are in some list."""
    return len(np.unique(lists[lists >= 0])) / max(candidates, 1)


def rating_ndcg(truth: Sparse, predicted: Array, k: int = RATING_K) -> Array:
    """For each row, with gain 2^rating - 1 among its own ratings. Tied predictions share their gains."""
    rows = entry_rows(truth)
    gains = np.exp2(truth.data.astype(np.float64)) - 1
    place = np.arange(truth.nnz) - np.repeat(truth.indptr[:-1], row_counts(truth))  # within its row, from 0
    discounts = (place < k) / np.log2(2 + place)

    def dcg(scores: Array) -> Array:
        order = np.lexsort((-scores, rows))
        starts_tie = (place == 0) | (np.diff(scores[order], prepend=0) != 0)
        tie = np.cumsum(starts_tie) - 1
        mean_gain_of_tie = np.bincount(tie, gains[order]) / np.bincount(tie)
        return np.bincount(rows, mean_gain_of_tie[tie] * discounts, truth.shape[0])

    ideal = dcg(gains)
    return np.divide(dcg(predicted), ideal, where=ideal > 0, out=np.zeros_like(ideal))


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float = np.nan  # the standard error
    units: int = 0  # independent users or items behind it

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval; NaN with fewer than two units."""
        margin = float(stdtrit(self.units - 1, 0.975)) * self.error if self.units > 1 else np.nan
        return self.value - margin, self.value + margin


def estimate(values: Array, units: Array, per: Array | None = None) -> Estimate:
    """sum(values) / sum(per), by default the mean. Cases of one unit, such as a user at several cuts, count as one."""
    _, unit = np.unique(units, return_inverse=True)
    sums = np.bincount(unit, values)
    sizes = np.bincount(unit, per)
    if not sizes.sum():
        return Estimate(np.nan)
    count = len(sums)
    ratio = sums.sum() / sizes.sum()
    # The linearised variance of a ratio of two totals, over independent units.
    residuals = sums - ratio * sizes
    variance_of_total = np.sum(residuals**2) * count / max(count - 1, 1)
    return Estimate(float(ratio), float(np.sqrt(variance_of_total) / sizes.sum()), count)
