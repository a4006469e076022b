"""A fitted CMF or offsets model. Anyone it has not seen is placed by the solve that training itself uses."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.features import Features
from ..linalg.matrices import (
    Array,
    Sparse,
    csr,
    dense,
    entries_where,
    lasting_padded,
    padded,
    pair_products,
    resized,
    row_lengths,
    rows_of,
)
from ..storage import storable
from .als_problem import Problem, Role
from .fitted import Fitted, item_property
from .interface import PER_USER
from .sweeps import Half


@storable
@dataclass(frozen=True, eq=False)
class FittedFactors(Fitted):
    """With ratings, the last two columns of the factors are (bias, 1) for a user and (1, mean + bias) for an item."""

    problem: Problem
    maps: dict[str, dict[str, Array]]  # between features and factors, by role and then by name
    rounds: int
    # The users' factors from the end of training, which save folding them in while the events are the same.
    last_sweep: Array | None = field(default=None, repr=False, metadata=PER_USER | {"stored": False})

    def with_data(self, data: AnyDataset) -> Self:
        return replace(self, data=data, last_sweep=self.last_sweep if data is self.data else None)

    @property
    def folds_in_items(self) -> bool:
        return not self.problem.ratings

    @property
    def predicts_ratings(self) -> bool:
        return self.problem.ratings

    @item_property
    def _trained_items(self) -> Array:
        return np.flatnonzero(self.is_trained)

    @item_property
    def centred_factors(self) -> Array:
        """As in training: without the mean rating."""
        if not self.problem.ratings:
            return self.factors
        centred = self.factors.copy()
        centred[:, -1] -= self.problem.mean * centred[:, -2]
        return centred

    def fold_in(self, users: Array, history: Sparse) -> Array:
        is_faded = self.settings.fade_days and not self.problem.ratings
        if self.last_sweep is not None and not is_faded:
            return self.last_sweep[users]
        if self.problem.ratings:
            history = resized(rows_of(self.local_data.ratings, users), len(users), len(self.factors))
        history = entries_where(history, self.is_trained[history.indices])
        half = self._solved("user", history, self.data.users.features.take(users))
        return self.settings.exported(half, "user", self.problem, half.entries.active)

    def paper_users(self, features: Features, users: Array) -> Array:
        return self._from_features("user", features.take(users))

    def paper_items(self, features: Features, items: Array) -> Array:
        return self._from_features("item", features.take(items))

    def event_factors(self) -> Array:
        return self._event_factors

    @item_property
    def _event_factors(self) -> Array:
        """As for a user whose own entries add little to their system; exact as `confidence` goes to 0."""
        positions = self.factors[:, : self.settings.depth].astype(np.float64)
        gram = positions.T @ positions + self.settings.regularization * np.eye(positions.shape[1])
        return resized(np.linalg.solve(gram, positions.T).T.astype(np.float32), *self.factors.shape)

    def item_positions(self) -> Array:
        return self.item_factors[:, : self.settings.depth]

    def predict_at(self, users: Array, items: Array) -> Array:
        """A rating falls back on the biases, and then on the mean, where a user or item is unknown."""
        if not self.problem.ratings:
            return super().predict_at(users, items)
        user_factors = self.user_factors.copy()
        item_factors = resized(self.factors, len(self.data.items)).copy()
        cold = np.flatnonzero(~self.is_trained)
        from_features = self.cold_items(cold)
        item_factors[cold] = 0 if from_features is None else dense(from_features)
        item_factors[row_lengths(item_factors) == 0, -1] = self.problem.mean
        user_factors[:, -1] = 1
        item_factors[:, -2] = 1
        return pair_products(user_factors, item_factors, users, items).clip(*self.problem.scale)

    def _from_features(self, role: Role, features: Features) -> Array:
        no_events = csr((features.matrix.shape[0], len(self.factors) if role == "user" else 0))
        half = self._solved(role, no_events, features)
        return self.settings.exported(half, role, self.problem, np.flatnonzero(features.described))

    def _solved(self, role: Role, interactions: Sparse, features: Features) -> Half:
        """The best factors for these rows, with the maps and the other side as trained."""
        if role == "user":
            other_factors = self.centred_factors
            other_rows = self._trained_items
        else:  # items are only ever placed by their features, which needs no users
            other_factors = self.factors[:0]
            other_rows = np.empty(0, int)
        entries = self.settings.entries(interactions, self.problem, other_rows)
        half = self.settings.half(role, entries, features, self.problem)
        half.maps.update({name: padded(values) for name, values in self.maps[role].items()})
        self.settings.solve(half, lasting_padded(other_factors, half.factors.shape[1]))
        return half
