"""What a search chose, and how the models compare on cases that the choice did not use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.splits import COLD_ITEM, COLD_USER, WARM
from ..errors import InputError
from ..models.workspace import Workspace
from ..storage import storable
from .baseline import ALL_TIME, VS_BASELINE, baseline_name, best_sellers, is_plain
from .candidates import Candidate
from .contributions import FROM
from .folds import Key, Sample
from .metrics import Estimate, estimate
from .trials import Trials

ROLES = (WARM, COLD_USER, COLD_ITEM)
_FEWEST_CASES = 50  # with fewer, a cold cohort follows the warm choice


@storable
@dataclass(frozen=True)
class Measurement:
    """A row of the metrics view."""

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
    """The candidate chosen for a cohort, and the name that it is reported under."""

    name: str
    candidate: Candidate


@dataclass(frozen=True)
class Findings:
    """One cohort's share of a Comparison."""

    measurements: list[Measurement]
    settings: dict[str, str]


@storable
@dataclass(frozen=True)
class Comparison:
    choice: dict[str, Pick]  # for each of ROLES
    measurements: tuple[Measurement, ...] = ()
    settings: dict[str, str] | None = None  # the best settings of each "name cohort"
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, choice: dict[str, Pick], findings: Sequence[Findings], notes: Sequence[str] = ()) -> Comparison:
        measurements = []
        settings = {}
        for of_cohort in findings:
            measurements += of_cohort.measurements
            settings |= of_cohort.settings
        return cls(choice, tuple(measurements), settings, tuple(notes))

    def including(self, found: Findings, notes: Sequence[str] = ()) -> Comparison:
        measurements = (*self.measurements, *found.measurements)
        settings = (self.settings or {}) | found.settings
        return replace(self, measurements=measurements, settings=settings, notes=(*self.notes, *notes))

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
        return any(row.metric.endswith(VS_BASELINE) for row in self.measurements)

    def _of_warm_choice(self, metric: str) -> Measurement | None:
        wanted = self.choice[WARM].name, WARM, metric
        return next((row for row in self.measurements if (row.model, row.cohort, row.metric) == wanted), None)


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

    choice: dict[str, Pick] = {}
    findings = []
    leading_cohort = trials.cohorts[0]  # warm, unless the protocol tests only newcomers
    for cohort in trials.cohorts:
        bests = {name: trials.best(grid, cohort) for name, grid in usable.items()}
        if cohort != leading_cohort and trials.protocol == "temporal" and trials.size(cohort) < _FEWEST_CASES:
            pick = choice[leading_cohort]
            bests[pick.name] = pick.candidate
        else:
            winner = max(bests, key=lambda name: trials.validation_score(bests[name], cohort).value)
            pick = Pick(winner, bests[winner])
        choice[cohort] = pick
        ablated = list(bests) if ablate_all else [pick.name]
        findings.append(report(trials, cohort, bests, pick.name, ablated))
    by_role = {role: choice.get(role, choice[leading_cohort]) for role in ROLES}
    return Comparison.of(by_role, findings, notes)


def usable_settings(name: str, grid: Sequence[Candidate], data: AnyDataset, workspace: Workspace) -> list[Candidate]:
    """Those that can be fitted to this data. It is an error if none can."""
    objections = [candidate.model.why_unusable(data, workspace) for candidate in grid]
    if all(objections):
        raise InputError(f"models.{name}: {objections[0]}")
    return [candidate for candidate, objection in zip(grid, objections, strict=True) if not objection]


