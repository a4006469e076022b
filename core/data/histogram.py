"""Distinct values with their counts. They give exact quantiles of values that are never all in one place."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..linalg.matrices import Array
from ..storage import storable


@storable
@dataclass(frozen=True)
class Histogram:
    values: Array  # rising
    counts: Array

    @classmethod
    def of(cls, values: Array) -> Histogram:
        return cls(*np.unique(values, return_counts=True))

    @classmethod
    def joined(cls, histograms: Iterable[Histogram]) -> Histogram:
        histograms = list(histograms)
        values = np.concatenate([histogram.values for histogram in histograms])
        counts = np.concatenate([histogram.counts for histogram in histograms])
        distinct, places = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(places, counts, len(distinct)).astype(np.int64))

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def rank(self, share: float) -> int:
        """Of the value at or just below this quantile, from 0."""
        return int(share * (self.size - 1))

    def at(self, rank: int) -> Any:
        """The value that would stand at this place if all were sorted."""
        return self.values[np.searchsorted(np.cumsum(self.counts), rank, "right")]

    def below(self, value: Any) -> int:
        """How many are smaller."""
        return int(self.counts[self.values < value].sum())
