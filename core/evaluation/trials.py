"""Trying candidates on splits, with no fit made twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ..data.dataset import Dataset
from ..distributed.executor import Handle
from ..linalg.matrices import Array
from ..models.base import Model
from ..models.workspace import Workspace
from ..settings import Evaluation, ListOptions
from . import metrics
from .candidates import Candidate
from .folds import Fold, Key, Outcome, Sample
from .metrics import Estimate, estimate
from .splits import BOTH_COLD, COLD_ITEM, COLD_USER, WARM, protocol_for, splits

Progress = Callable[[str], None]


@dataclass(frozen=True)
class _Fit:
    settings: Model
    fitted: Handle
    slot: int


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
        self.reserved, self.fit_count, self._executor = False, 0, workspace.executor
        self._fits: dict[tuple[int, str], _Fit] = {}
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

    def has_fit(self, model: Model, split: int = 0) -> bool:
        fit = self._fits.get((split, model.fit_key()))
        return fit is not None and fit.settings.covering(model) is fit.settings

    def run(
        self, candidates: Iterable[Candidate], cohorts: Sequence[str] | None = None, keep_fits: bool = False
    ) -> None:
        cohorts, groups, pending = cohorts or self.cohorts, {}, []
        for candidate in candidates:
            if not all(self.has_tried(candidate, cohort) for cohort in cohorts):
                groups.setdefault(candidate.model.fit_key(), {})[candidate.key] = candidate
        for group in groups.values():
            widest = reduce(lambda a, b: a.covering(b), (candidate.model for candidate in group.values()))
            self._progress(widest.describe())
            for number, split in enumerate(self.splits):
                before = dict(self._fits)
                slot = self._fit(number, widest, keep_fits).slot
                for candidate in group.values():
                    wanted = [name for name in cohorts if name in split.cases and not self.has_tried(candidate, name)]
                    fits = (self._fit(number, model, keep_fits).fitted for model in candidate.models)
                    found = self._executor.run(Fold.outcomes, self._exams[number], candidate, wanted, *fits, slot=slot)
                    pending.append((candidate, found))
                if not keep_fits:
                    self._fits = before
        outcomes = list(self._executor.results(found for _, found in pending))
        for (candidate, _), found in zip(pending, outcomes, strict=True):
            for cohort, outcome in found.items():
                self._outcomes.setdefault((candidate.key, cohort), []).append(outcome)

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

    def validation_score(self, candidate: Candidate, cohort: str, against: Candidate | None = None) -> Estimate:
        """The goal on the cases that choices may use, higher being better; with `against`, the paired gain."""
        own = self.sample(candidate, cohort, self.goal, report=False)
        values = own.values - (self.sample(against, cohort, self.goal, report=False).values if against else 0)
        found = estimate(-values if self.protocol == "ratings" else values, own.units)
        return found if found.units else Estimate(0.0, 0.0)

    def best(self, candidates: Sequence[Candidate], cohort: str) -> Candidate:
        """The first of equals."""
        return max(candidates, key=lambda candidate: self.validation_score(candidate, cohort).value)

    def _fit(self, number: int, model: Model, keep: bool) -> _Fit:
        """One that serves `model`, on the split of this number."""
        if not self.has_fit(model, number):
            slot, exam = self.fit_count, self._exams[number]
            fitted = self._executor.run(Fold.fit, exam, model, self.workspace, slot=slot, keep=keep)
            self._fits[number, model.fit_key()] = _Fit(model, fitted, slot)
            self.fit_count += 1
        return self._fits[number, model.fit_key()]

    @cached_property
    def _exams(self) -> list[Handle]:
        predicts = self.protocol == "ratings"
        exams = (Fold(split, self._options, self.plan.k, predicts) for split in self.splits)
        return [self._executor.place(lambda exam=exam: exam, slot, keep=True) for slot, exam in enumerate(exams)]
