"""Trying candidates on splits, with no fit made twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..errors import InputError
from ..linalg.matrices import Array, entry_rows, row_counts
from ..models.alternating import FittedFactors
from ..models.base import Model
from ..models.fitted import Fitted
from ..recommender import Recommender
from ..settings import Evaluation, ListOptions
from ..storage import storable
from ..workspace import Workspace
from . import metrics
from .metrics import RANKING_METRICS, RATING_K, Estimate, estimate
from .splits import BOTH_COLD, COLD_ITEM, COLD_USER, WARM, Cases, Split, protocol_for, splits

Progress = Callable[[str], None]
Key = tuple[str, int | None]  # a metric and its k


@storable
@dataclass(frozen=True)
class Candidate:
    model: Model
    partner: Model | None = None
    share: float = 0.0  # the partner's

    @cached_property
    def key(self) -> str:
        return f"{self.model.model_dump_json()} {self.partner and self.partner.model_dump_json()} {self.share}"

    @property
    def models(self) -> list[Model]:
        return [self.model, *([self.partner] if self.partner else [])]

    def settings(self) -> dict[str, Any]:
        blend = {"blended_with": self.partner.model_dump(), "share": self.share} if self.partner else {}
        return self.model.model_dump() | blend

    def describe(self) -> str:
        return self.model.describe() + (f" with {self.share:.0%} {self.partner.describe()}" if self.partner else "")


@dataclass(frozen=True)
class Sample:
    values: Array
    units: Array  # the user or item of each value, as a hash of its id


@dataclass(frozen=True)
class Outcome:
    """One candidate on one cohort of one split."""

    samples: dict[Key, Sample]
    lists: Array | None = None
    candidates: int = 0  # how many entries the lists could draw on


class Trials:
    """After `reserve`, a third of the test users (or items) serve only the report, and the rest only choices."""

    def __init__(
        self,
        data: Dataset,
        plan: Evaluation,
        options: ListOptions,
        workspace: Workspace,
        hidden_share: float = 0,
        progress: Progress = lambda _: None,
        fewest_in_time: int = 1,
    ) -> None:
        """With fewer warm cases than `fewest_in_time`, the default protocol becomes holdout."""
        self.data, self.plan, self.workspace, self._progress = data, plan, workspace, progress
        self._options = options.but(new_item_slots=min(options.new_item_slots, *plan.k))
        self.protocol = protocol_for(data, plan)
        self.splits = splits(data, plan, options.repeat_items, hidden_share)
        if not plan.protocol and self.protocol == "temporal" and self.size(WARM) < fewest_in_time:
            self.protocol, self.plan = "holdout", plan.but(protocol="holdout")
            self.splits = splits(data, self.plan, options.repeat_items, hidden_share)
        self.reserved, self.fit_count = False, 0
        self._fits: dict[tuple[int, str], Fitted] = {}
        self._outcomes: dict[tuple[str, str], list[Outcome]] = {}

    @property
    def cohorts(self) -> list[str]:
        return [cohort for cohort in (WARM, COLD_USER, COLD_ITEM, BOTH_COLD) if self.size(cohort)]

    @property
    def goal(self) -> Key:
        return ("rmse", None) if self.protocol == "ratings" else (self.plan.metric, self.plan.k[0])

    def size(self, cohort: str) -> int:
        return sum(len(split.cases[cohort].rows) for split in self.splits if cohort in split.cases)

    def reserve(self) -> None:
        self.reserved = True

    @staticmethod
    def is_reported(units: Array) -> Array:
        return units % 3 == 0

    def has_tried(self, candidate: Candidate, cohort: str) -> bool:
        return (candidate.key, cohort) in self._outcomes

    def has_fit(self, model: Model) -> bool:
        fitted = self._fits.get((0, model.fit_key()))
        return fitted is not None and fitted.settings.covering(model) is fitted.settings

    def run(
        self, candidates: Iterable[Candidate], cohorts: Sequence[str] | None = None, keep_fits: bool = False
    ) -> None:
        cohorts, groups = cohorts or self.cohorts, {}
        for candidate in candidates:
            if not all(self.has_tried(candidate, cohort) for cohort in cohorts):
                groups.setdefault(candidate.model.fit_key(), {})[candidate.key] = candidate
        for group in groups.values():
            widest = reduce(lambda a, b: a.covering(b), (candidate.model for candidate in group.values()))
            self._progress(widest.describe())
            found: dict[tuple[str, str], list[Outcome]] = {}
            for number, split in enumerate(self.splits):
                before = dict(self._fits)
                self._fitted(number, widest)
                for candidate in group.values():
                    recommender = self._recommender(number, candidate)
                    for cohort in cohorts:
                        if cohort in split.cases and not self.has_tried(candidate, cohort):
                            found.setdefault((candidate.key, cohort), []).append(
                                self._outcome(recommender, split, cohort)
                            )
                if not keep_fits:
                    self._fits = before
            self._outcomes |= found

    def keep_only(self, models: Iterable[Model]) -> None:
        wanted = {model.fit_key() for model in models}
        self._fits = {key: fitted for key, fitted in self._fits.items() if key[1] in wanted}

    def keys(self, candidate: Candidate, cohort: str) -> list[Key]:
        return list(self._outcomes[candidate.key, cohort][0].samples)

    def sample(self, candidate: Candidate, cohort: str, key: Key, report: bool) -> Sample:
        samples = [outcome.samples[key] for outcome in self._outcomes[candidate.key, cohort]]
        values, units = np.concatenate([s.values for s in samples]), np.concatenate([s.units for s in samples])
        wanted = self.is_reported(units) == report if self.reserved else slice(None)
        return Sample(values[wanted], units[wanted])

    def coverage(self, candidate: Candidate, cohort: str, k: int) -> float:
        outcomes = self._outcomes[candidate.key, cohort]
        return float(np.mean([metrics.coverage(o.lists[:, :k], o.candidates) for o in outcomes if o.lists is not None]))

    def merit(self, candidate: Candidate, cohort: str, against: Candidate | None = None) -> Estimate:
        """The goal on the cases that choices may use, higher being better; with `against`, the paired gain."""
        own = self.sample(candidate, cohort, self.goal, report=False)
        values = own.values - (self.sample(against, cohort, self.goal, report=False).values if against else 0)
        found = estimate(-values if self.protocol == "ratings" else values, own.units)
        return found if found.units else Estimate(0.0, 0.0)

    def best(self, candidates: Sequence[Candidate], cohort: str) -> Candidate:
        """The first of equals."""
        return max(candidates, key=lambda candidate: self.merit(candidate, cohort).value)

    def _fitted(self, number: int, model: Model) -> Fitted:
        fitted = self._fits.get(key := (number, model.fit_key()))
        if fitted is None or fitted.settings.covering(model) is not fitted.settings:
            self._fits[key] = fitted = model.fit(self.splits[number].train, self.workspace)
            self.fit_count += 1
        return fitted.variant(model)

    def _recommender(self, number: int, candidate: Candidate) -> Recommender:
        recommender = Recommender.of(self.splits[number].train, self._options, self._fitted(number, candidate.model))
        if candidate.partner:
            return recommender.blended(self._fitted(number, candidate.partner), candidate.share)
        return recommender

    def units(self, cases: Cases, of_items: bool) -> Array:
        def hashes() -> Array:
            ids = (self.data.items if of_items else self.data.users).ids.take(cases.rows)
            return pd.util.hash_array(ids.to_numpy(zero_copy_only=False))

        return self.workspace.once(cases.rows, "units", hashes)

    def _outcome(self, recommender: Recommender, split: Split, cohort: str) -> Outcome:
        cases, train = split.cases[cohort], split.train
        if self.protocol == "ratings":
            return _rating_outcome(recommender.warm, cases, self.units(cases, of_items=False))
        if of_items := cohort == COLD_ITEM:
            lists = recommender.audiences(cases.rows, max(self.plan.k)).columns
            counts, population, side = train.user_counts, np.count_nonzero(train.item_counts), train.users
        else:
            lists = recommender.recommendations(cases.rows, max(self.plan.k)).columns
            counts, population, side = train.item_counts, np.count_nonzero(train.user_counts), train.items
        return ranking_outcome(
            lists,
            cases,
            self.units(cases, of_items),
            self.plan.k,
            split.one_truth,
            counts,
            int(population),
            int(side.eligible.sum()),
        )


def ranking_outcome(
    lists: Array,
    cases: Cases,
    units: Array,
    ks: Sequence[int],
    one_truth: bool,
    counts: Array,
    population: int,
    candidates: int,
) -> Outcome:
    hit, relevant, samples = metrics.hits(lists, cases.truth), row_counts(cases.truth), {}
    for k in ks:
        for metric in RANKING_METRICS:
            samples[metric, k] = Sample(metrics.ranking_metric(metric, hit[:, :k], relevant, one_truth), units)
        samples["novelty", k] = Sample(metrics.novelty(lists[:, :k], counts, population), units)
    return Outcome(samples, lists, candidates)


def _rating_outcome(fitted: Fitted, cases: Cases, units: Array) -> Outcome:
    if not isinstance(fitted, FittedFactors) or not fitted.problem.ratings:
        raise InputError(
            f"{fitted.settings.describe()} predicts no ratings. The ratings protocol takes cmf and offsets."
        )
    rows, enough = entry_rows(cases.truth), row_counts(cases.truth) >= RATING_K
    predicted = fitted.predict_at(cases.rows[rows], cases.truth.indices)
    squares = Sample(np.square(predicted - cases.truth.data, dtype=np.float64), units[rows])
    ordering = Sample(metrics.rating_ndcg(cases.truth, predicted)[enough], units[enough])
    return Outcome({("rmse", None): squares, ("rating_ndcg", RATING_K): ordering})
