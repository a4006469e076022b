"""What the training data fixes for a model that is fitted by alternating least squares."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..linalg.matrices import Array, column_counts
from ..storage import storable

Role = Literal["user", "item"]


@storable
@dataclass(frozen=True)
class Problem:
    ratings: bool  # else implicit feedback
    mean: float  # of the ratings
    scale: tuple[float, float]  # the lowest and highest rating
    cells: dict[str, float]  # in each term: "main" (the interactions), "user", "item" (features), "all" (who rated)
    binary: dict[str, Array]  # for each side with features, which columns hold only 0 and 1

    @classmethod
    def of(cls, data: AnyDataset, ratings: bool) -> Problem:
        if ratings:
            observed, total = data.partitions.total(_rating_count_and_sum)
            mean = float(total / max(observed, 1))
            low, high = data.rating_range
        else:
            observed = np.count_nonzero(data.user_counts) * np.count_nonzero(data.item_counts)
            mean = low = high = 0.0
        counts = {
            "main": observed,
            "user": data.users.features.observed,
            "item": data.items.features.observed,
            "all": len(data.users) * len(data.items),
        }
        cells = {name: float(max(count, 1)) for name, count in counts.items()}
        features = {"user": data.users.features.matrix, "item": data.items.features.matrix}
        binary = {role: column_counts(matrix, matrix.data != 1) == 0 for role, matrix in features.items() if matrix.nnz}
        return cls(ratings, mean, (float(low), float(high)), cells, binary)

    @property
    def bias_columns(self) -> int:
        """With ratings, each side's factors have a column for its own bias and a column of ones for the other's."""
        return 2 if self.ratings else 0


def _rating_count_and_sum(part: Dataset) -> Array:
    return np.array([part.ratings.nnz, part.ratings.data.sum(dtype=np.float64)])
