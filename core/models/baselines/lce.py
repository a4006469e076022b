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
from ...linalg.matrices import Array, Sparse, csr, entries_where, entry_rows, inner, product
from ...storage import storable
from ..base import MAX_RANK, Model
from ..fitted import Fitted
from ..similarity import Recipe, expanded
from ..workspace import Workspace
from .simple import FittedTable

_NEIGHBOURS = 10
_EPSILON = 1e-10  # keeps divisors above zero
_TINY = 1e-12  # smaller entries are set to zero, since subnormal numbers are slow


@dataclass(frozen=True, eq=False)
class _Term:
    """weight |matrix - W basis'|^2, where the rows of `matrix` are items."""

    weight: float
    matrix: Sparse
    transposed: Sparse
    basis: Array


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
        has_users = data.item_counts > 0
        features = entries_where(data.items.features.matrix, has_users[entry_rows(data.items.features.matrix)])
        graph = self._neighbour_graph(replace(data.items.features, matrix=features))
        strengths = abs(data.liked)
        random = np.random.default_rng(self.seed)
        items = random.random((len(data.items), self.rank), np.float32) * has_users[:, None]
        feature_basis = random.random((features.shape[1], self.rank), np.float32)
        users = random.random((len(data.users), self.rank), np.float32)
        terms = [
            _Term(self.alpha, features, csr(features.T), feature_basis),
            _Term(1 - self.alpha, csr(strengths.T), strengths, users),
        ]
        damping = graph.sum(axis=1)[:, None] + np.float32(self.regularization)  # L is these degrees less `graph`
        for _ in range(self.iterations):
            # Each update multiplies by the negative part of the gradient over its positive part.
            gram = inner(items, items)
            numerator = product(graph, items)
            denominator = damping * items
            for term in terms:
                self._update_basis(term, items, gram)
                numerator += term.weight * product(term.matrix, term.basis)
                denominator += term.weight * product(items, inner(term.basis, term.basis))
            items *= numerator / (denominator + _EPSILON)
            items[items < _TINY] = 0
        item_map = np.linalg.pinv(feature_basis.astype(np.float64), rcond=1e-6).T.astype(np.float32)
        return FittedLce(self, data, items, users, item_map)

    def _neighbour_graph(self, features: Features) -> Sparse:
        """items x items: beta between neighbours."""
        if not self.beta or not features.matrix.nnz:
            items = features.matrix.shape[0]
            return csr((items, items))
        nearest = expanded(features, Recipe("cosine", neighbours=_NEIGHBOURS))
        return csr(nearest > 0) * np.float32(self.beta)

    def _update_basis(self, term: _Term, items: Array, gram: Array) -> None:
        basis = term.basis
        numerator = term.weight * product(term.transposed, items)
        denominator = term.weight * product(basis, gram) + self.regularization * basis + _EPSILON
        basis *= numerator / denominator
        basis[basis < _TINY] = 0
