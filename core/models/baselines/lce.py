"""Local collective embeddings (Saveski and Mantrach, 2014): non-negative W, H_f and H_u that minimise

    alpha |F - W H_f|^2 + (1 - alpha) |R' - W H_u|^2 + beta tr(W' L W) + regularization (|W|^2 + |H_f|^2 + |H_u|^2)

by multiplicative updates. W is items x rank, and L the Laplacian of the items' nearest neighbours by features.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from ...data.dataset import Dataset
from ...data.features import Features
from ...linalg.matrices import Array, csr, entries_where, entry_rows, inner, product
from ...storage import storable
from ..base import MAX_RANK, Model
from ..fitted import Fitted
from ..similarity import Recipe, expanded
from ..workspace import Workspace
from .simple import FittedTable


@storable
@dataclass(frozen=True, eq=False)
class FittedLce(FittedTable):
    def paper_items(self, features: Features, items: Array) -> Array | None:
        mapped = super().paper_items(features, items)
        return None if mapped is None else mapped.clip(0)


@storable
class Lce(Model):
    """Non-negative factors shared by the interactions and the item features."""

    kind: str = "lce"
    cold_start: Literal["paper"] = "paper"
    """A new item's factors are the least squares fit to its features, clipped at 0."""
    rank: int = Field(default=50, ge=1, le=MAX_RANK)
    """The number of factors."""
    alpha: float = Field(default=0.1, ge=0, lt=1)
    """The weight of the features; the interactions weigh 1 - alpha."""
    beta: float = Field(default=0.1, ge=0)
    """How strongly neighbours are pulled together."""
    regularization: float = Field(default=10.0, gt=0)
    """The penalty on all three matrices."""
    iterations: int = Field(default=75, ge=1)
    """The number of updates."""

    @property
    def depth(self) -> int:
        return self.rank

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedLce:
        known = data.item_counts > 0
        features = entries_where(data.items.features.matrix, known[entry_rows(data.items.features.matrix)])
        graph = csr((len(known), len(known)))
        if self.beta and features.nnz:
            nearest = expanded(replace(data.items.features, matrix=features), Recipe("cosine", neighbours=10))
            graph = csr(nearest > 0) * np.float32(self.beta)
        views = [(self.alpha, features, csr(features.T)), (1 - self.alpha, csr(abs(data.liked).T), abs(data.liked))]
        random = np.random.default_rng(self.seed)
        items = random.random((len(known), self.rank), np.float32) * known[:, None]
        bases = [random.random((across.shape[0], self.rank), np.float32) for _, _, across in views]
        damping = graph.sum(axis=1)[:, None] + np.float32(self.regularization)
        for _ in range(self.iterations):
            gram, up, down = inner(items, items), product(graph, items), damping * items
            for (weight, matrix, across), basis in zip(views, bases, strict=True):
                basis *= (
                    weight
                    * product(across, items)
                    / (weight * product(basis, gram) + self.regularization * basis + 1e-10)
                )
                basis[basis < 1e-12] = 0  # subnormal numbers are slow
                up += weight * product(matrix, basis)
                down += weight * product(items, inner(basis, basis))
            items *= up / (down + 1e-10)
            items[items < 1e-12] = 0
        mapping = np.linalg.pinv(bases[0].astype(np.float64), rcond=1e-6).T.astype(np.float32)
        return FittedLce(self, data, items, bases[1], mapping)
