"""What each assigned user has done since their assignment, and did before it."""

from dataclasses import dataclass

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.parsing.times import DAY, NEVER
from ..linalg.matrices import Array
from ..models.recency import decay
from .settings import Metric

_HALF_LIVES = (7, 30, 120)  # days, by which earlier events fade


@dataclass(frozen=True, eq=False)
class Outcomes:
    since: dict[Metric, Array]
    before: dict[Metric, Array]  # users x predictors


def outcomes(data: AnyDataset, users: Array, since: Array, until: int) -> Outcomes:
    """A user at -1 has left the source, and counts as having done nothing."""
    starts = np.full(len(data.users), NEVER)
    starts[users[users >= 0]] = since[users >= 0]
    pieces = data.partitions.each(_totals, until, own=lambda span: starts[span])
    totals = np.concatenate(list(pieces), axis=2)[:, :, users] * (users >= 0)
    events, conversions, *amounts = totals
    days = (until - since.astype(np.float64)).clip(0) / DAY
    found = Outcomes({}, {})
    by_metric: dict[Metric, Array] = {"conversion": conversions, "events_per_user": events}
    if amounts:
        by_metric["amount_per_user"] = amounts[0]
    chances = 1 - np.exp(-conversions[1:] / np.maximum(conversions[1:].mean(axis=1, keepdims=True), 1e-9))
    for metric, (after, *earlier) in by_metric.items():
        is_share = metric == "conversion"
        found.since[metric] = (after > 0).astype(float) if is_share else after
        rates = [*chances, *([] if is_share else earlier), np.ones(len(users))]
        # What a user does grows with their time in the experiment.
        found.before[metric] = np.column_stack([rate * (np.sqrt(days) if is_share else days) for rate in rates])
    return found


def _totals(part: Dataset, starts: Array, until: int) -> Array:
    """(events, consuming events, amount) x (since the start, and before it at each half-life) x users."""
    events = part.events
    assert events.time is not None
    counts = np.ones(part.event_count, bool) if events.value is None or part.is_ratings else ~(events.value <= 0)
    measures = [counts, counts if events.is_consumed is None else counts & events.is_consumed]
    if events.amount is not None:
        measures.append(events.amount)
    own_starts = starts[events.user]
    is_before = events.time < own_starts
    days_before = ((own_starts - events.time.astype(np.float64)) / DAY).astype(np.float32)
    totals = np.zeros((len(measures), 1 + len(_HALF_LIVES), len(part.users)))
    for column, half_life in enumerate((None, *_HALF_LIVES)):
        weights = is_before * decay(days_before.clip(0), half_life) if half_life else ~is_before & (events.time < until)
        for row, values in enumerate(measures):
            totals[row, column] = np.bincount(events.user, weights * values, len(part.users))
    return totals
