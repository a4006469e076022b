"""What the ranker reads from users' events. Counts and durations enter as logarithms.

Everything here depends on a user's own events and on the training, never on the time of the run. So a refresh changes
only the lists of users whose events have changed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.dataset import Dataset
from ...data.steps import Steps
from ...linalg.matrices import Array, Sparse, entries_where, entry_rows, row_counts, unit_sparse_rows, with_values
from ..recency import decay
from .traits import Traits, days_before

_VIEW_HALF_LIVES = {"recent": 1.5, "lately": 6}  # in steps
_FAINTEST = 0.02  # a step that weighs less is left out of a faded view
_OWN_STEPS = (1.5, 6, 20)  # half-lives for counting how often a user had an item
_OWN_PACES = (1, 4)


@dataclass(frozen=True, eq=False)
class Histories:
    """Those of a block of users. Unless it says otherwise, an array has a value for each entry of `data.seen`."""

    data: Dataset
    traits: Traits

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.data)

    def views(self, item_popularity: Array) -> dict[str, Sparse]:
        """users x items: several weightings of each history, with rows of unit length."""
        data = self.data
        liked = data.is_liked.astype(np.float32)
        weights = {"all": liked, "rare": liked * np.exp(-0.5 * item_popularity[data.seen.indices])}
        if data.is_ratings:
            weights["strong"] = self.traits.strengths(data)
            weights["disliked"] = (1 - liked) * (1 - self.traits.strengths(data)) * ~np.isnan(data.seen.data)
        elif data.has_values:
            weights["strong"] = liked * self.traits.strengths(data) ** 2
        if self.traits.has_order:
            ages = self.steps.pair_ages
            weights["last"] = liked * (ages == 0)
            weights["previous"] = liked * (ages == 1)
            for name, half_life in _VIEW_HALF_LIVES.items():
                faded = decay(ages, half_life)
                weights[name] = liked * faded * (faded > _FAINTEST)
        return {
            name: unit_sparse_rows(entries_where(self._pairs(values), values > 0)) for name, values in weights.items()
        }

    def user_facts(self, item_popularity: Array) -> dict[str, Array]:
        """Each has a value for each user."""
        data = self.data
        facts = {
            "user likes": np.log1p(data.user_counts),
            "user mainstream": self._mean_by_user(item_popularity[data.seen.indices]),
        }
        if self.traits.has_order:
            facts["user steps"] = np.log1p(self.steps.counts)
            facts["user repeats"] = np.log(self._mean_by_user(self._event_counts).clip(1))
        if self.traits.end is not None:
            idle = np.full(len(data.users), self._paces_ago.max(initial=0))
            np.minimum.at(idle, data.events.user, self._paces_ago)
            facts["user idle"] = np.log1p(idle)
        return facts

    def usual_items(self) -> Sparse:
        """How often each user has had each item of late."""
        liked = self.data.is_liked
        return entries_where(self._pairs(self._faded_counts(self.steps.ages, _VIEW_HALF_LIVES["lately"])), liked)

    def own_item_facts(self) -> dict[str, Sparse]:
        """About the items that the user has had, or viewed, before."""
        data = self.data
        steps = self.steps
        counts = self._event_counts
        facts = {"repeats own": np.ones(len(counts)), "repeats count": np.log(counts)}
        if data.has_values:
            facts["repeats strength"] = self.traits.strengths(data)
        if self.traits.has_order:
            facts["repeats share of steps"] = np.sqrt(counts / steps.counts[entry_rows(data.seen)])
            facts |= self._cycles("steps", steps.ages + 1, _OWN_STEPS)
        if self.traits.end is not None:
            facts |= self._cycles("paces", self._paces_ago, _OWN_PACES)
        return {name: self._pairs(values) for name, values in facts.items()}

    def _cycles(self, unit: str, ages: Array, half_lives: tuple[float, ...]) -> dict[str, Array]:
        """From each event's age: when an item was last had, how often it is, and so how overdue."""
        since_last = self.steps.by_pair(np.minimum, ages)
        gap = self._gaps(ages)
        facts = {
            f"repeats {unit} since": np.log1p(since_last),
            f"repeats {unit} between": np.log1p(gap),
            f"repeats {unit} overdue": np.where(gap > 0, np.log((since_last + 0.1) / (gap + 0.1)), 0),
        }
        for half_life in half_lives:
            facts[f"repeats in {half_life} {unit}"] = np.sqrt(self._faded_counts(ages, half_life))
        return facts

    def gaps_in_paces(self) -> Array:
        return self._gaps(self._paces_ago)

    def _gaps(self, ages: Array) -> Array:
        """The mean time between a pair's events; 0 if there is only one."""
        span = self.steps.by_pair(np.maximum, ages) - self.steps.by_pair(np.minimum, ages)
        return span / np.maximum(self._event_counts - 1, 1)

    def _faded_counts(self, ages: Array, half_life: float) -> Array:
        return self.steps.by_pair(np.add, decay(ages, half_life))

    @cached_property
    def _paces_ago(self) -> Array:
        """For each event. A user's present is the training's, or their own last event if that is later."""
        users = self.data.events.user
        present = np.full(len(self.data.users), self.traits.end)
        np.maximum.at(present, users, self.steps.moments)
        return days_before(present[users], self.steps.moments) / np.float32(self.traits.pace_days)

    @property
    def _event_counts(self) -> Array:
        return np.diff(self.data.pair_starts)

    def _pairs(self, values: Array) -> Sparse:
        return with_values(self.data.seen, values)

    def _mean_by_user(self, values: Array) -> Array:
        seen = self.data.seen
        return np.bincount(entry_rows(seen), values, seen.shape[0]) / np.maximum(row_counts(seen), 1)
