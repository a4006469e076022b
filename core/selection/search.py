"""Hill climbing over settings within a budget of estimated work, so that the same data gives the same choice.

Work is in the units of `Model.fit_work`: about one second on two cores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..data.dataset import Dataset
from ..data.splits import COLD_ITEM
from ..evaluation.baseline import pace_days
from ..evaluation.candidates import Candidate
from ..evaluation.trials import Trials
from ..models.base import Model

PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)
# How many standard errors of the paired difference a change must win by.
CLEARLY = 1.0  # if it makes the model more complex
SLIGHTLY = 0.3  # if it is a step along one setting
AT_ALL = 0.0  # if neither value is the simpler


def _audience_work(data: Dataset, items: int) -> float:
    """Of audiences for so many new items."""
    mixing_known_items = (data.items.features.matrix.nnz + 10 * len(data.items)) * 2e-9
    summing_their_users = data.like_count * 5e-11
    ranking = len(data.users) * 4e-9
    return items * (mixing_known_items + summing_their_users + ranking)


@dataclass(frozen=True)
class Finalists:
    """What one cohort's search ended with."""

    bests: dict[str, Candidate]  # of each family, simplest first
    winner: str
    trials: Trials | None = None  # None if they were not compared


class Search:
    """For one cohort. Its caller sets `budget`, and each candidate tried takes its work from that."""

    def __init__(self, trials: Trials, cohort: str) -> None:
        self.trials = trials
        self.cohort = cohort
        self.budget = 0.0
        self.protected: list[Model] = []  # whose fits are still wanted

    @property
    def pace(self) -> float:
        """In days; 0 if the splits are not in time."""
        return pace_days(self.trials.data) if self.trials.protocol == "temporal" else 0.0

    def simplest_best(self, bests: Mapping[str, Candidate]) -> str:
        """The first that the best does not clearly beat."""
        best = self.trials.best(list(bests.values()), self.cohort)
        return next(name for name, candidate in bests.items() if not self.beats(best, candidate))

    def best_of(self, candidates: Sequence[Candidate]) -> Candidate | None:
        """Tries those that suit the data. None if none does, or if together they are over the budget."""
        usable = [candidate for candidate in candidates if self._is_usable(candidate)]
        if not usable:
            return None
        work = self._work(usable)
        if work > self.budget:
            return None
        self.budget -= work
        self.trials.run(usable, [self.cohort], keep_fits=True)
        return self.trials.best(usable, self.cohort)

    def beats(self, challenger: Candidate, holder: Candidate, margin: float = CLEARLY) -> bool:
        gain = self.trials.validation_score(challenger, self.cohort, against=holder)
        return gain.value > margin * gain.error

    def challenge(self, holder: Candidate, changes: Sequence[Mapping[str, Any]], margin: float = CLEARLY) -> Candidate:
        """The best of `holder` with each of these changes if it wins by the margin; else `holder`."""
        challenger = self.best_of([replace(holder, model=holder.model.but(**change)) for change in changes])
        winner = challenger if challenger and self.beats(challenger, holder, margin) else holder
        self.trials.keep_only([*winner.models, *self.protected])
        return winner

    def climb(self, holder: Candidate, axes: Mapping[str, Sequence[Any]]) -> Candidate:
        """Along each setting in turn, step up while that helps; if the first step does not, down."""
        for setting, values in axes.items():
            start = values.index(holder.settings()[setting])
            climbed = self._walk(holder, setting, values[start + 1 :])
            if climbed is holder:
                climbed = self._walk(holder, setting, values[:start][::-1])
            holder = climbed
        return holder

    def _walk(self, holder: Candidate, setting: str, values: Sequence[Any]) -> Candidate:
        """Until a value does not help."""
        for value in values:
            winner = self.challenge(holder, [{setting: value}], SLIGHTLY)
            if winner is holder:
                break
            holder = winner
        return holder

    def _is_usable(self, candidate: Candidate) -> bool:
        return not any(model.why_unusable(self.trials.data, self.trials.workspace) for model in candidate.models)

    def _work(self, candidates: Sequence[Candidate]) -> float:
        """Of the lists and fits that have not been made yet."""
        trials = self.trials
        untried = [candidate for candidate in candidates if not trials.has_tried(candidate, self.cohort)]
        list_work = 0.0
        fit_work: dict[str, float] = {}  # by `fit_key`: the widest fit serves the rest
        for candidate in untried:
            for model in candidate.models:
                list_work += self._list_work(model)
                if not trials.has_fit(model):
                    key = model.fit_key()
                    fit_work[key] = max(fit_work.get(key, 0), model.fit_work(trials.data))
        return list_work + len(trials.splits) * sum(fit_work.values())

    def _list_work(self, model: Model) -> float:
        cases = self.trials.size(self.cohort)
        if self.cohort == COLD_ITEM:
            return _audience_work(self.trials.data, cases)
        return model.list_work(self.trials.data, cases)
