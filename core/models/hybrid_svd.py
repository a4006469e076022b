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

from ..data.dataset import Dataset, Side
from ..data.features import Features
from ..distributed.row_blocks import Operator, stacked
from ..linalg.lanczos import largest_eigenpairs
from ..linalg.matrices import Array, Sparse, column_counts, csr, product, resized, row_lengths, scale_columns
from ..ranking.scores import Scores
from ..storage import storable
from .base import MAX_RANK, Model
from .fitted import Fitted
from .similarity import Factorization, Measure, Recipe, Similarity
from .workspace import Workspace

_FACTOR_BYTES = 5  # fitted to the peak of a fit at rank 64 on 1 million users x 2,000 items, 3 million events
_BASIS_CELL_BYTES = 6  # a float32, and half as much again at a restart


@storable
@dataclass(frozen=True, eq=False)
class FittedSVD(Fitted):
    """`factors` is V_l."""

    right: Array  # V_r
    singular_values: Array
    column_scales: Array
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
        history = resized(self.data.liked, len(self.data.users), len(self.right))
        return Scores.of(self.item_factors[items], product(scale_columns(history, self.column_scales), self.right))

    def variant(self, settings: "PureSVD") -> Self:
        cut = ("factors", "right", "singular_values", "item_loadings", "user_loadings")
        truncated = {name: np.ascontiguousarray(getattr(self, name)[..., : settings.rank]) for name in cut}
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

    def typical_memory(self, data: Dataset) -> float:
        rank = min(self.rank, *data.shape)
        narrower_side = min(data.shape)
        basis = min(max(3 * rank, rank + 384), narrower_side)  # Lanczos vectors
        return _FACTOR_BYTES * rank * sum(data.shape) + _BASIS_CELL_BYTES * basis * narrower_side

    def fit_work(self, data: Dataset) -> float:
        users, items = data.shape
        basis = min(3 * self.rank + 300, users, items)  # Lanczos vectors, each of which costs the three terms below
        products = (data.like_count + 4 * data.items.features.matrix.nnz + 8 * (users + items)) * 9e-11
        orthogonalizing = min(users, items) * basis * 3e-11
        projected_problem = basis**2 * 1.5e-10
        return basis * (products + orthogonalizing + projected_problem)

    def covering(self, other: Self) -> Self:
        return self if self.rank >= other.rank else other

    @property
    def splits_by_rows(self) -> bool:
        return True

    def roots(self, data: Dataset, workspace: Workspace) -> tuple[Sparse | None, Sparse | None]:
        return None, None

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedSVD:
        lengths = np.sqrt(data.partitions.total(_column_squares))
        scales = (np.where(lengths > 0, lengths, 1) ** (self.scaling - 1)).astype(np.float32)
        matrix = Operator.of(data.partitions.map(lambda part, by: scale_columns(part.liked, by), scales))
        user_root, item_root = (_Root(root) for root in self.roots(data, workspace))
        if item_root.width(len(data.items)) <= user_root.width(len(data.users)):
            sigma, right, _, user_right, left = _decompose(
                matrix, data.shape[1], user_root, item_root, self.rank, self.seed
            )
        else:
            sigma, user_right, left, right, _ = _decompose(
                matrix.turned(), data.shape[0], item_root, user_root, self.rank, self.seed
            )
        noise = _cut_off(data, (row_lengths(left * sigma) <= 1e-4 * lengths * scales) & (lengths > 0))
        left[noise], right[noise & (row_lengths(right) < 1e-4)] = 0, 0
        item_loadings = product(csr(data.items.features.matrix.T), right)
        user_loadings = product(csr(data.users.features.matrix.T), user_right)
        return FittedSVD(self, data, left, right, sigma, scales, item_loadings, user_loadings)


def _column_squares(part: Dataset) -> Array:
    return column_counts(part.liked, np.square(part.liked.data, dtype=np.float64))


