"""Metrics as one value for each test case, and intervals around their means."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ..linalg.matrices import Array, Sparse, contains, entry_rows, row_counts

RANKING_METRICS = ("mrr", "hit_rate", "ndcg", "precision", "recall", "map")
RATING_K = 5


def hits(lists: Array, truth: Sparse) -> Array:
    found = np.zeros(lists.shape, bool)
    rows, places = np.nonzero(lists >= 0)
    found[rows, places] = contains(truth, rows, lists[rows, places])
    return found


def ranking_metric(metric: str, hit: Array, relevant: Array, one_truth: bool = False) -> Array:
    """`hit` is cases x k; `relevant` counts each case's true entries, at least 1."""
    k = hit.shape[1]
    places = np.arange(1, k + 1)
    discounts, count = 1 / np.log2(1 + places), hit.sum(axis=1)
    if one_truth:
        gains = {"mrr": 1 / places, "map": 1 / places, "ndcg": discounts, "precision": np.full(k, 1 / k)}
        return hit @ gains.get(metric, np.ones(k)) / relevant
    match metric:
        case "mrr":
            return (hit / places).max(axis=1, initial=0)
        case "hit_rate":
            return (count > 0).astype(float)
        case "ndcg":
            return hit @ discounts / np.cumsum(discounts)[np.minimum(relevant, k) - 1]
        case "precision":
            return count / k
        case "recall":
            return count / relevant
        case _:
            return (hit * hit.cumsum(axis=1) / places).sum(axis=1) / np.minimum(relevant, k)


def novelty(lists: Array, counts: Array, population: int) -> Array:
    """The mean surprise of each list's entries in bits: -log2 of the share of the population that had them."""
    bits = -np.log2((counts + 1) / (population + 1))
    return np.where(lists >= 0, bits[lists], 0).sum(axis=1) / np.maximum((lists >= 0).sum(axis=1), 1)


def coverage(lists: Array, candidates: int) -> float:
    return len(np.unique(lists[lists >= 0])) / max(candidates, 1)


def rating_ndcg(truth: Sparse, predicted: Array, k: int = RATING_K) -> Array:
    """For each row, with gain 2^rating - 1 among its own ratings. Tied predictions share their gains."""
    rows, gains = entry_rows(truth), np.exp2(truth.data.astype(np.float64)) - 1
    place = np.arange(truth.nnz) - np.repeat(truth.indptr[:-1], row_counts(truth))
    discounts = (place < k) / np.log2(2 + place)

    def total(scores: Array) -> Array:
        order = np.lexsort((-scores, rows))
        tie = np.cumsum((place == 0) | (np.diff(scores[order], prepend=0) != 0)) - 1
        return np.bincount(rows, (np.bincount(tie, gains[order]) / np.bincount(tie))[tie] * discounts, truth.shape[0])

    ideal = total(gains)
    return np.divide(total(predicted), ideal, where=ideal > 0, out=np.zeros_like(ideal))


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float = np.nan  # the standard error
    units: int = 0

    @property
    def interval(self) -> tuple[float, float]:
        """95%; NaN with fewer than two units."""
        reach = float(stdtrit(self.units - 1, 0.975)) * self.error if self.units > 1 else np.nan
        return self.value - reach, self.value + reach


def estimate(values: Array, units: Array, per: Array | None = None) -> Estimate:
    """sum(values) / sum(per), by default the mean. Cases of one unit, such as a user at several cuts, count as one."""
    _, unit = np.unique(units, return_inverse=True)
    sums, sizes = np.bincount(unit, values), np.bincount(unit, per)
    if not sizes.sum():
        return Estimate(np.nan)
    value, count = sums.sum() / sizes.sum(), len(sums)
    spread = np.sum((sums - value * sizes) ** 2) * count / max(count - 1, 1)
    return Estimate(float(value), float(np.sqrt(spread) / sizes.sum()), count)
