"""The offsets model (Cortes, 2018): user factors are A + G C and item factors B + F D, with penalties on all four.

Substituting A~ = A + G C turns it into ALS on the same objective: each row of A~ is a ridge solve pulled toward
G C, and C is a ridge regression of A~ on G. In attribute-only columns A is zero, so there C is fitted to the
interactions directly. G is users x features; a missing feature counts as 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ..data.any_dataset import AnyDataset
from ..data.features import Features
from ..linalg.matrices import Array, Sparse, aligned, csr, padded, product, rows_of, scale_rows
from ..linalg.ridge import Ridge, conjugate_gradients
from ..storage import storable
from .als_problem import Problem, Role
from .alternating import MAX_FACTORS, Alternating
from .base import factor_memory
from .sweeps import EXACT, Half, Pull


@dataclass(eq=False, kw_only=True)
class OffsetHalf(Half):
    features: Sparse
    map_penalty: float
    mixed: slice  # the columns with both a map and an offset
    tied: slice  # the attribute-only columns
    steps: int  # of conjugate gradients

    def pull(self) -> Pull:
        return Pull(scale_rows(self._apply_map() * self.penalty.astype(np.float32), self.scales))

    def update_maps(self, other: Array) -> float:
        if self.mixed.stop:
            active = self.entries.active
            targets = scale_rows(rows_of(self.factors, active)[:, self.mixed], np.sqrt(self.scales[active]))
            self.maps["features"][:, self.mixed] = self._ridge.coefficients(targets)
        has_tied_columns = self.tied.stop > self.tied.start
        return self._fit_tied_columns(other) if has_tied_columns else 0.0

    def _apply_map(self) -> Array:
        """G C, which it also copies into the attribute-only columns of the factors."""
        mapped = product(self.features, self.maps["features"])
        self.factors[:, self.tied] = mapped[:, self.tied]
        return mapped

    @cached_property
    def _ridge(self) -> Ridge:
        active = self.entries.active
        design = scale_rows(self.features[active], np.sqrt(self.scales[active]))
        tolerance = 1e-5 if self.steps == EXACT else 1e-2
        return Ridge(design, self.map_penalty / self.penalty[0], tolerance)

    def _fit_tied_columns(self, other: Array) -> float:
        """A Newton step in those columns of C, in which the objective is quadratic. Returns how far that fell."""
        transposed = csr(self.features.T)
        tied_map = self.maps["features"][:, self.tied]

        def hessian_times(flat: Array) -> Array:
            direction = flat.reshape(tied_map.shape)
            moved = aligned(*self.factors.shape)
            moved[:, self.tied] = product(self.features, direction)
            curvature = -product(transposed, self.slopes(other, moved, targets=False))[:, self.tied]
            return (curvature + np.float32(self.map_penalty) * direction).reshape(-1, 1)

        interaction_slope = product(transposed, self.slopes(other, padded(self.factors)))[:, self.tied]
        slope = interaction_slope - self.map_penalty * tied_map
        # The preconditioner is the Hessian's diagonal, as if every entry had weight 1.
        squares = np.square(other[:, self.tied])
        by_row = self.entries.matrix.astype(bool) @ squares + self.entries.implicit * squares.sum(axis=0)
        diagonal = ((transposed * transposed) @ by_row + self.map_penalty).astype(np.float32).reshape(-1, 1)
        steps = min(4 * self.steps, 200)
        step = conjugate_gradients(hessian_times, slope.reshape(-1, 1), diagonal, steps, 1e-5).reshape(tied_map.shape)
        tied_map += step
        self._apply_map()
        return float(np.vdot(step, slope))


@storable
class Offsets(Alternating):
    """Factors that are a linear map of the features plus a free offset, so that newcomers need no solve."""

    kind: str = "offsets"
    rank: int = Field(default=64, ge=0, le=MAX_FACTORS)
    """The factors that have both a map and an offset."""
    attribute_rank: int = Field(default=0, ge=0, le=MAX_FACTORS)
    """More factors with no offset, on each side that has features. Alone they are a pure content model."""
    free_rank: int = Field(default=0, ge=0, le=MAX_FACTORS)
    """More factors with no map. With `attribute_rank` and `rank = 0` this is the decoupled model."""

    @model_validator(mode="after")
    def _has_factors(self) -> Self:
        if not self.depth:
            raise ValueError("one of `rank`, `attribute_rank` and `free_rank` must be above 0")
        return self

    @property
    def depth(self) -> int:
        return self.rank + self.attribute_rank + self.free_rank

    def memory(self, data: AnyDataset) -> float:
        return factor_memory(data, self.rank)

    @property
    def splits_by_rows(self) -> bool:
        return not self.attribute_rank

    def with_features(self, half: Half, role: Role, features: Features, problem: Problem) -> Half:
        if role not in problem.binary:  # this side has no features
            return half
        tied = slice(self.rank, self.rank + self.attribute_rank)
        half.free[tied] = False
        mapping = aligned(features.matrix.shape[1], len(half.free))
        mapping[:, : tied.stop] = 1
        return OffsetHalf(
            half.entries,
            half.factors,
            half.free,
            half.penalty,
            half.scales,
            {"features": mapping},
            features=features.matrix,
            map_penalty=self.map_penalty(role),
            mixed=slice(0, self.rank),
            tied=tied,
            steps=self.steps or EXACT,
        )
