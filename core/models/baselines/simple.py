"""The HybridSVD paper's simplest yardsticks."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...data.dataset import Dataset
from ...data.features import Features
from ...linalg.matrices import Array, Sparse, csr, resized, row_counts, row_lengths
from ...ranking.scores import Scores
from ...storage import storable
from ..base import Model
from ..fitted import Fitted
from ..interface import PER_USER
from ..workspace import Workspace


@storable
@dataclass(frozen=True, eq=False)
class FittedSim(Fitted):
    """`factors` is F / sqrt(m), so off the diagonal the scores are p F F' / m."""

    IS_LATENT = False

    def fold_in(self, users: Array, history: Sparse) -> Sparse:
        return csr(history @ self.factors)


@storable
class Sim(Model):
    """Scores S p from feature similarity alone."""

    kind: str = "sim"
    cold_start: Literal["paper"] = "paper"
    """As in the paper, a new item's audience is R s."""

    @property
    def splits_by_rows(self) -> bool:
        return True

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedSim:
        features = data.items.features.matrix
        return FittedSim(self, data, features / np.float32(row_lengths(features).max(initial=1e-30)))


@storable
@dataclass(frozen=True, eq=False)
class FittedTable(Fitted):
    """For models with no fold-in: users keep the factors that training gave them."""

    users: Array = field(metadata=PER_USER)
    item_map: Array | None = None  # features x k

    @property
    def folds_in_items(self) -> bool:
        return False

    def fold_in(self, users: Array, history: Sparse) -> Array:
        return resized(self.users, len(self.data.users))[users] * (row_counts(history) > 0)[:, None]

    def paper_items(self, features: Features, items: Array) -> Array | None:
        return None if self.item_map is None else features.matrix[items] @ self.item_map


@storable
@dataclass(frozen=True, eq=False)
class FittedRandom(FittedTable):
    def paper_audiences(self, items: Array) -> Scores:
        return Scores.of(self.item_factors[items], resized(self.users, len(self.data.users)))


@storable
class Random(Model):
    """Lists by chance."""

    kind: str = "random"
    cold_start: Literal["paper"] = "paper"
    """Newcomers are placed by chance too."""

    @property
    def splits_by_rows(self) -> bool:
        return True

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedRandom:
        random = np.random.default_rng(self.seed)
        users, items = (random.standard_normal((count, 32), np.float32) for count in data.shape)
        return FittedRandom(self, data, items / row_lengths(items)[:, None], users / row_lengths(users)[:, None])
