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

from ..data.dataset import Dataset
from ..data.features import Features
from ..linalg.matrices import Array, Sparse, aligned, csr, padded, product, rows_of, scale_rows
from ..linalg.ridge import Ridge, conjugate_gradients
from ..storage import storable
from .alternating import MAX_FACTORS, Alternating, Problem, Role
from .base import factor_memory
from .sweeps import EXACT, Half, Pull


@dataclass(eq=False, kw_only=True)
class OffsetHalf(Half):
    features: Sparse
    map_penalty: float
    mixed: slice  # the columns with both a map and an offset
    tied: slice  # the attribute-only columns
    steps: int

    def pull(self) -> Pull:
        return Pull(scale_rows(self._prior() * self.penalty.astype(np.float32), self.scales))

    def update_maps(self, other: Array) -> float:
        mapping, active = self.maps["features"], self.entries.active
        if self.mixed.stop:
            offsets = scale_rows(rows_of(self.factors, active)[:, self.mixed], np.sqrt(self.scales[active]))
            mapping[:, self.mixed] = self._ridge.coefficients(offsets)
        return self._tied_step(other) if self.tied.stop > self.tied.start else 0.0

    def _prior(self) -> Array:
        """G C, which it also copies into the attribute-only columns."""
        prior = product(self.features, self.maps["features"])
        self.factors[:, self.tied] = prior[:, self.tied]
        return prior

    @cached_property
    def _ridge(self) -> Ridge:
        active = self.entries.active
        design = scale_rows(self.features[active], np.sqrt(self.scales[active]))
        return Ridge(design, self.map_penalty / self.penalty[0], 1e-5 if self.steps == EXACT else 1e-2)

    def _tied_step(self, other: Array) -> float:
        across, current = csr(self.features.T), self.maps["features"][:, self.tied]

        def curvature(flat: Array) -> Array:
            change, moved = flat.reshape(current.shape), aligned(*self.factors.shape)
            moved[:, self.tied] = product(self.features, change)
            bent = -product(across, self.slopes(other, moved, targets=False))[:, self.tied]
            return (bent + np.float32(self.map_penalty) * change).reshape(-1, 1)

        slope = product(across, self.slopes(other, padded(self.factors)))[:, self.tied] - self.map_penalty * current
        energy = np.square(other[:, self.tied])
        by_row = self.entries.matrix.astype(bool) @ energy + self.entries.implicit * energy.sum(axis=0)
        diagonal = ((across * across) @ by_row + self.map_penalty).astype(np.float32).reshape(-1, 1)
        steps = min(4 * self.steps, 200)
        change = conjugate_gradients(curvature, slope.reshape(-1, 1), diagonal, steps, 1e-5).reshape(current.shape)
        current += change
        self._prior()
        return float(np.vdot(change, slope))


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

    def memory(self, data: Dataset) -> float:
        return factor_memory(data, self.rank)

    @property
    def splits_by_rows(self) -> bool:
        return not self.attribute_rank

    def with_features(self, half: Half, role: Role, features: Features, problem: Problem) -> Half:
        if role not in problem.binary:
            return half
        mixed, tied = slice(0, self.rank), slice(self.rank, self.rank + self.attribute_rank)
        half.free[tied] = False
        half.maps["features"] = aligned(features.matrix.shape[1], len(half.free))
        half.maps["features"][:, : tied.stop] = 1
        penalty, steps = self.map_penalty(role), self.steps or EXACT
        return OffsetHalf(
            **vars(half), features=features.matrix, map_penalty=penalty, mixed=mixed, tied=tied, steps=steps
        )