def _cut_off(data: Dataset, faint: Array) -> Array:
    """The items of disconnected groups that the factors miss altogether. Their rows hold only the solver's error."""
    if not faint.any():
        return faint
    # Each part's groups of items then count as users, who join them across the parts.
    items = np.arange(len(faint))
    found = data.partitions.each(lambda part: _item_groups(part.liked))
    group = _item_groups(stacked(csr((np.ones(len(items)), (labels, items))) for labels in found))
    return ~np.isin(group, group[~faint])


def _item_groups(interactions: Sparse) -> Array:
    """A label for each item, equal for those that a chain of users connects."""
    users, items = interactions.shape
    pointers = np.append(np.zeros(items, interactions.indptr.dtype), interactions.indptr)
    graph = sp.csr_array((interactions.data, interactions.indices, pointers), shape=(users + items,) * 2)
    return connected_components(graph, directed=False)[1][:items]


class _Root:
    """Products with N, N' and N N', where no matrix means the identity."""

    def __init__(self, matrix: Sparse | None) -> None:
        self._matrix, self._transposed = matrix, None if matrix is None else csr(matrix.T)

    @property
    def is_identity(self) -> bool:
        return self._matrix is None

    def width(self, rows: int) -> int:
        return rows if self._matrix is None else self._matrix.shape[1]

    def times(self, block: Array) -> Array:
        return block if self._matrix is None else product(self._matrix, block)

    def transposed_times(self, block: Array) -> Array:
        return block if self._transposed is None else product(self._transposed, block)

    def similarity_times(self, block: Array) -> Array:
        return self.times(self.transposed_times(block))


def _decompose(matrix: Operator, width: int, rows: _Root, columns: _Root, rank: int, seed: int) -> list[Array]:
    """Sigma, V_r, U_l, U_r and V_l of rows' @ matrix @ columns, from the Gram operator on the column side."""

    def gram(block: Array) -> Array:
        block = columns.times(block)
        if rows.is_identity:
            return columns.transposed_times(matrix.gram_times(block))
        return columns.transposed_times(matrix.turned().times(rows.similarity_times(matrix.times(block))))

    squares, vectors = largest_eigenpairs(gram, columns.width(width), rank, seed)
    if not len(squares):
        squares, vectors = np.ones(1), np.zeros((len(vectors), 1))
    sigma = np.sqrt(squares).astype(vectors.dtype)
    column_right = columns.times(vectors)
    row_left = matrix.times(column_right / sigma)
    row_right = rows.similarity_times(row_left)
    column_left = matrix.turned().times(row_right) / sigma
    return [np.ascontiguousarray(part, np.float32) for part in (sigma, column_right, row_left, row_right, column_left)]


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

    def _similarities(self, data: Dataset, workspace: Workspace) -> list[tuple[str, float, Similarity | None]]:
        sides: list[tuple[str, float, Side]] = [("beta", self.beta, data.users), ("alpha", self.alpha, data.items)]
        return [
            (name, weight, workspace.similarity(side, self.recipe) if weight else None) for name, weight, side in sides
        ]

    def similarities(self, data: Dataset, workspace: Workspace) -> list[tuple[Similarity, float]]:
        sides = self._similarities(self.view(data, workspace), workspace)
        return [(similarity, weight) for _, weight, similarity in sides if similarity]

    def why_unusable(self, data: Dataset, workspace: Workspace) -> str | None:
        for name, weight, similarity in self._similarities(self.view(data, workspace), workspace):
            if similarity and not similarity.allows(weight):
                return (
                    f"{name} = {weight:g} makes this similarity indefinite; the largest safe {name} is just under "
                    f"{similarity.safe_alpha:.3f}. Lower it, prune less, or leave `normalize` on for a supplied table."
                )
        return super().why_unusable(data, workspace)

    def roots(self, data: Dataset, workspace: Workspace) -> tuple[Sparse | None, Sparse | None]:
        users, items = (found and found.root(weight) for _, weight, found in self._similarities(data, workspace))
        return users, items

    def without_features(self, data: Dataset) -> Self:
        return super().without_features(data).but(alpha=0.0, beta=0.0)
