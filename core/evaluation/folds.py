"""Fitting a candidate on one split, and scoring it there. This is what a cluster's workers do in a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.side import Side
from ..data.splits import COLD_ITEM, WARM, Cases, Split
from ..errors import InputError
from ..linalg.matrices import Array, entry_rows, row_counts
from ..models.base import Model
from ..models.fitted import Fitted
from ..models.workspace import Workspace
from ..recommend.recommender import Recommender
from ..settings import ListOptions
from . import metrics
from .candidates import Candidate
from .contributions import losses_by_scorer
from .metrics import RANKING_METRICS, RATING_K

Key = tuple[str, int | None]  # a metric and its k


@dataclass(frozen=True)
class Sample:
    """One metric, case by case."""

    values: Array
    units: Array  # the user or item of each value, as a hash of its id

    @classmethod
    def joined(cls, samples: Sequence[Sample]) -> Sample:
        values = np.concatenate([sample.values for sample in samples])
        return cls(values, np.concatenate([sample.units for sample in samples]))


@dataclass(frozen=True)
class Outcome:
    """One candidate on one cohort of one split."""

    samples: dict[Key, Sample]
    lists: Array | None = None
    candidates: int = 0  # how many entries the lists could draw on


def units_of(side: Side, cases: Cases) -> Array:
    """Hashes of the ids, which are the same in every split."""
    return pd.util.hash_array(side.ids.take(cases.rows).to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Fold:
    """A split, and how candidates are scored on it."""

    split: Split
    options: ListOptions
    ks: Sequence[int]
    predicts_ratings: bool  # the other protocols rank

    def fit(self, model: Model, workspace: Workspace) -> Fitted:
        train = self.split.train
        scorer: Fitted | None = workspace.made_while_training(train, model.fit_key())
        if scorer and scorer.settings.covering(model) is scorer.settings:  # a ranker has fitted it already
            return scorer
        return model.fit(train, workspace)

    def losses_by_scorer(
        self, model: Model, fit: Fitted, goal: Key, is_wanted: Callable[[Array], Array]
    ) -> dict[str, Sample]:
        """On the warm cases whose units are wanted."""
        metric, k = goal
        everyone = self.split.cases[WARM]
        wanted = np.flatnonzero(is_wanted(self._units[WARM]))
        cases = Cases(everyone.rows[wanted], everyone.truth[wanted])
        recommender = self._recommender(fit.variant(model))
        losses = losses_by_scorer(recommender, cases, metric, k or 1, self.split.one_truth)
        return {scorer: Sample(values, self._units[WARM][wanted]) for scorer, values in losses.items()}

    def outcomes(self, candidate: Candidate, cohorts: Sequence[str], fit: Fitted) -> dict[str, Outcome]:
        """`fit` serves the candidate's model."""
        recommender = self._recommender(fit.variant(candidate.model))
        outcome = self._predicted if self.predicts_ratings else self._ranked
        return {cohort: outcome(recommender, cohort) for cohort in cohorts}

    def _recommender(self, fit: Fitted) -> Recommender:
        warm, cold_users, cold_items = fit.by_cohort()
        return Recommender.of(self.split.train, self.options, warm, (cold_users, cold_items))

    @cached_property
    def _units(self) -> dict[str, Array]:
        train = self.split.train
        units = {}
        for cohort, cases in self.split.cases.items():
            rows_are_items = cohort == COLD_ITEM and not self.predicts_ratings
            units[cohort] = units_of(train.items if rows_are_items else train.users, cases)
        return units

    def _ranked(self, recommender: Recommender, cohort: str) -> Outcome:
        train = self.split.train
        cases = self.split.cases[cohort]
        if cohort == COLD_ITEM:
            lists = recommender.audiences(cases.rows, max(self.ks)).columns
            candidates = train.reachable
            popularity = train.user_counts
            population = np.count_nonzero(train.item_counts)
        else:
            lists = recommender.recommendations(cases.rows, max(self.ks)).columns
            candidates = train.items.eligible
            popularity = train.item_counts
            population = np.count_nonzero(train.user_counts)

        is_hit = metrics.hits(lists, cases.truth)
        relevant = row_counts(cases.truth)
        units = self._units[cohort]
        samples: dict[Key, Sample] = {}
        for k in self.ks:
            for metric in RANKING_METRICS:
                values = metrics.ranking_metric(metric, is_hit[:, :k], relevant, self.split.one_truth)
                samples[metric, k] = Sample(values, units)
            samples["novelty", k] = Sample(metrics.novelty(lists[:, :k], popularity, int(population)), units)
        return Outcome(samples, lists, int(candidates.sum()))

    def _predicted(self, recommender: Recommender, cohort: str) -> Outcome:
        fitted = recommender.warm
        if not fitted.predicts_ratings:
            raise InputError(
                f"{fitted.settings.describe()} predicts no ratings. The ratings protocol takes cmf and offsets."
            )
        cases = self.split.cases[cohort]
        units = self._units[cohort]
        case_of_rating = entry_rows(cases.truth)
        predicted = fitted.predict_at(cases.rows[case_of_rating], cases.truth.indices)
        squared_errors = np.square(predicted - cases.truth.data, dtype=np.float64)
        ndcg = metrics.rating_ndcg(cases.truth, predicted)
        has_enough = row_counts(cases.truth) >= RATING_K
        samples: dict[Key, Sample] = {
            ("rmse", None): Sample(squared_errors, units[case_of_rating]),
            ("rating_ndcg", RATING_K): Sample(ndcg[has_enough], units[has_enough]),
        }
        return Outcome(samples)
