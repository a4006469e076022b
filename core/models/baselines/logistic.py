"""Logistic factorization by stochastic gradient descent: `sgd`, and `fm`, which adds the item features.

The logit of a like is u . (v + sum of the item's feature vectors) plus their biases: a factorization machine without
the terms between two features of one item.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ...data.dataset import Dataset
from ...kernels.logistic import descend
from ...linalg.matrices import contains, csr, entry_rows, product, row_lengths
from ...storage import storable
from ..base import MAX_RANK, Model
from ..fitted import Fitted
from ..workspace import Workspace
from .simple import FittedTable

# The features' vectors move once for each batch of likes, gently because many items share each.
_BATCHES, _FEATURE_PACE, _FEATURE_PENALTY = 4, 0.1, 1.0


@storable
class Sgd(Model):
    """Logistic matrix factorization with sampled negatives and AdaGrad."""

    USES_FEATURES: ClassVar[bool] = False

    kind: str = "sgd"
    cold_start: Literal["paper"] = "paper"
    """In `fm`, a new item is the sum of its features' vectors."""
    rank: int = Field(default=64, ge=1, le=MAX_RANK)
    """The number of factors."""
    regularization: float = Field(default=0.015, ge=0)
    """The penalty in each update."""
    learning_rate: float = Field(default=0.5, gt=0)
    """AdaGrad's step size."""
    negatives: int = Field(default=4, ge=1, le=100)
    """Unseen items sampled for each like; the highest scoring is its negative."""
    iterations: int = Field(default=25, ge=1)
    """Passes over the likes."""

    @property
    def depth(self) -> int:
        return self.rank

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedTable:
        liked, known, random = data.liked, data.item_counts > 0, np.random.default_rng(self.seed)
        width, rate, penalty = 1 + self.rank, np.float32(self.learning_rate), np.float32(self.regularization)
        users, items = (random.standard_normal((count, width), np.float32) / (10 * width**0.5) for count in data.shape)
        users[:, 0], likers = 1, entry_rows(liked)
        sums = [np.ones(count, np.float32) for count in data.shape]
        features = data.items.features.matrix if self.USES_FEATURES else csr((len(known), 0))
        across, mapping = csr(features.T), np.zeros((features.shape[1], width), np.float32)
        from_features, slopes = (np.zeros((len(known) * bool(features.nnz), width), np.float32) for _ in range(2))
        map_sums = np.ones((len(mapping), 1), np.float32)
        for _ in range(self.iterations if liked.nnz else 0):
            for batch in np.array_split(random.permutation(liked.nnz), _BATCHES):
                drawn = random.choice(np.flatnonzero(known), (len(batch), self.negatives))
                drawn[
                    contains(liked, np.repeat(likers[batch], self.negatives), drawn.ravel()).reshape(drawn.shape)
                ] = -1
                descend(
                    likers[batch],
                    liked.indices[batch],
                    drawn,
                    users,
                    items,
                    *sums,
                    from_features,
                    slopes,
                    rate,
                    penalty,
                )
                if features.nnz:
                    slope = product(across, slopes) - _FEATURE_PENALTY * mapping
                    map_sums += row_lengths(slope)[:, None] ** 2
                    mapping += _FEATURE_PACE * rate * slope / np.sqrt(map_sums)
                    moved = np.ascontiguousarray(product(features, mapping))
                    items += moved - from_features
                    from_features, slopes[:] = moved, 0
        return FittedTable(self, data, items * known[:, None], users, mapping if features.nnz else None)


@storable
class Fm(Sgd):
    """`sgd` with the item features."""

    USES_FEATURES: ClassVar[bool] = True

    kind: str = "fm"
