"""Scoring lists that were really published against what their users then did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.parsing.times import DAY, NEVER, UNKNOWN
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array, column_counts, row_counts
from ..models.baselines.popular import FittedPopular, Popular
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules
from ..recommend.scope import Scope
from ..settings import Evaluation
from .baseline import baseline_name, half_lives
from .comparison import Measurement, measurement
from .metrics import RANKING_METRICS, estimate, hits, ranking_metric
from .splits import COLD_ITEM, Cases, Split, cut_at, sampled

_EVENTS_AT_ONCE = 1_000_000  # a copy of all the past would double a run's memory


@dataclass(frozen=True)
class Hindsight:
    """A sample of the users who have acted since a publication."""

    split: Split
    may_have_list: Array  # for each of the split's users, by today's availability and rules
    plain: list[Recommender]  # the best sellers as they stood at publication: of all time, and recent

    @property
    def users(self) -> Array:
        return np.concatenate([np.empty(0, int), *(cases.rows for cases in self.split.cases.values())])


def acting_users(scope: Scope, published: int, plan: Evaluation) -> Hindsight | None:
    """None if no one has events from `published` on."""
    data, random = scope.data, np.random.default_rng(plan.seed)
    acted, had_events = zip(*data.partitions.each(_activity, published), strict=True)
    users = np.flatnonzero(np.concatenate(acted))
    if not len(users):
        return None
    users = np.sort(random.permutation(users)[: 4 * plan.sample])
    sample = data.of_users(users)
    items = replace(data.items, since=np.where(np.any(had_events, axis=0), UNKNOWN, data.items.since))
    split = cut_at(sample.with_sides(sample.users, items), published, NEVER, scope.options.repeat_items)
    cases = {
        cohort: sampled(found, plan.sample, random)
        for cohort, found in split.cases.items()
        if cohort != COLD_ITEM and len(found.rows)
    }
    # Of the rules, only segments bind the baseline: today's `exclude` may list the very things bought since.
    segments = scope.rules.segments
    rules = Rules() if segments is None else Rules(segments=segments[users], allowed=scope.rules.allowed)
    options, plain = scope.options.but(new_item_slots=0), []
    for counts in data.partitions.total(_sales_before, published, half_lives(data)):
        model = FittedPopular(Popular(), split.train, counts.astype(np.float32)[:, None])
        plain.append(replace(Recommender.of(split.train, options, model), rules=rules))
    return Hindsight(Split(split.train, cases), np.isin(users, scope.users), plain)


def _sales_before(part: Dataset, time: int, half_lives: Sequence[float]) -> Array:
    """Each item's users: a row for all time, then one for each half-life."""
    counts = np.zeros((1 + len(half_lives), len(part.items)))
    everyone = np.arange(len(part.users))
    for users in np.array_split(everyone, 1 + part.event_count // _EVENTS_AT_ONCE):
        block = part.of_users(users)
        assert block.events.time is not None
        past = block.keeping(block.events.time < time)
        ages = (float(time) - past.liked_at) / DAY
        counts += [past.item_counts, *(column_counts(past.liked, np.exp2(-ages / days)) for days in half_lives)]
    return counts


def _activity(part: Dataset, time: int) -> tuple[Array, Array]:
    """Which users have events from then on, and which items had some before."""
    events = part.events
    assert events.time is not None
    later = events.time >= time
    return count_keys(events.user[later], len(part.users)) > 0, count_keys(events.item[~later], len(part.items)) > 0


def score_lists(
    hindsight: Hindsight, rows: Sequence[tuple[Any, int, Any]], popular: Sequence[Any], model: str, n: int, goal: str
) -> list[Measurement]:
    """`rows` are (user id, position, item id).

    A user with none is taken to have been shown `popular`, or is left out if they were not meant to have a list.
    """
    data, measurements = hindsight.split.train, []
    users = data.users.find([row[0] for row in rows], "user ids")
    places = np.array([row[1] - 1 for row in rows], int)
    items = data.items.find([row[2] for row in rows], "item ids")
    fallback = np.full(n, -1)
    fallback[: len(popular)] = data.items.find(list(popular)[:n], "item ids")
    for cohort, acting in hindsight.split.cases.items():
        has_list = np.isin(acting.rows, users)
        served = has_list | hindsight.may_have_list[acting.rows]
        if not served.any():
            continue
        cases = Cases(acting.rows[served], acting.truth[served])
        lists, in_cohort = np.full((len(cases.rows), n), -1), np.isin(users, cases.rows)
        lists[~has_list[served]] = fallback
        lists[np.searchsorted(cases.rows, users[in_cohort]), places[in_cohort]] = items[in_cohort]
        shown = _scored(lists, cases)
        rivals = (_scored(plain.recommendations(cases.rows, n).columns, cases) for plain in hindsight.plain)
        baseline = max(rivals, key=lambda values: values[goal].sum())
        for name, values in ((model, shown), (baseline_name([model]), baseline)):
            estimates = {metric: estimate(values[metric], cases.rows) for metric in RANKING_METRICS}
            if baseline[goal].any():
                estimates["lift"] = estimate(values[goal], cases.rows, baseline[goal])
            measurements += [measurement(name, "live", cohort, metric, n, found) for metric, found in estimates.items()]
    return measurements


def _scored(lists: Array, cases: Cases) -> dict[str, Array]:
    hit, relevant = hits(lists, cases.truth), row_counts(cases.truth)
    return {metric: ranking_metric(metric, hit, relevant) for metric in RANKING_METRICS}
