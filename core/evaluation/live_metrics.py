"""Scoring lists that were really published against what their users then did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.parsing.times import DAY, NEVER, UNKNOWN
from ..data.splits import COLD_ITEM, Cases, Split, cut_at, sampled
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array, Sparse, column_counts, csr, row_counts
from ..models.baselines.popular import FittedPopular, Popular
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules
from ..recommend.scope import Scope
from ..settings import Evaluation
from .baseline import baseline_name, half_lives
from .comparison import Measurement, measurement
from .metrics import RANKING_METRICS, estimate, hits, ranking_metric

_EVENTS_AT_ONCE = 1_000_000  # a copy of all the past would double a run's memory
_OVERSAMPLING = 4  # users are drawn before their cohort is known, and some have nothing to be tested on


@dataclass(frozen=True)
class ActingUsers:
    """A sample of the users who have acted since a publication."""

    split: Split
    may_have_list: Array  # for each of the split's users, by today's availability and rules
    baselines: list[Recommender]  # the best sellers as they stood at publication: of all time, and recent
    amounts: Sparse | None = None  # what each of the split's users has since spent on each item

    @property
    def users(self) -> Array:
        return np.concatenate([np.empty(0, int), *(cases.rows for cases in self.split.cases.values())])


def acting_users(scope: Scope, published: int, plan: Evaluation) -> ActingUsers | None:
    """None if no one has events from `published` on."""
    data = scope.data
    random = np.random.default_rng(plan.seed)
    has_acted, had_events = zip(*data.partitions.each(_activity, published), strict=True)
    users = np.flatnonzero(np.concatenate(has_acted))
    if not len(users):
        return None
    users = np.sort(random.permutation(users)[: _OVERSAMPLING * plan.sample])
    sample = data.of_users(users)

    # An item existed at publication if anyone had events with it, in the sample or not.
    items = replace(data.items, since=np.where(np.any(had_events, axis=0), UNKNOWN, data.items.since))
    split = cut_at(sample.with_sides(sample.users, items), published, NEVER, scope.options.repeat_items)
    cases = {
        cohort: sampled(cases, plan.sample, random)
        for cohort, cases in split.cases.items()
        if cohort != COLD_ITEM and len(cases.rows)
    }
    baselines = _baselines(scope, users, split.train, published)
    return ActingUsers(Split(split.train, cases), np.isin(users, scope.users), baselines, _amounts(sample, published))


def _amounts(data: Dataset, since: int) -> Sparse | None:
    events = data.events
    if events.amount is None or events.time is None:
        return None
    later = events.time >= since
    return csr((events.amount[later], (events.user[later], events.item[later])), data.shape)


def _activity(partition: Dataset, time: int) -> tuple[Array, Array]:
    """Which users have events from then on, and which items had some before."""
    events = partition.events
    assert events.time is not None
    is_later = events.time >= time
    has_acted = count_keys(events.user[is_later], len(partition.users)) > 0
    had_events = count_keys(events.item[~is_later], len(partition.items)) > 0
    return has_acted, had_events


def _baselines(scope: Scope, users: Array, train: Dataset, published: int) -> list[Recommender]:
    """Over `train`, which holds the past of these users alone. The sales are everyone's."""
    # Of the rules, only segments bind the baseline: today's `exclude` may list the very things bought since.
    segments = scope.rules.segments
    rules = Rules() if segments is None else Rules(segments=segments[users], allowed=scope.rules.allowed)
    options = scope.options.but(new_item_slots=0)
    baselines = []
    for sales in scope.data.partitions.total(_sales_before, published, half_lives(scope.data)):
        model = FittedPopular(Popular(), train, sales.astype(np.float32)[:, None])
        baselines.append(replace(Recommender.of(train, options, model), rules=rules))
    return baselines


def _sales_before(partition: Dataset, time: int, half_lives: Sequence[float]) -> Array:
    """Each item's users: a row for all time, then one for each half-life."""
    sales = np.zeros((1 + len(half_lives), len(partition.items)))
    everyone = np.arange(len(partition.users))
    for users in np.array_split(everyone, 1 + partition.event_count // _EVENTS_AT_ONCE):
        block = partition.of_users(users)
        assert block.events.time is not None
        past = block.keeping(block.events.time < time)
        ages = (float(time) - past.liked_at) / DAY
        recent = [column_counts(past.liked, np.exp2(-ages / days)) for days in half_lives]
        sales += [past.item_counts, *recent]
    return sales


def score_lists(
    acting: ActingUsers,
    rows: Sequence[tuple[Any, int, Any]],
    popular: Sequence[Any],
    model: str,
    n: int,
    goal: str,
    protocol: str = "live",
) -> list[Measurement]:
    """`rows` are (user id, position, item id).

    A user with none is taken to have been shown `popular`, or is left out if they were not meant to have a list.
    """
    data = acting.split.train
    users = data.users.find([user_id for user_id, _, _ in rows], "user ids")
    places = np.array([position - 1 for _, position, _ in rows], int)
    items = data.items.products(data.items.find([item_id for _, _, item_id in rows], "item ids"))
    fallback = np.full(n, -1)
    fallback[: len(popular)] = data.items.products(data.items.find(list(popular)[:n], "item ids"))

    measurements = []
    for cohort, everyone in acting.split.cases.items():
        has_list = np.isin(everyone.rows, users)
        was_served = has_list | acting.may_have_list[everyone.rows]
        if not was_served.any():
            continue
        cases = Cases(everyone.rows[was_served], everyone.truth[was_served])
        shown = np.full((len(cases.rows), n), -1)
        shown[~has_list[was_served]] = fallback
        in_cohort = np.isin(users, cases.rows)
        shown[np.searchsorted(cases.rows, users[in_cohort]), places[in_cohort]] = items[in_cohort]

        plain = (
            _scored(baseline.recommendations(cases.rows, n).columns, cases, acting.amounts)
            for baseline in acting.baselines
        )
        best_plain = max(plain, key=lambda values: values[goal].sum())
        for name, values in ((model, _scored(shown, cases, acting.amounts)), (baseline_name([model]), best_plain)):
            estimates = {metric: estimate(values[metric], cases.rows) for metric in values}
            if best_plain[goal].any():
                estimates["lift"] = estimate(values[goal], cases.rows, per=best_plain[goal])
            for metric, result in estimates.items():
                measurements.append(measurement(name, protocol, cohort, metric, n, result))
    return measurements


def _scored(lists: Array, cases: Cases, amounts: Sparse | None) -> dict[str, Array]:
    """Each metric, case by case."""
    is_hit = hits(lists, cases.truth)
    relevant = row_counts(cases.truth)
    values = {metric: ranking_metric(metric, is_hit, relevant) for metric in RANKING_METRICS}
    values["hits"] = is_hit.sum(axis=1)
    if amounts is not None:
        rows, places = np.nonzero(is_hit)
        spent = amounts[cases.rows[rows], lists[rows, places]] if len(rows) else np.empty(0)
        values["matched_amount"] = np.bincount(rows, spent, len(lists))
    return values
