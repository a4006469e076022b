"""What a search chose, and how the models compare on cases that the choice did not use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError
from ..models.workspace import Workspace
from ..storage import storable
from .baseline import ALL_TIME, VS_BASELINE, baseline_name, best_sellers, is_plain
from .candidates import Candidate
from .folds import Key
from .metrics import Estimate, estimate
from .splits import COLD_ITEM, COLD_USER, WARM
from .trials import Trials

ROLES = (WARM, COLD_USER, COLD_ITEM)
_FEWEST_CASES = 50  # with fewer, a cold cohort follows the warm choice


@storable
@dataclass(frozen=True)
class Measurement:
    model: str
    protocol: str
    cohort: str
    metric: str
    k: int | None
    value: float
    ci_low: float | None = None
    ci_high: float | None = None


@storable
@dataclass(frozen=True)
class Pick:
    name: str
    candidate: Candidate


@storable
@dataclass(frozen=True)
class Comparison:
    choice: dict[str, Pick]  # for each of ROLES
    measurements: tuple[Measurement, ...] = ()
    settings: dict[str, str] | None = None  # the best settings of each "name cohort"
    notes: tuple[str, ...] = ()

    @property
    def lift(self) -> Measurement | None:
        """The warm choice's quality as a multiple of the best plain list's: the gain to show."""
        return self._of_warm_choice("lift") if self._has_baseline else None

    @property
    def lift_over_all_time(self) -> Measurement | None:
        """The same over all-time best sellers. It moves less with the seasons, so runs are compared by it."""
        return self._of_warm_choice("lift_over_all_time" if self._has_baseline else "lift")

    @property
    def _has_baseline(self) -> bool:
        return any(found.metric.endswith(VS_BASELINE) for found in self.measurements)

    def _of_warm_choice(self, metric: str) -> Measurement | None:
        wanted = self.choice[WARM].name, WARM, metric
        return next((m for m in self.measurements if (m.model, m.cohort, m.metric) == wanted), None)


@dataclass(frozen=True)
class Findings:
    """One cohort's share of a Comparison."""

    measurements: list[Measurement]
    settings: dict[str, str]


def compare(trials: Trials, grids: Mapping[str, Sequence[Candidate]], ablate_all: bool = False) -> Comparison:
    """Search each named grid, and choose among the names for each cohort."""
    usable = {name: usable_settings(name, grid, trials.data, trials.workspace) for name, grid in grids.items()}
    notes = [
        f"{len(grids[name]) - len(grid)} settings of '{name}' are unsafe or too large for this data, and were skipped."
        for name, grid in usable.items()
        if len(grid) < len(grids[name])
    ]
    if not trials.splits:
        name, grid = next(iter(usable.items()))
        notes.append(f"There is too little data to evaluate on, so the first settings of '{name}' were taken.")
        return Comparison(dict.fromkeys(ROLES, Pick(name, grid[0])), notes=tuple(notes))
    if any(len(grid) > 1 for grid in usable.values()):
        trials.reserve()
    trials.run(candidate for grid in usable.values() for candidate in grid)
    choice, measurements, settings = {}, [], {}
    for cohort in trials.cohorts:
        bests = {name: trials.best(grid, cohort) for name, grid in usable.items()}
        winner = max(bests, key=lambda name: trials.validation_score(bests[name], cohort).value)
        if choice and trials.protocol == "temporal" and trials.size(cohort) < _FEWEST_CASES:
            winner = (followed := next(iter(choice.values()))).name
            bests[winner] = followed.candidate
        choice[cohort] = Pick(winner, bests[winner])
        findings = report(trials, cohort, bests, winner, list(bests) if ablate_all else [winner])
        measurements += findings.measurements
        settings |= findings.settings
    first = next(iter(choice.values()))
    return Comparison({role: choice.get(role, first) for role in ROLES}, tuple(measurements), settings, tuple(notes))


def usable_settings(name: str, grid: Sequence[Candidate], data: Dataset, workspace: Workspace) -> list[Candidate]:
    objections = [candidate.model.why_unusable(data, workspace) for candidate in grid]
    if all(objections):
        raise InputError(f"models.{name}: {objections[0]}")
    return [candidate for candidate, why_unusable in zip(grid, objections, strict=True) if not why_unusable]


def report(
    trials: Trials, cohort: str, bests: Mapping[str, Candidate], winner: str, ablated: Sequence[str]
) -> Findings:
    """Every metric, with paired differences from the winner, the baseline and, for `ablated`, having no features."""
    data, bests, baseline = trials.data, dict(bests), None
    if trials.protocol != "ratings":
        ours = best_sellers(trials, cohort)
        if bests.get("popular") != ours:
            bests[baseline_name(bests)] = ours
        plain = [ours, *filter(is_plain, bests.values())]  # one of the user's own may be better still
        trials.run(plain, [cohort])
        baseline = trials.best(plain, cohort)
    bare = {
        name: Candidate(
            best.model.without_features(data), best.partner and best.partner.without_features(data), best.share
        )
        for name in (ablated if data.has_side_information else ())
        if (best := bests[name]).model.uses_features
    }
    trials.run([*bests.values(), *bare.values()], [cohort])
    goal, k = trials.goal

    def rows(name: str, best: Candidate) -> Iterator[tuple[str, int | None, Estimate]]:
        for key in trials.keys(best, cohort):
            yield *key, _reported(trials, cohort, key, best)
        if name != winner:
            yield f"{goal}_vs_best", k, _reported(trials, cohort, trials.goal, best, bests[winner])
        if name in bare:
            yield f"{goal}_vs_no_features", k, _reported(trials, cohort, trials.goal, best, bare[name])
        if baseline:
            for length in trials.plan.k:
                yield "coverage", length, Estimate(trials.coverage(best, cohort, length))
            yield goal + VS_BASELINE, k, _reported(trials, cohort, trials.goal, best, baseline)
            yield "lift", k, _ratio(trials, cohort, best, baseline)
            yield "lift_over_all_time", k, _ratio(trials, cohort, best, ALL_TIME)

    measurements = [
        measurement(name, trials.protocol, cohort, metric, length, found)
        for name, best in bests.items()
        for metric, length, found in rows(name, best)
        if np.isfinite(found.value)
    ]
    return Findings(measurements, {f"{name} {cohort}": best.describe() for name, best in bests.items()})


def _ratio(trials: Trials, cohort: str, candidate: Candidate, against: Candidate) -> Estimate:
    above = trials.sample(candidate, cohort, trials.goal, report=True)
    below = trials.sample(against, cohort, trials.goal, report=True)
    return estimate(above.values, above.units, below.values)


def measurement(model: str, protocol: str, cohort: str, metric: str, k: int | None, found: Estimate) -> Measurement:
    low, high = (bound if np.isfinite(bound) else None for bound in found.interval)
    return Measurement(model, protocol, cohort, metric, k, found.value, low, high)


def _reported(
    trials: Trials, cohort: str, key: Key, candidate: Candidate, against: Candidate | None = None
) -> Estimate:
    """The mean, or the paired difference of means. RMSE is the root of a mean, so it is linearised first."""

    def cases(of: Candidate) -> tuple[np.ndarray, np.ndarray]:
        sample = trials.sample(of, cohort, key, report=True)
        if key[0] != "rmse" or not sample.values.any():
            return sample.values, sample.units
        root = np.sqrt(sample.values.mean())
        return (root + sample.values / root) / 2, sample.units

    values, units = cases(candidate)
    return estimate(values - (cases(against)[0] if against else 0), units)
