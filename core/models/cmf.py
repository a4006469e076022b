"""Collective matrix factorization (Cortes, 2018):

    w_x (interaction term) + w_u |G - s(A_u C')|^2 + w_i |F - s(B_i D')|^2 + penalties

G is users x features and F items x features, each counted only where it is not missing. A_u and B_i are the shared
factors and the side-only ones. With s the identity, every step of ALS is a ridge regression.
"""

import numpy as np
from pydantic import Field

from ..data.any_dataset import AnyDataset
from ..data.features import Features
from ..linalg.matrices import Array, Sparse, aligned, csr, pattern, row_counts
from ..storage import storable
from . import cmf_sigmoid
from .als_problem import Problem, Role
from .alternating import MAX_FACTORS, Alternating
from .base import factor_memory
from .cmf_terms import CollectiveHalf, SideMatrix
from .sweeps import Half

_LBFGS_STEPS = 10  # for each of `iterations`


@storable
class CMF(Alternating):
    """Factors that explain the interactions and the features at once. With no features, plain matrix factorization."""

    kind: str = "cmf"
    rank: int = Field(default=64, ge=1, le=MAX_FACTORS)
    """The factors that the interactions and the features share."""
    main_rank: int = Field(default=0, ge=0, le=MAX_FACTORS)
    """More factors, for the interactions only."""
    side_rank: int = Field(default=0, ge=0, le=MAX_FACTORS)
    """More factors on each side, for its features only."""
    main_weight: float = Field(default=1.0, gt=0)
    """The weight of the interactions."""
    user_weight: float = Field(default=1.0, ge=0)
    """The weight of the user features."""
    item_weight: float = Field(default=1.0, ge=0)
    """The weight of the item features."""
    rated_weight: float = Field(default=0.0, ge=0)
    """The weight of also explaining who rated what."""
    normalize: bool = False
    """Divide each matrix's term by its number of entries, as the paper does. Penalties near 1e-5 then suit."""
    sigmoid: bool = False
    """Pass 0/1 feature columns through a sigmoid and fit by L-BFGS, as in the paper: 10 steps for each iteration."""

    @property
    def depth(self) -> int:
        return self.rank + self.main_rank

    @property
    def private_depth(self) -> int:
        return self.side_rank

    def memory(self, data: AnyDataset) -> float:
        return factor_memory(data, self.rank)

    @property
    def splits_by_rows(self) -> bool:
        return not (self.sigmoid or self.rated_weight)

    def unit(self, problem: Problem) -> float:
        return self._cells(problem, "main") / self.main_weight

    def with_features(self, half: Half, role: Role, features: Features, problem: Problem) -> CollectiveHalf:
        unit = self.unit(problem)
        penalty = self.map_penalty(role) * unit
        feature_weight = self.user_weight if role == "user" else self.item_weight
        sides = {}
        if feature_weight and role in problem.binary:
            # The users' side-only columns follow the biases, and the items' follow those.
            first_private = self.depth + problem.bias_columns + (self.side_rank if role == "item" else 0)
            lanes = np.r_[: self.rank, first_private : first_private + self.side_rank]
            half.free[lanes] = True
            weight = feature_weight * (unit / self._cells(problem, role))
            sides["features"] = SideMatrix(features, weight, penalty, lanes, problem.binary[role])
        interactions = half.entries.matrix
        if self.rated_weight and interactions.nnz:
            weight = self.rated_weight * unit / self._cells(problem, "all")
            all_binary = np.ones(interactions.shape[1], bool)
            sides["rated"] = SideMatrix(_who_rated(interactions), weight, penalty, np.arange(self.depth), all_binary)
        for name, side in sides.items():
            half.maps[name] = aligned(side.features.matrix.shape[1], len(half.free))
            half.maps[name][:, side.lanes] = 1
        return CollectiveHalf(half.entries, half.factors, half.free, half.penalty, half.scales, half.maps, sides)

    def _cells(self, problem: Problem, term: str) -> float:
        """What a term is divided by."""
        return problem.cells[term] if self.normalize else 1.0

    def train(self, users: Half, items: Half) -> int:
        if not self.sigmoid:
            return super().train(users, items)
        assert isinstance(users, CollectiveHalf) and isinstance(items, CollectiveHalf)
        users.sweep(items.factors, 3)  # away from zero, where the gradient vanishes
        return cmf_sigmoid.train(users, items, _LBFGS_STEPS * self.iterations, self.tolerance)

    def solve(self, half: Half, other: Array) -> None:
        if self.sigmoid:
            assert isinstance(half, CollectiveHalf)
            cmf_sigmoid.solve(half, other)
        else:
            super().solve(half, other)


def _who_rated(interactions: Sparse) -> Features:
    """The pattern as one feature of many columns, which is missing for a row with no entries."""
    missing = csr((row_counts(interactions) == 0)[:, None])
    return Features(pattern(interactions), ("rated",), np.zeros(interactions.shape[1], np.int32), missing)
