"""Histories in order. A step is one user's events at one moment: a basket, a day, or a single click."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernels.pairs import count_keys
from ..kernels.steps import steps_back
from ..linalg.matrices import Array, Sparse, csr, pattern, with_values
from .dataset import Dataset

_PRIME = 2**24 - 3  # float32 holds every whole number up to this


@dataclass(frozen=True, eq=False)
class Steps:
    """Steps are numbered user by user, the latest first. With no times and no order, each user has one."""

    data: Dataset

    @cached_property
    def moments(self) -> Array:
        """The time, or the order, of each event."""
        sequence = self.data.events.sequence
        return np.zeros(self.data.event_count, np.int64) if sequence is None else sequence

    @cached_property
    def ages(self) -> Array:
        """For each event, the number of steps since: 0 in its user's last."""
        starts = np.append(0, np.cumsum(count_keys(self.data.events.user, len(self.data.users))))
        return steps_back(starts, self.moments)

    @cached_property
    def counts(self) -> Array:
        """Each user's number of steps."""
        users = self.data.events.user
        counts = np.zeros(len(self.data.users), np.int32)
        if len(users):
            firsts = np.flatnonzero(np.diff(users, prepend=-1))
            counts[users[firsts]] = np.maximum.reduceat(self.ages, firsts) + 1
        return counts

    @cached_property
    def of_events(self) -> Array:
        """The step of each event."""
        first_steps = np.cumsum(self.counts, dtype=np.int32) - self.counts
        return first_steps[self.data.events.user] + self.ages

    @cached_property
    def baskets(self) -> Sparse:
        """steps x items: ones for the liked items of each step."""
        data = self.data
        is_liked = np.repeat(data.is_liked, np.diff(data.pair_starts))
        cells = self.of_events[is_liked], data.events.item[is_liked]
        return pattern(csr((np.ones(len(cells[0]), np.float32), cells), (self.counts.sum(), len(data.items))))

    @cached_property
    def pair_ages(self) -> Array:
        """For each entry of `seen`, the number of steps since its latest event."""
        return self.by_pair(np.minimum, self.ages)

    @property
    def fingerprints(self) -> Sparse:
        """`seen`, with a number that changes with any of the pair's moments."""
        residues = self.moments % _PRIME
        # Squared, so that two events that move apart do not cancel.
        hashes = (residues + 1) * (residues + 2) % _PRIME + residues
        return with_values(self.data.seen, 1 + self.by_pair(np.add, hashes) % _PRIME)

    def by_pair(self, combine: np.ufunc, values: Array) -> Array:
        """From a value for each event to one for each entry of `seen`."""
        return combine.reduceat(values, self.data.pair_starts[:-1]) if len(values) else values
