"""HybridSVD (Frolov and Oseledets, 2019) and PureSVD.

With item similarity S = N_S N_S' and user similarity K = N_K N_K', take the truncated SVD

    N_K' R N_S = U^ Sigma V^'

through an operator. Then V_r = N_S V^ and U_r = N_K U^; V_l = R' U_r / Sigma and U_l = R V_r / Sigma, which need no
inverse of a root. Any history p scores V_l V_r' p. R is users x items; V_l and V_r are items x rank.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp
from pydantic import Field, model_validator
from scipy.sparse.csgraph import connected_components

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.features import Features
from ..data.side import Side
from ..distributed.row_blocks import Operator, stacked
from ..linalg.matrices import Array, Sparse, column_counts, csr, product, resized, row_lengths, scale_columns
from ..ranking.scores import Scores
from ..storage import storable
from .base import MAX_RANK, Model
from .fitted import Fitted
from .similarity import Factorization, Measure, Recipe, Similarity
from .weighted_svd import Root, decompose
from .workspace import Workspace

_FAINT = 1e-4  # the share of an item's column below which the factors have captured none of it
_FACTOR_BYTES = 5  # fitted to the peak of a fit at rank 64 on 1 million users x 2,000 items, 3 million events
_BASIS_CELL_BYTES = 6  # a float32, and half as much again at a restart


@storable
@dataclass(frozen=True, eq=False)
class FittedSVD(Fitted):
    """`factors` is V_l."""

    right: Array  # V_r
    singular_values: Array
    column_scales: Array  # what `scaling` multiplied each item's column by
    item_loadings: Array  # W' = F' V_r, features x rank
    user_loadings: Array  # G' U_r

    def fold_in(self, users: Array, history: Sparse) -> Array:
        return product(history, self.right)

    def event_factors(self) -> Array:
        return self.right

    def paper_items(self, features: Features, items: Array) -> Array:
        return _least_squares(self.item_loadings, features.matrix[items])

    def paper_users(self, features: Features, users: Array) -> Array:
        return _least_squares(self.user_loadings, features.matrix[users]) * self.singular_values

    def paper_audiences(self, items: Array) -> Scores:
        """U Sigma v = R V_r v, with R as trained."""
        history = resized(self.local_data.liked, len(self.data.users), len(self.right))
        return Scores.of(self.item_factors[items], product(scale_columns(history, self.column_scales), self.right))

    def variant(self, settings: PureSVD) -> Self:
        """A lower rank is a truncation."""
        by_factor = ("factors", "right", "singular_values", "item_loadings", "user_loadings")
        truncated = {name: np.ascontiguousarray(getattr(self, name)[..., : settings.rank]) for name in by_factor}
        return replace(self, settings=settings, **truncated)


def _least_squares(loadings: Array, features: Sparse) -> Array:
    """For each row f, the shortest v that brings loadings @ v nearest to f."""
    return product(features, np.linalg.pinv(loadings.astype(np.float64), rcond=1e-4).T.astype(np.float32))


@storable
class PureSVD(Model):
    """The truncated SVD of the interactions. Features serve only newcomers."""

    AFTER_FIT: ClassVar[frozenset[str]] = Model.AFTER_FIT | {"rank"}

    kind: str = "pure_svd"
    rank: int = Field(default=64, ge=1, le=MAX_RANK)
    """The number of factors; capped at the rank of the data."""
    scaling: float = Field(default=1.0, ge=-1, le=2)
    """In training, each item's column is multiplied by its length^(scaling - 1). Lower values favour rare items."""

    @property
    def depth(self) -> int:
        return self.rank

    def typical_memory(self, data: AnyDataset) -> float:
        rank = min(self.rank, *data.shape)
        narrower_side = min(data.shape)
        basis = min(max(3 * rank, rank + 384), narrower_side)  # Lanczos vectors
        return _FACTOR_BYTES * rank * sum(data.shape) + _BASIS_CELL_BYTES * basis * narrower_side

    def covering(self, other: Self) -> Self:
        return self if self.rank >= other.rank else other

    @property
    def splits_by_rows(self) -> bool:
        return True

    def roots(self, data: AnyDataset, workspace: Workspace) -> tuple[Sparse | None, Sparse | None]:
        """N_K and N_S. None stands for the identity."""
        return None, None

    def learn(self, data: AnyDataset, workspace: Workspace, previous: Fitted | None) -> FittedSVD:
        lengths = np.sqrt(data.partitions.total(_column_squares))
        scales = (np.where(lengths > 0, lengths, 1) ** (self.scaling - 1)).astype(np.float32)
        matrix = Operator.of(data.partitions.map(_scaled_likes, scales))
        user_root, item_root = self.roots(data, workspace)
        sigma, users, items = decompose(
            matrix, Root(user_root, len(data.users)), Root(item_root, len(data.items)), self.rank, self.seed
        )
        is_faint = (row_lengths(items.left * sigma) <= _FAINT * lengths * scales) & (lengths > 0)
        is_noise = _cut_off(data, is_faint)
        items.left[is_noise] = 0
        items.right[is_noise & (row_lengths(items.right) < _FAINT)] = 0
        item_loadings = product(csr(data.items.features.matrix.T), items.right)
        user_loadings = product(csr(data.users.features.matrix.T), users.right)
        return FittedSVD(self, data, items.left, items.right, sigma, scales, item_loadings, user_loadings)


