"""The HybridSVD paper's simplest yardsticks."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.features import Features
from ...linalg.matrices import Array, Sparse, csr, resized, row_counts, row_lengths
from ...ranking.scores import Scores
from ...storage import storable
from ..base import Model
from ..fitted import Fitted
from ..interface import PER_USER
from ..workspace import Workspace

_RANDOM_RANK = 32


@storable
@dataclass(frozen=True, eq=False)
class FittedSim(Fitted):
    """`factors` is F / sqrt(m), where m is the largest entry of F F'. So the scores are p F F' / m."""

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

    def learn(self, data: AnyDataset, workspace: Workspace, previous: Fitted | None) -> FittedSim:
        features = data.items.features.matrix
        longest = row_lengths(features).max(initial=1e-30)
        return FittedSim(self, data, features / np.float32(longest))


@storable
@dataclass(frozen=True, eq=False)
class FittedTable(Fitted):
    """For models with no fold-in: users keep the factors that training gave them."""

    HAS_TRUE_ZERO = False

    users: Array = field(metadata=PER_USER)
    item_map: Array | None = None  # features x k

    @property
    def folds_in_items(self) -> bool:
        return False

    def fold_in(self, users: Array, history: Sparse) -> Array:
        has_history = row_counts(history) > 0
        return resized(self.users, len(self.data.users))[users] * has_history[:, None]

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

    def learn(self, data: AnyDataset, workspace: Workspace, previous: Fitted | None) -> FittedRandom:
        random = np.random.default_rng(self.seed)
        users = random.standard_normal((len(data.users), _RANDOM_RANK), np.float32)
        items = random.standard_normal((len(data.items), _RANDOM_RANK), np.float32)
        return FittedRandom(self, data, items / row_lengths(items)[:, None], users / row_lengths(users)[:, None])
