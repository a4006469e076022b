"""Scoring lists that were really published against what their users then did."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.times import NEVER
from ..linalg.matrices import row_counts
from ..settings import Evaluation
from .comparison import Measurement, measurement
from .metrics import RANKING_METRICS, estimate, hits, ranking_metric
from .splits import COLD_ITEM, Split, cut_at, sampled


def acting_users(data: Dataset, published: int, repeats: bool, plan: Evaluation) -> Split:
    split, random = cut_at(data, published, NEVER, repeats), np.random.default_rng(plan.seed)
    cases = {
        cohort: sampled(found, plan.sample, random)
        for cohort, found in split.cases.items()
        if cohort != COLD_ITEM and len(found.rows)
    }
    return Split(split.train, cases)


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