def _column_squares(part: Dataset) -> Array:
    return column_counts(part.liked, np.square(part.liked.data, dtype=np.float64))


def _scaled_likes(part: Dataset, scales: Array) -> Sparse:
    return scale_columns(part.liked, scales)


def _cut_off(data: AnyDataset, is_faint: Array) -> Array:
    """The items of disconnected groups that the factors miss altogether. Their rows hold only the solver's error."""
    if not is_faint.any():
        return is_faint
    # Each partition's groups of items then count as users, who join them across the partitions.
    items = np.arange(len(is_faint))
    labels_by_partition = data.partitions.each(lambda part: _item_groups(part.liked))
    memberships = stacked(csr((np.ones(len(items)), (labels, items))) for labels in labels_by_partition)
    groups = _item_groups(memberships)
    return ~np.isin(groups, groups[~is_faint])


def _item_groups(interactions: Sparse) -> Array:
    """A label for each item, equal for those that a chain of users connects."""
    users, items = interactions.shape
    # The graph's nodes are the items and then the users, and only the users' rows have edges.
    indptr = np.append(np.zeros(items, interactions.indptr.dtype), interactions.indptr)
    graph = sp.csr_array((interactions.data, interactions.indices, indptr), shape=(users + items, users + items))
    _, labels = connected_components(graph, directed=False)
    return labels[:items]


@storable
class HybridSVD(PureSVD):
    """An SVD in which similar items, and similar users, count as partly the same."""

    kind: str = "hybrid_svd"
    alpha: float = Field(default=0.5, ge=0, lt=1)
    """The weight of item similarity."""
    beta: float = Field(default=0.0, ge=0, lt=1)
    """The weight of user similarity."""
    similarity: Measure = "common_neighbours"
    """How features are compared: `common_neighbours` (the paper's), `cosine` or `jaccard`."""
    neighbours: int | None = Field(default=None, ge=1, le=10_000)
    """Keep only each row's nearest neighbours."""
    threshold: float | None = Field(default=None, gt=0, le=1)
    """Keep only similarities of at least this."""
    factorization: Factorization = "auto"
    """The root: `cholesky`, `features` (no items x items matrix), or `auto` for the cheaper. All give one model."""

    @model_validator(mode="after")
    def _root_exists(self) -> Self:
        if self.factorization == "features" and not self.recipe.is_low_rank:
            raise ValueError("factorization = 'features' cannot do jaccard, `neighbours` or `threshold`; use 'auto'")
        return self

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.similarity, self.neighbours, self.threshold, self.factorization)

    def _by_weight_name(self, data: AnyDataset, workspace: Workspace) -> dict[str, tuple[Similarity, float]]:
        view = self.view(data, workspace)
        sides = (("beta", view.users, self.beta), ("alpha", view.items, self.alpha))
        return {name: (workspace.similarity(side, self.recipe), weight) for name, side, weight in sides if weight}

    def similarities(self, data: AnyDataset, workspace: Workspace) -> list[tuple[Similarity, float]]:
        return list(self._by_weight_name(data, workspace).values())

    def why_unusable(self, data: AnyDataset, workspace: Workspace) -> str | None:
        for name, (similarity, weight) in self._by_weight_name(data, workspace).items():
            if not similarity.allows(weight):
                return (
                    f"{name} = {weight:g} makes this similarity indefinite; the largest safe {name} is just under "
                    f"{similarity.safe_alpha:.3f}. Lower it, prune less, or leave `normalize` on for a supplied table."
                )
        return super().why_unusable(data, workspace)

    def roots(self, data: AnyDataset, workspace: Workspace) -> tuple[Sparse | None, Sparse | None]:
        def root(side: Side, weight: float) -> Sparse | None:
            return workspace.similarity(side, self.recipe).root(weight) if weight else None

        return root(data.users, self.beta), root(data.items, self.alpha)

    def without_features(self, data: AnyDataset) -> Self:
        return super().without_features(data).but(alpha=0.0, beta=0.0)
