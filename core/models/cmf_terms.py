"""The feature terms of CMF, and their part in each step of ALS."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add

import numpy as np
import scipy.linalg

from ..data.features import Features
from ..linalg.matrices import Array, aligned, column_counts, csr, inner, product, sparse_hstack
from .sweeps import Half, Pull


@dataclass(frozen=True, eq=False)
class SideMatrix:
    """One matrix that a side's factors must also explain: weight |observed(matrix - factors[:, lanes] map')|^2."""

    features: Features
    weight: float
    penalty: float  # on the map
    lanes: Array  # the columns of the factors that explain it
    binary: Array  # which of its columns hold only 0 and 1

    @cached_property
    def incomplete(self) -> list[int]:
        """The features that some row lacks."""
        return np.flatnonzero(column_counts(self.features.missing)).tolist()

    def columns_of(self, feature: int) -> Array:
        return np.flatnonzero(self.features.owner == feature)

    def best_map(self, factors: Array) -> Array:
        """A ridge regression of each column on the factors of the rows that have its feature."""
        mapping = aligned(self.features.matrix.shape[1], factors.shape[1])
        used = np.ix_(self.lanes, self.lanes)
        moments = product(self.features.across, factors)[:, self.lanes]
        full_gram = inner(factors, factors)[used]
        ridge = self.penalty / self.weight * np.eye(len(self.lanes))

        def fit(columns: Array, gram: Array) -> None:
            inverse = scipy.linalg.inv(gram + ridge, check_finite=False).astype(np.float32)
            mapping[np.ix_(columns, self.lanes)] = product(moments[columns], inverse)

        fit(np.flatnonzero(~np.isin(self.features.owner, self.incomplete)), full_gram)
        lacking = csr(self.features.missing.T)  # features x rows
        for feature in self.incomplete:
            absent = factors[lacking.indices[lacking.indptr[feature] : lacking.indptr[feature + 1]]]
            fit(self.columns_of(feature), full_gram - inner(absent, absent)[used])
        return mapping


@dataclass(eq=False)
class CollectiveHalf(Half):
    sides: dict[str, SideMatrix] = field(default_factory=dict)  # by the names of their maps

    def pull(self) -> Pull:
        if not self.sides:
            return Pull()
        right_sides, grams, missing_grams = [], [], []
        for name, side in self.sides.items():
            mapping = self.maps[name]
            weight = np.float32(side.weight)
            right_sides.append(product(side.features.matrix, weight * mapping))
            grams.append(weight * inner(mapping, mapping))
            for feature in side.incomplete:
                feature_map = mapping[side.columns_of(feature)]
                missing_grams.append(weight * inner(feature_map, feature_map))
        missing = sparse_hstack([side.features.missing[:, side.incomplete] for side in self.sides.values()])
        return Pull(reduce(add, right_sides), reduce(add, grams), missing, missing_grams)

    def update_maps(self, other: Array) -> float:
        self.maps.update({name: side.best_map(self.factors) for name, side in self.sides.items()})
        return 0.0
