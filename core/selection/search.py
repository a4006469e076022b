"""Comparing a few candidates for one cohort, on the cases that choices may use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..data.any_dataset import AnyDataset
from ..data.splits import WARM
from ..evaluation.baseline import pace_days
from ..evaluation.candidates import Candidate
from ..evaluation.trials import Trials
from ..models.ranker.lessons import Learned

# How many standard errors of the paired difference a challenger must win by.
CLEARLY = 1.0  # if it is more complex, or usually worse
SLIGHTLY = 0.3  # if it is a single model against the ranker, which usually wins
AT_ALL = 0.0  # if neither is to be preferred


@dataclass(frozen=True)
class Finalists:
    """What one cohort's search ended with."""

    bests: dict[str, Candidate]  # of each family, simplest first
    winner: str
    trials: Trials | None = None  # None if they were not compared


@dataclass(frozen=True)
class Search:
    trials: Trials
    cohort: str

    @property
    def pace(self) -> float:
        """In days; 0 if the splits are not in time."""
        return pace_days(self.trials.data) if self.trials.protocol == "temporal" else 0.0

    def best_of(self, candidates: Sequence[Candidate]) -> Candidate | None:
        """Tries those that suit the data. None if none does."""
        trials = self.trials
        usable = [each for each in candidates if not each.model.why_unusable(trials.data, trials.workspace)]
        if not usable:
            return None
        trials.run(usable, [self.cohort], keep_fits=True)
        return trials.best(usable, self.cohort)

    def beats(self, challenger: Candidate, holder: Candidate, margin: float = CLEARLY) -> bool:
        gain = self.trials.validation_score(challenger, self.cohort, against=holder)
        return gain.value > margin * gain.error

    def challenge(self, holder: Candidate, changes: Sequence[Mapping[str, Any]], margin: float = CLEARLY) -> Candidate:
        """The best of `holder` with each of these changes if it wins by the margin; else `holder`."""
        challenger = self.best_of([replace(holder, model=holder.model.but(**change)) for change in changes])
        return challenger if challenger and self.beats(challenger, holder, margin) else holder

    def simplest_best(self, bests: Mapping[str, Candidate]) -> str:
        """The first that the best does not clearly beat."""
        best = self.trials.best(list(bests.values()), self.cohort)
        return next(name for name, candidate in bests.items() if not self.beats(best, candidate))

    def both_forms(self, ranker: Learned, full: AnyDataset) -> dict[str, Candidate]:
        """The ranker with its hidden layer and without, tried. Empty if it would not fit the `full` data."""
        if ranker.why_unusable(full, self.trials.workspace):
            return {}
        forms = {"ranker": Candidate(ranker), "linear ranker": Candidate(ranker.but(linear=True))}
        self.best_of(list(forms.values()))
        return forms

    def finalists(self, singles: dict[str, Candidate], best_single: str, ranked: dict[str, Candidate]) -> Finalists:
        """The ranker holds its place unless its linear form, or a single model, does better."""
        winner = best_single
        if ranked:
            winner = "linear ranker" if self.beats(ranked["linear ranker"], ranked["ranker"]) else "ranker"
            margin = SLIGHTLY if self.cohort == WARM else AT_ALL
            if any(self.beats(single, ranked[winner], margin) for single in singles.values()):
                winner = max(singles, key=lambda name: self.trials.validation_score(singles[name], self.cohort).value)
        return Finalists(singles | ranked, winner, self.trials)
