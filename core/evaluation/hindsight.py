"""Scoring lists that were really published against what their users then did."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.times import NEVER, UNKNOWN
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array, row_counts
from ..settings import Evaluation
from .comparison import Measurement, measurement
from .metrics import RANKING_METRICS, estimate, hits, ranking_metric
from .splits import COLD_ITEM, Split, cut_at, sampled


def acting_users(data: Dataset, published: int, repeats: bool, plan: Evaluation) -> Split | None:
    """A split of a sample of the users who have events from `published` on, if any do."""
    acted, had_events = zip(*data.parts.each(_activity, published), strict=True)
    users, random = np.flatnonzero(np.concatenate(acted)), np.random.default_rng(plan.seed)
    if not len(users):
        return None
    sample = data.of_users(np.sort(random.permutation(users)[: 4 * plan.sample]))
    items = replace(data.items, since=np.where(np.any(had_events, axis=0), UNKNOWN, data.items.since))
    split = cut_at(sample.with_sides(sample.users, items), published, NEVER, repeats)
    cases = {
        cohort: sampled(found, plan.sample, random)
        for cohort, found in split.cases.items()
        if cohort != COLD_ITEM and len(found.rows)
    }
    return Split(split.train, cases)


def _activity(part: Dataset, time: int) -> tuple[Array, Array]:
    """Which users have events from then on, and which items had some before."""
    events = part.events
    assert events.time is not None
    later = events.time >= time
    return count_keys(events.user[later], len(part.users)) > 0, count_keys(events.item[~later], len(part.items)) > 0


def score_lists(
    split: Split, rows: Sequence[tuple[Any, int, Any]], popular: Sequence[Any], model: str, n: int
) -> list[Measurement]:
    """`rows` are (user id, position, item id). A user with none is taken to have been shown `popular`."""
    data, found = split.train, []
    user_ids, positions, item_ids = (list(column) for column in zip(*rows, strict=True)) if rows else ([], [], [])
    users, items = data.users.find(user_ids, "user ids"), data.items.find(item_ids, "item ids")
    fallback = np.pad(data.items.find(list(popular)[:n], "item ids"), (0, max(n - len(popular), 0)), constant_values=-1)
    for cohort, cases in split.cases.items():
        lists, own = np.full((len(cases.rows), n), -1), np.isin(users, cases.rows)
        lists[~np.isin(cases.rows, users)] = fallback
        lists[np.searchsorted(cases.rows, users[own]), np.array(positions, int)[own] - 1] = items[own]
        hit, relevant = hits(lists, cases.truth), row_counts(cases.truth)
        found += [
            measurement(model, "live", cohort, metric, n, estimate(ranking_metric(metric, hit, relevant), cases.rows))
            for metric in RANKING_METRICS
        ]
    return found
