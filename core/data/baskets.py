"""What was bought, or chosen, together."""

from dataclasses import dataclass

import numpy as np

from ..linalg.matrices import Array, Sparse, csr, pattern, row_counts
from .dataset import Dataset
from .parsing.times import DAY
from .steps import Steps

# With no `basket`, a pause longer than this begins a new one. The shortest that groups enough events is taken.
_PAUSES = (DAY // 48, DAY, 7 * DAY, 30 * DAY, np.inf)
_PAUSES_IN_ORDER = (0, np.inf)  # with no clock: a step, or else the whole history
_LEAST_GROUPED = 0.1  # of the events
_LATEST_SHARE = 0.08  # of the baskets
_HELD_OUT_USERS = 0.2


@dataclass(frozen=True, eq=False)
class Baskets:
    items: Sparse  # baskets x items, of ones
    users: Array
    times: Array | None

    @classmethod
    def of(cls, data: Dataset) -> Baskets:
        """Of the events that count as having had an item: no views, returns or dislikes."""
        events = data.events
        counts = np.repeat(data.is_liked, np.diff(data.pair_starts))
        if events.is_consumed is not None:
            counts &= events.is_consumed
        if events.value is not None and not data.is_ratings:
            counts &= ~(events.value <= 0)
        if events.basket is not None:
            counts &= events.basket != 0
        data = data.keeping(counts)
        events = data.events

        keys = _sessions(data) if events.basket is None else events.user.astype(np.int64) * 2**32 + events.basket
        _, firsts, baskets = np.unique(keys, return_index=True, return_inverse=True)
        items = pattern(csr((np.ones(len(baskets)), (baskets, events.item)), (len(firsts), len(data.items))))
        return cls(items, events.user[firsts], None if events.time is None else events.time[firsts])

    @property
    def sizes(self) -> Array:
        return row_counts(self.items)

    def take(self, rows: Array) -> Baskets:
        return Baskets(self.items[rows], self.users[rows], None if self.times is None else self.times[rows])

    def split(self, seed: int) -> tuple[Baskets, Baskets]:
        """Those to learn from, and those to test on: the latest, or with no times, some users'."""
        if self.times is not None and len(self.times):
            is_tested = self.times > np.quantile(self.times, 1 - _LATEST_SHARE, method="lower")
        else:
            draws = np.random.default_rng(seed).random(self.users.max(initial=0) + 1)
            is_tested = draws[self.users] < _HELD_OUT_USERS
        return self.take(np.flatnonzero(~is_tested)), self.take(np.flatnonzero(is_tested))


def _sessions(data: Dataset) -> Array:
    """A number for each event, the same for a user's events that are close in time."""
    steps = Steps(data)
    moments = np.zeros(steps.counts.sum())
    moments[steps.of_events] = steps.moments
    users = np.repeat(np.arange(len(data.users)), steps.counts)
    is_new_user = np.diff(users, prepend=-1) != 0
    pauses = np.abs(np.diff(moments, prepend=0))
    sessions = steps.of_events
    tried = _PAUSES if data.has_times else _PAUSES_IN_ORDER
    for longest in tried:
        sessions = np.cumsum(is_new_user | (pauses > longest))[steps.of_events]
        if np.count_nonzero(np.bincount(sessions)[sessions] > 1) >= _LEAST_GROUPED * len(sessions):
            break
    return sessions