def report(
    trials: Trials, cohort: str, bests: Mapping[str, Candidate], winner: str, ablated: Sequence[str]
) -> Findings:
    """Every metric, with paired differences from the winner, the baseline and, for `ablated`, having no features."""
    bests = dict(bests)
    baseline = None
    if trials.protocol != "ratings":
        sellers = best_sellers(trials, cohort)
        if bests.get("popular") != sellers:
            bests[baseline_name(bests)] = sellers
        plain = [sellers, *filter(is_plain, bests.values())]  # a configured one may be better still
        trials.run(plain, [cohort])
        baseline = trials.best(plain, cohort)

    featureless = {}
    if trials.data.has_side_information:
        with_features = [name for name in ablated if bests[name].model.uses_features]
        featureless = {name: bests[name].without_features(trials.data) for name in with_features}
    trials.run([*bests.values(), *featureless.values()], [cohort])

    measurements = []
    for name, candidate in bests.items():
        rivals = {
            "_vs_best": None if name == winner else bests[winner],
            "_vs_no_features": featureless.get(name),
        }
        estimates = _estimates(trials, cohort, candidate, rivals)
        if baseline:
            estimates |= _against_baseline(trials, cohort, candidate, baseline)
        if name == winner and cohort == WARM and baseline:
            estimates |= _by_scorer(trials, candidate)
        measurements += [
            measurement(name, trials.protocol, cohort, metric, k, result)
            for (metric, k), result in estimates.items()
            if np.isfinite(result.value)
        ]
    settings = {f"{name} {cohort}": candidate.describe() for name, candidate in bests.items()}
    return Findings(measurements, settings)


def measurement(model: str, protocol: str, cohort: str, metric: str, k: int | None, result: Estimate) -> Measurement:
    low, high = (bound if np.isfinite(bound) else None for bound in result.interval)
    return Measurement(model, protocol, cohort, metric, k, result.value, low, high)


def _estimates(
    trials: Trials, cohort: str, candidate: Candidate, rivals: Mapping[str, Candidate | None]
) -> dict[Key, Estimate]:
    """Each metric's mean, then the goal's difference from each rival. `rivals` are by the suffix of its name."""
    estimates = {}
    for key in trials.keys(candidate, cohort):
        sample = _reported_cases(trials, cohort, candidate, key)
        estimates[key] = estimate(sample.values, sample.units)
    goal, k = trials.goal
    for suffix, rival in rivals.items():
        if rival:
            estimates[goal + suffix, k] = _paired_difference(trials, cohort, candidate, rival)
    return estimates


def _against_baseline(trials: Trials, cohort: str, candidate: Candidate, baseline: Candidate) -> dict[Key, Estimate]:
    """What only the protocols that rank can measure."""
    estimates: dict[Key, Estimate] = {}
    for length in trials.plan.k:
        estimates["coverage", length] = Estimate(trials.coverage(candidate, cohort, length))
    goal, k = trials.goal
    estimates[goal + VS_BASELINE, k] = _paired_difference(trials, cohort, candidate, baseline)
    estimates["lift", k] = _ratio(trials, cohort, candidate, baseline)
    estimates["lift_over_all_time", k] = _ratio(trials, cohort, candidate, ALL_TIME)
    return estimates


def _by_scorer(trials: Trials, candidate: Candidate) -> dict[Key, Estimate]:
    goal, k = trials.goal
    losses = trials.losses_by_scorer(candidate)
    return {(goal + FROM + scorer, k): estimate(loss.values, loss.units) for scorer, loss in losses.items()}


def _paired_difference(trials: Trials, cohort: str, candidate: Candidate, rival: Candidate) -> Estimate:
    ours = _reported_cases(trials, cohort, candidate, trials.goal)
    theirs = _reported_cases(trials, cohort, rival, trials.goal)
    return estimate(ours.values - theirs.values, ours.units)


def _ratio(trials: Trials, cohort: str, candidate: Candidate, rival: Candidate) -> Estimate:
    ours = _reported_cases(trials, cohort, candidate, trials.goal)
    theirs = _reported_cases(trials, cohort, rival, trials.goal)
    return estimate(ours.values, ours.units, per=theirs.values)


def _reported_cases(trials: Trials, cohort: str, candidate: Candidate, key: Key) -> Sample:
    """Values whose mean is the metric."""
    sample = trials.sample(candidate, cohort, key, report=True)
    metric, _ = key
    if metric != "rmse" or not sample.values.any():
        return sample
    # RMSE is the root of a mean of squares. The root's tangent there has the same mean, and gives its standard error.
    rmse = np.sqrt(sample.values.mean())
    return Sample((rmse + sample.values / rmse) / 2, sample.units)
