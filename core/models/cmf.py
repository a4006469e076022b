"""Collective matrix factorization (Cortes, 2018):

    w_x (interaction term) + w_u |G - s(A_u C')|^2 + w_i |F - s(B_i D')|^2 + penalties

G is users x features and F items x features, each counted only where it is not missing. A_u and B_i are the shared
factors and the side-only ones. With s the identity, every step of ALS is a ridge regression.
"""

from dataclasses import dataclass, field

import numpy as np
import scipy.linalg
from pydantic import Field

from ..data.dataset import Dataset
from ..data.features import Features
from ..linalg.matrices import Array, aligned, column_counts, csr, inner, pattern, product, row_counts, sparse_hstack
from ..storage import storable
from . import cmf_sigmoid
from .alternating import MAX_FACTORS, Alternating, Problem, Role
from .base import factor_memory
from .sweeps import Half, Pull


class SideMatrix:
    """One matrix that a side's factors must also explain: weight |observed(matrix - factors[:, lanes] map')|^2."""

    def __init__(self, features: Features, weight: float, penalty: float, lanes: Array, binary: Array) -> None:
        self.features, self.weight, self.penalty, self.lanes = features, weight, penalty, lanes
        self.binary = binary
        self.patchy = np.flatnonzero(column_counts(features.missing)).tolist()

    def columns_of(self, feature: int) -> Array:
        return np.flatnonzero(self.features.owner == feature)

    def best_map(self, factors: Array) -> Array:
        out, block = aligned(self.features.matrix.shape[1], factors.shape[1]), np.ix_(self.lanes, self.lanes)
        moments, gram = product(self.features.across, factors)[:, self.lanes], inner(factors, factors)[block]
        ridge = self.penalty / self.weight * np.eye(len(self.lanes))

        def fit(columns: Array, gram: Array) -> None:
            inverse = scipy.linalg.inv(gram + ridge, check_finite=False).astype(np.float32)
            out[np.ix_(columns, self.lanes)] = product(moments[columns], inverse)

        fit(np.flatnonzero(~np.isin(self.features.owner, self.patchy)), gram)
        gaps = csr(self.features.missing.T)
        for feature in self.patchy:
            absent = factors[gaps.indices[gaps.indptr[feature] : gaps.indptr[feature + 1]]]
            fit(self.columns_of(feature), gram - inner(absent, absent)[block])
        return out


@dataclass(eq=False)
class CollectiveHalf(Half):
    sides: dict[str, SideMatrix] = field(default_factory=dict)

    def pull(self) -> Pull:
        if not self.sides:
            return Pull()
        right_sides, grams, missing_grams = [], [], []
        for name, side in self.sides.items():
            mapping, weight = self.maps[name], np.float32(side.weight)
            right_sides.append(product(side.features.matrix, weight * mapping))
            grams.append(weight * inner(mapping, mapping))
            missing_grams += [weight * inner(part, part) for part in (mapping[side.columns_of(f)] for f in side.patchy)]
        missing = sparse_hstack([side.features.missing[:, side.patchy] for side in self.sides.values()])
        return Pull(sum(right_sides[1:], right_sides[0]), sum(grams[1:], grams[0]), missing, missing_grams)

    def update_maps(self, other: Array) -> float:
        self.maps.update({name: side.best_map(self.factors) for name, side in self.sides.items()})
        return 0.0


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

    def memory(self, data: Dataset) -> float:
        return factor_memory(data, self.rank)

    @property
    def splits_by_rows(self) -> bool:
        return not (self.sigmoid or self.rated_weight)

    def unit(self, problem: Problem) -> float:
        return (problem.cells["main"] if self.normalize else 1) / self.main_weight

    def with_features(self, half: Half, role: Role, features: Features, problem: Problem) -> CollectiveHalf:
        out, unit = CollectiveHalf(**vars(half)), self.unit(problem)
        weight, penalty = self.user_weight if role == "user" else self.item_weight, self.map_penalty(role) * unit
        if weight and role in problem.binary:
            first = self.depth + 2 * problem.ratings + (self.side_rank if role == "item" else 0)
            lanes = np.r_[: self.rank, first : first + self.side_rank]
            out.free[lanes] = True
            weight *= unit / self._cells(problem, role)
            out.sides["features"] = SideMatrix(features, weight, penalty, lanes, problem.binary[role])
        if self.rated_weight and (matrix := half.entries.matrix).nnz:
            silent = csr((row_counts(matrix) == 0)[:, None])
            rated = Features(pattern(matrix), ("rated",), np.zeros(matrix.shape[1], np.int32), silent)
            weight = self.rated_weight * unit / self._cells(problem, "all")
            out.sides["rated"] = SideMatrix(
                rated, weight, penalty, np.arange(self.depth), np.ones(matrix.shape[1], bool)
            )
        for name, side in out.sides.items():
            out.maps[name] = aligned(side.features.matrix.shape[1], len(out.free))
            out.maps[name][:, side.lanes] = 1
        return out

    def _cells(self, problem: Problem, matrix: str) -> float:
        return problem.cells[matrix] if self.normalize else 1.0

    def train(self, users: Half, items: Half) -> int:
        if not self.sigmoid:
            return super().train(users, items)
        users.sweep(items.factors, 3)  # away from zero, where the gradient vanishes
        return cmf_sigmoid.train(users, items, 10 * self.iterations, self.tolerance)

    def solve(self, half: Half, other: Array) -> None:
        if self.sigmoid:
            cmf_sigmoid.solve(half, other)
        else:
            super().solve(half, other)
