"""Fitting a candidate on one split, and scoring it there. This is what a cluster's workers do in a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.dataset import Side
from ..errors import InputError
from ..linalg.matrices import Array, entry_rows, row_counts
from ..models.alternating import FittedFactors
from ..models.base import Model
from ..models.fitted import Fitted
from ..models.workspace import Workspace
from ..recommend.recommender import Recommender
from ..settings import ListOptions
from . import metrics
from .candidates import Candidate
from .metrics import RANKING_METRICS, RATING_K
from .splits import COLD_ITEM, Cases, Split

Key = tuple[str, int | None]  # a metric and its k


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


def units_of(side: Side, cases: Cases) -> Array:
    return pd.util.hash_array(side.ids.take(cases.rows).to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Fold:
    split: Split
    options: ListOptions
    ks: Sequence[int]
    predicts: bool  # ratings, where the other protocols rank

    def fit(self, model: Model, workspace: Workspace) -> Fitted:
        return model.fit(self.split.train, workspace)

    def outcomes(self, candidate: Candidate, cohorts: Sequence[str], *fits: Fitted) -> dict[str, Outcome]:
        """`fits` serve the candidate's models."""
        fitted, *partners = (fit.variant(model) for fit, model in zip(fits, candidate.models, strict=True))
        recommender = Recommender.of(self.split.train, self.options, fitted)
        if partners:
            recommender = recommender.blended(partners[0], candidate.share)
        outcome = self._predicted if self.predicts else self._ranked
        return {cohort: outcome(recommender, cohort) for cohort in cohorts}

    @cached_property
    def _units(self) -> dict[str, Array]:
        train = self.split.train
        return {
            cohort: units_of(train.items if cohort == COLD_ITEM and not self.predicts else train.users, cases)
            for cohort, cases in self.split.cases.items()
        }

    def _ranked(self, recommender: Recommender, cohort: str) -> Outcome:
        cases, train, units, samples = self.split.cases[cohort], self.split.train, self._units[cohort], {}
        if cohort == COLD_ITEM:
            lists = recommender.audiences(cases.rows, max(self.ks)).columns
            counts, population = train.user_counts, np.count_nonzero(train.item_counts)
            candidates = train.reachable
        else:
            lists = recommender.recommendations(cases.rows, max(self.ks)).columns
            counts, population = train.item_counts, np.count_nonzero(train.user_counts)
            candidates = train.items.eligible
        hit, relevant = metrics.hits(lists, cases.truth), row_counts(cases.truth)
        for k in self.ks:
            for metric in RANKING_METRICS:
                values = metrics.ranking_metric(metric, hit[:, :k], relevant, self.split.one_truth)
                samples[metric, k] = Sample(values, units)
            samples["novelty", k] = Sample(metrics.novelty(lists[:, :k], counts, int(population)), units)
        return Outcome(samples, lists, int(candidates.sum()))

    def _predicted(self, recommender: Recommender, cohort: str) -> Outcome:
        fitted, cases, units = recommender.warm, self.split.cases[cohort], self._units[cohort]
        if not isinstance(fitted, FittedFactors) or not fitted.problem.ratings:
            raise InputError(
                f"{fitted.settings.describe()} predicts no ratings. The ratings protocol takes cmf and offsets."
            )
        rows, enough = entry_rows(cases.truth), row_counts(cases.truth) >= RATING_K
        predicted = fitted.predict_at(cases.rows[rows], cases.truth.indices)
        squares = Sample(np.square(predicted - cases.truth.data, dtype=np.float64), units[rows])
        ordering = Sample(metrics.rating_ndcg(cases.truth, predicted)[enough], units[enough])
        return Outcome({("rmse", None): squares, ("rating_ndcg", RATING_K): ordering})
