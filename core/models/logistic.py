"""Logistic factorization by stochastic gradient descent: `sgd`, and `fm`, which adds the item features.

The logit of a like is u . (v + sum of the item's feature vectors) plus their biases: a factorization machine without
the terms between two features of one item.
"""

from typing import ClassVar, Literal

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from ..data.dataset import Dataset
from ..kernels.logistic import epoch
from ..linalg.matrices import contains, csr, entry_rows, parts, sparse_hstack
from ..storage import storable
from ..workspace import Workspace
from .base import MAX_RANK, Model
from .baselines import FittedTable
from .fitted import Fitted


@storable
class Sgd(Model):
    """Logistic matrix factorization with sampled negatives and AdaGrad."""

    USES_FEATURES: ClassVar[bool] = False

    kind: str = "sgd"
    cold_start: Literal["paper"] = "paper"
    """In `fm`, a new item is the sum of its features' vectors."""
    rank: int = Field(default=64, ge=1, le=MAX_RANK)
    """The number of factors."""
    regularization: float = Field(default=0.02, ge=0)
    """The penalty in each update."""
    learning_rate: float = Field(default=0.05, gt=0)
    """AdaGrad's step size."""
    negatives: int = Field(default=4, ge=1, le=100)
    """Unseen items sampled for each like; the highest scoring is its negative."""
    iterations: int = Field(default=25, ge=1)
    """Passes over the likes."""

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedTable:
        liked, known, random = data.liked, data.item_counts > 0, np.random.default_rng(self.seed)
        features = data.items.features.matrix if self.USES_FEATURES else csr((len(known), 0))
        scale = np.float32(1 / max(np.sqrt(features.sum() / len(known)), 1))
        design = sparse_hstack([sp.eye_array(len(known)), features * scale])
        users, pieces = (
            0.01 * random.standard_normal((n, 1 + self.rank), np.float32) for n in (data.shape[0], design.shape[1])
        )
        users[:, 0], pieces[len(known) :] = 1, 0
        sums, rows = [np.full_like(factors, 1e-2) for factors in (users, pieces)], entry_rows(liked)
        for _ in range(self.iterations if liked.nnz else 0):
            order = random.permutation(liked.nnz)
            drawn = random.choice(np.flatnonzero(known), (liked.nnz, self.negatives))
            drawn[contains(liked, np.repeat(rows, self.negatives), drawn.ravel()).reshape(drawn.shape)] = -1
            events = rows[order], liked.indices[order], drawn[order]
            epoch(*events, *parts(design), users, pieces, *sums, self.learning_rate, self.regularization)
        mapping = pieces[len(known) :] * scale if self.USES_FEATURES else None
        return FittedTable(self, data, (design @ pieces) * known[:, None], users, mapping)


@storable
class Fm(Sgd):
    """`sgd` with the item features."""

    USES_FEATURES: ClassVar[bool] = True

    kind: str = "fm"
