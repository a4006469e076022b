"""Trying candidates on splits, with no fit made twice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.splits import BOTH_COLD, COLD_ITEM, COLD_USER, WARM, Split, protocol_for, splits
from ..distributed.executor import Handle
from ..linalg.matrices import Array
from ..models.base import Model
from ..models.fitted import Fitted
from ..models.workspace import Workspace
from ..settings import Evaluation, ListOptions
from . import metrics
from .candidates import Candidate, widest_settings
from .folds import Fold, Key, Outcome, Sample
from .metrics import Estimate, estimate

Progress = Callable[[str], None]


@dataclass(frozen=True)
class _Fit:
    settings: Model
    fitted: Handle
    slot: int  # the worker that holds it


class Trials:
    """The splits of one dataset, and how each candidate tried so far did on them.

    After `reserve`, a third of the test users (or items) serve only the report, and the rest only choices.
    """

    def __init__(
        self,
        data: Dataset,
        plan: Evaluation,
        options: ListOptions,
        workspace: Workspace,
        progress: Progress = lambda _: None,
        given: Iterator[Split] | None = None,
    ) -> None:
        """`given` splits stand in for those of the plan's protocol."""
        self.data = data
        self.plan = plan
        self.workspace = workspace
        self.protocol = protocol_for(data, plan)
        self.splits = splits(data, plan, options.repeat_items, given)
        self.reserved = False
        self.fit_count = 0
        self._options = options.but(new_item_slots=min(options.new_item_slots, *plan.k))
        self._progress = progress
        self._executor = workspace.executor
        self._fits: dict[tuple[int, str], _Fit] = {}  # by split and `fit_key`
        self._outcomes: dict[tuple[str, str], list[Outcome]] = {}  # by candidate and cohort, one for each split

    @property
    def cohorts(self) -> list[str]:
        return [cohort for cohort in (WARM, COLD_USER, COLD_ITEM, BOTH_COLD) if self.size(cohort)]

    @property
    def goal(self) -> Key:
        """The metric that chooses."""
        return ("rmse", None) if self.protocol == "ratings" else (self.plan.metric, self.plan.k[0])

    def size(self, cohort: str) -> int:
        """The number of test cases in all splits."""
        return sum(len(split.cases[cohort].rows) for split in self.splits if cohort in split.cases)

    def reserve(self) -> None:
        self.reserved = True

    @staticmethod
    def is_reported(units: Array) -> Array:
        return units % 3 == 0

    def has_tried(self, candidate: Candidate, cohort: str) -> bool:
        return (candidate.key, cohort) in self._outcomes

    def has_fit(self, model: Model, split: int = 0) -> bool:
        """Whether one is kept that serves `model`."""
        fit = self._fits.get((split, model.fit_key()))
        return fit is not None and fit.settings.covering(model) is fit.settings

    def run(
        self, candidates: Iterable[Candidate], cohorts: Sequence[str] | None = None, keep_fits: bool = False
    ) -> None:
        """Score those not yet tried on these cohorts, by default all."""
        cohorts = cohorts or self.cohorts
        groups: dict[str, dict[str, Candidate]] = {}  # one fit serves each group
        for candidate in candidates:
            if not all(self.has_tried(candidate, cohort) for cohort in cohorts):
                groups.setdefault(candidate.model.fit_key(), {})[candidate.key] = candidate

        # All the work is handed out before any result is awaited, so that a cluster's workers run side by side.
        pending = []
        for group in groups.values():
            pending += self._submit(list(group.values()), cohorts, keep_fits)
        results = list(self._executor.results(handle for _, handle in pending))
        for (candidate, _), outcomes in zip(pending, results, strict=True):
            for cohort, outcome in outcomes.items():
                self._outcomes.setdefault((candidate.key, cohort), []).append(outcome)

    def losses_by_scorer(self, candidate: Candidate) -> dict[str, Sample]:
        """On the warm cases that serve the report. Empty unless the candidate is a ranker whose fits were kept."""
        handles = []
        for number, split in enumerate(self.splits):
            if WARM in split.cases and self.has_fit(candidate.model, number):
                fit = self._fits[number, candidate.model.fit_key()]
                arguments = self._folds[number], candidate.model, fit.fitted, self.goal, self.is_reported
                handles.append(self._executor.run(Fold.losses_by_scorer, *arguments, slot=fit.slot))
        by_split = list(self._executor.results(handles))
        scorers = dict.fromkeys(scorer for losses in by_split for scorer in losses)
        return {name: Sample.joined([losses[name] for losses in by_split if name in losses]) for name in scorers}

    def on_latest_split[T](self, work: Callable[..., T], model: Model, *arguments: Any) -> T:
        """work(its fold, the model fitted to it, *arguments), where that fit is. The arguments may be large."""
        fit = self._fit(0, model, keep=True)
        placed = self._executor.place(lambda: arguments, fit.slot)

        def run(fold: Fold, fitted: Fitted, rest: tuple[Any, ...]) -> T:
            return work(fold, fitted.variant(model), *rest)

        (result,) = self._executor.results([self._executor.run(run, self._folds[0], fit.fitted, placed, slot=fit.slot)])
        return result

    def keys(self, candidate: Candidate, cohort: str) -> list[Key]:
        """The metrics that were measured."""
        return list(self._outcomes[candidate.key, cohort][0].samples)

    def sample(self, candidate: Candidate, cohort: str, key: Key, report: bool) -> Sample:
        """The cases of all splits that serve the report, or else those that serve choices."""
        sample = Sample.joined([outcome.samples[key] for outcome in self._outcomes[candidate.key, cohort]])
        return self.reported(sample, report)

    def reported(self, sample: Sample, report: bool) -> Sample:
        if not self.reserved:
            return sample
        wanted = self.is_reported(sample.units) == report
        return Sample(sample.values[wanted], sample.units[wanted])

    def coverage(self, candidate: Candidate, cohort: str, k: int) -> float:
        """The mean over the splits."""
        shares = [
            metrics.coverage(outcome.lists[:, :k], outcome.candidates)
            for outcome in self._outcomes[candidate.key, cohort]
            if outcome.lists is not None
        ]
        return float(np.mean(shares))

    def validation_score(self, candidate: Candidate, cohort: str, against: Candidate | None = None) -> Estimate:
        """The goal on the cases that choices may use, higher being better; with `against`, the paired gain."""
        sample = self.sample(candidate, cohort, self.goal, report=False)
        values = sample.values
        if against:
            values = values - self.sample(against, cohort, self.goal, report=False).values
        if self.protocol == "ratings":  # these are squared errors
            values = -values
        score = estimate(values, sample.units)
        return score if score.units else Estimate(0.0, 0.0)

    def best(self, candidates: Sequence[Candidate], cohort: str) -> Candidate:
        """The first of equals."""
        return max(candidates, key=lambda candidate: self.validation_score(candidate, cohort).value)

    def _submit(
        self, group: Sequence[Candidate], cohorts: Sequence[str], keep_fits: bool
    ) -> list[tuple[Candidate, Handle]]:
        """On each split, one fit for the group, and each candidate's outcomes on the worker that holds it."""
        widest = widest_settings(candidate.model for candidate in group)
        self._progress(widest.describe())
        pending = []
        for number, split in enumerate(self.splits):
            earlier_fits = dict(self._fits)
            fit = self._fit(number, widest, keep_fits)
            for candidate in group:
                untried = [cohort for cohort in cohorts if not self.has_tried(candidate, cohort)]
                wanted = [cohort for cohort in untried if cohort in split.cases]
                fold = self._folds[number]
                outcomes = self._executor.run(Fold.outcomes, fold, candidate, wanted, fit.fitted, slot=fit.slot)
                pending.append((candidate, outcomes))
            if not keep_fits:
                self._fits = earlier_fits
                del fit  # or it would stay in memory during the next
        return pending

    def _fit(self, split: int, model: Model, keep: bool) -> _Fit:
        """One that serves `model`, on the split of this number."""
        if not self.has_fit(model, split):
            slot = self.fit_count  # the workers take turns
            fitted = self._executor.run(Fold.fit, self._folds[split], model, self.workspace, slot=slot, keep=keep)
            self._fits[split, model.fit_key()] = _Fit(model, fitted, slot)
            self.fit_count += 1
        return self._fits[split, model.fit_key()]

    @cached_property
    def _folds(self) -> list[Handle]:
        handles = []
        for slot, split in enumerate(self.splits):
            fold = Fold(split, self._options, self.plan.k, predicts_ratings=self.protocol == "ratings")
            handles.append(self._executor.place(lambda fold=fold: fold, slot, keep=True))
        return handles
