"""Hill climbing over settings within a budget of estimated work, so that the same data gives the same choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..data.dataset import Dataset
from ..evaluation.baseline import pace_days
from ..evaluation.candidates import Candidate
from ..evaluation.splits import COLD_ITEM
from ..evaluation.trials import Trials
from ..models.alternating import Alternating
from ..models.base import Model
from ..models.ease import Ease
from ..models.hybrid_svd import PureSVD

PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)


def fit_work(model: Model, data: Dataset) -> float:
    """In units of about one second on two cores."""
    (users, items), pairs, cells = data.shape, data.like_count, data.items.features.matrix.nnz
    if isinstance(model, PureSVD):
        basis = min(3 * model.rank + 300, users, items)
        return basis * (
            (pairs + 4 * cells + 8 * (users + items)) * 9e-11 + min(users, items) * basis * 3e-11 + basis**2 * 1.5e-10
        )
    if isinstance(model, Alternating):
        return (model.iterations + 2) * model.depth * (pairs + (users + items + cells / 4) * model.depth / 2) * 1.6e-10
    if isinstance(model, Ease):
        return items**3 * 5e-12 + items**2 * 1.5e-8 + float((data.user_counts.astype(float) ** 2).sum()) * 3e-10
    return pairs * 1e-8


def list_work(model: Model, data: Dataset, users: int) -> float:
    items, history = len(data.items), data.like_count / max((data.user_counts > 0).sum(), 1)
    if isinstance(model, Ease):
        return users * items * (history * 4e-11 + 8e-10) + items**2 * 3e-9
    depth = model.depth if isinstance(model, Alternating) else getattr(model, "rank", 1)
    return (users * 5e-12 + 1e-8) * items * (depth + 16) + users * history * depth * 5e-10


def audience_work(data: Dataset, items: int) -> float:
    return items * (
        (data.items.features.matrix.nnz + 10 * len(data.items)) * 2e-9
        + data.like_count * 5e-11
        + len(data.users) * 4e-9
    )


@dataclass(frozen=True)
class Finalists:
    bests: dict[str, Candidate]  # of each family, simplest first
    winner: str
    trials: Trials | None = None  # None if they were not compared


class Search:
    """For one cohort."""

    def __init__(self, trials: Trials, cohort: str) -> None:
        self.trials, self.cohort, self.budget = trials, cohort, 0.0
        self.protected: list[Model] = []  # whose fits are still wanted

    @property
    def pace(self) -> float:
        """In days; 0 if the splits are not in time."""
        return pace_days(self.trials.data) if self.trials.protocol == "temporal" else 0.0

    def simplest_best(self, bests: Mapping[str, Candidate]) -> str:
        """The first that the best does not clearly beat."""
        best = self.trials.best(list(bests.values()), self.cohort)
        return next(name for name, candidate in bests.items() if not self.beats(best, candidate))

    def work(self, candidates: Sequence[Candidate]) -> float:
        trials, fits, total = self.trials, {}, 0.0
        for candidate in candidates:
            for model in () if trials.has_tried(candidate, self.cohort) else candidate.models:
                cases = trials.size(self.cohort)
                total += (
                    audience_work(trials.data, cases)
                    if self.cohort == COLD_ITEM
                    else list_work(model, trials.data, cases)
                )
                if not trials.has_fit(model):
                    fits[model.fit_key()] = max(fits.get(model.fit_key(), 0), fit_work(model, trials.data))
        return total + len(trials.splits) * sum(fits.values())

    def tried(self, candidates: Sequence[Candidate]) -> Candidate | None:
        """The best of these, or None if they do not suit the data or the allowance."""
        trials = self.trials
        usable = [
            c for c in candidates if not any(model.why_unusable(trials.data, trials.workspace) for model in c.models)
        ]
        if not usable or (work := self.work(usable)) > self.budget:
            return None
        self.budget -= work
        trials.run(usable, [self.cohort], keep_fits=True)
        return trials.best(usable, self.cohort)

    def beats(self, challenger: Candidate | None, holder: Candidate, errors: float = 1.0) -> bool:
        """By more than this many standard errors of the paired difference."""
        gain = challenger and self.trials.validation_score(challenger, self.cohort, holder)
        return bool(gain and gain.value > errors * gain.error)

    def challenge(self, holder: Candidate, changes: Sequence[Mapping[str, Any]], errors: float = 1.0) -> Candidate:
        """The best of `holder` with each of these changes if it clearly wins; else `holder`, which is simpler."""
        best = self.tried([replace(holder, model=holder.model.but(**change)) for change in changes])
        winner = best if best and self.beats(best, holder, errors) else holder
        self.trials.keep_only([*winner.models, *self.protected])
        return winner

    def climb(self, holder: Candidate, axes: Mapping[str, Sequence[Any]]) -> Candidate:
        """Along each axis in turn, step up while that helps; if the first step does not, down."""
        for name, values in axes.items():
            start = values.index(getattr(holder.model, name))
            for path in (values[start + 1 :], values[:start][::-1]):
                for value in path:
                    holder = self.challenge(holder, [{name: value}], errors=0.3)
                    if getattr(holder.model, name) != value:
                        break
                if getattr(holder.model, name) != values[start]:
                    break
        return holder
