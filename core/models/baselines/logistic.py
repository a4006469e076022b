"""Logistic factorization by stochastic gradient descent: `sgd`, and `fm`, which adds the item features.

The logit of a like is u . (v + sum of the item's feature vectors) plus their biases: a factorization machine without
the terms between two features of one item.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ...data.dataset import Dataset
from ...kernels.logistic import descend
from ...linalg.matrices import Array, contains, csr, entry_rows, product, row_lengths
from ...storage import storable
from ..base import MAX_RANK, Model
from ..fitted import Fitted
from ..workspace import Workspace
from .simple import FittedTable

# The features' vectors move once for each batch of likes, gently because many items share each.
_BATCHES = 4
_FEATURE_PACE = 0.1
_FEATURE_PENALTY = 1.0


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
        liked = data.liked
        likers = entry_rows(liked)
        random = np.random.default_rng(self.seed)
        rate = np.float32(self.learning_rate)
        penalty = np.float32(self.regularization)

        width = 1 + self.rank  # column 0 holds an item's bias, and 1 for a user
        users = random.standard_normal((len(data.users), width), np.float32) / (10 * width**0.5)
        items = random.standard_normal((len(data.items), width), np.float32) / (10 * width**0.5)
        users[:, 0] = 1
        # AdaGrad's sums of squared gradients, one for each row.
        user_sums = np.ones(len(users), np.float32)
        item_sums = np.ones(len(items), np.float32)

        features = data.items.features.matrix if self.USES_FEATURES else csr((len(items), 0))
        transposed = csr(features.T)
        item_map = np.zeros((features.shape[1], width), np.float32)
        map_sums = np.ones((len(item_map), 1), np.float32)
        described = len(items) if features.nnz else 0  # the kernel skips empty arrays
        from_features = np.zeros((described, width), np.float32)  # the part of `items` that is features @ item_map
        item_slopes = np.zeros((described, width), np.float32)

        for _ in range(self.iterations if liked.nnz else 0):
            for batch in np.array_split(random.permutation(liked.nnz), _BATCHES):
                negatives = self._negatives(data, likers[batch], random)
                descend(
                    likers[batch], liked.indices[batch], negatives, users, items, user_sums, item_sums,
                    from_features, item_slopes, rate, penalty,
                )  # fmt: skip
                if features.nnz:
                    slope = product(transposed, item_slopes) - _FEATURE_PENALTY * item_map
                    map_sums += row_lengths(slope)[:, None] ** 2
                    item_map += _FEATURE_PACE * rate * slope / np.sqrt(map_sums)
                    moved = np.ascontiguousarray(product(features, item_map))
                    items += moved - from_features
                    from_features = moved
                    item_slopes[:] = 0
        has_users = data.item_counts > 0
        return FittedTable(self, data, items * has_users[:, None], users, item_map if features.nnz else None)

    def _negatives(self, data: Dataset, users: Array, random: np.random.Generator) -> Array:
        """A row of random items for each of `users`, with -1 in place of any that the user likes."""
        drawn = random.choice(np.flatnonzero(data.item_counts), (len(users), self.negatives))
        is_liked = contains(data.liked, np.repeat(users, self.negatives), drawn.ravel())
        drawn[is_liked.reshape(drawn.shape)] = -1
        return drawn


@storable
class Fm(Sgd):
    """`sgd` with the item features."""

    USES_FEATURES: ClassVar[bool] = True

    kind: str = "fm"
