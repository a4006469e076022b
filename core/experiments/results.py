"""An experiment's figures, and what they say in a sentence."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..data.any_dataset import AnyDataset
from ..data.parsing.times import DAY
from ..linalg.matrices import Array
from . import statistics
from .assignment import Enrolment
from .outcomes import outcomes
from .settings import Experiment, Metric

_FEWEST_ACTIVE = 30  # users in the two arms together, before any interval is given
_MISMATCH = 0.001
_SMALLEST_GAIN = 0.02  # worth waiting for
_LARGEST_GAIN = 100  # beyond it, a percentage says only that the control is near 0
_LONGEST_DAYS = 365
_PLANNED_DAYS = (14, 28, 56)
_POWER = 0.8
_WORDS = {"conversion": "conversion", "events_per_user": "events per user", "amount_per_user": "amount per user"}


@dataclass(frozen=True)
class Result:
    """A row of the experiments view."""

    arm: str
    metric: Metric
    users: int
    value: float | None
    difference: float | None = None  # from the control
    ci_low: float | None = None
    ci_high: float | None = None


def results(enrolment: Enrolment, data: AnyDataset, as_of: int) -> tuple[list[Result], str]:
    """The rows and the sentence."""
    experiment = enrolment.experiment
    days = (as_of - enrolment.since.min(initial=as_of)) / DAY
    found = outcomes(data, enrolment.users, enrolment.since, as_of)
    rows = [
        row
        for metric in found.since
        for row in compared(enrolment, metric, found.since[metric], found.before[metric], days)
    ]
    deciding = [row for row in rows if row.metric == deciding_metric(experiment, list(found.since))]
    (control,) = (row for row in deciding if row.arm == experiment.control)
    verdicts = [_verdict(row, control, days) for row in deciding if row is not control]
    return rows, _mismatch(enrolment) or f"After {days:,.0f} days of '{experiment.name}', {'; and '.join(verdicts)}."


def deciding_metric(experiment: Experiment, known: list[Metric]) -> Metric:
    return experiment.metric or known[-1]


def compared(enrolment: Enrolment, metric: Metric, values: Array, predictors: Array, days: float) -> list[Result]:
    """An arm's value is the control's plus its difference."""
    names = enrolment.experiment.names
    is_control = enrolment.arms == names.index(enrolment.experiment.control)
    if not is_control.any():
        return [Result(name, metric, int((enrolment.arms == arm).sum()), None) for arm, name in enumerate(names)]
    values = statistics.capped(values)
    left = statistics.residuals(values, predictors)
    base = float(values.mean() + left[is_control].mean())
    rows = []
    for arm, name in enumerate(names):
        is_member = enrolment.arms == arm
        users = int(is_member.sum())
        if name == enrolment.experiment.control:
            rows.append(Result(name, metric, users, base))
        elif (gap := statistics.difference(left, is_member, is_control, enrolment.phases)) is None:
            rows.append(Result(name, metric, users, None))
        elif np.count_nonzero(values[is_member | is_control]) < _FEWEST_ACTIVE:
            rows.append(Result(name, metric, users, base + gap.value, gap.value))
        else:
            margin = statistics.boundary(days, len(names) - 1) * gap.error
            rows.append(
                Result(name, metric, users, base + gap.value, gap.value, gap.value - margin, gap.value + margin)
            )
    return rows


def _mismatch(enrolment: Enrolment) -> str | None:
    names = enrolment.experiment.names
    sizes = np.bincount(enrolment.arms, minlength=len(names))
    shares = np.array([[phase.get(name, 0) for name in names] for phase in enrolment.shares]).reshape(-1, len(names))
    expected = np.bincount(enrolment.phases, minlength=len(shares)) @ shares
    if expected[expected > 0].min(initial=np.inf) < 5 or statistics.chance_of_sizes(sizes, expected) >= _MISMATCH:
        return None
    found = ", ".join(f"{name} {size:,} for {due:,.0f}" for name, size, due in zip(names, sizes, expected, strict=True))
    return f"Do not trust '{enrolment.experiment.name}': its arms' sizes do not match their shares ({found})."


def _verdict(row: Result, control: Result, days: float) -> str:
    what = _WORDS[row.metric]
    if row.difference is None or row.ci_low is None or row.ci_high is None or control.value is None:
        return f"it is too early to tell {row.arm} from {control.arm}, or how long that will take: too few have acted"
    # Beside a control that has done nothing, or has net refunds, figures stay in the metric's own units.
    is_relative = control.value > abs(row.difference) / _LARGEST_GAIN
    unit = control.value if is_relative else 1
    style = ".1%" if is_relative else ",.4g"
    gain, low, high = (figure / unit for figure in (row.difference, row.ci_low, row.ci_high))
    interval = f"95% interval {low:+{style}} to {high:+{style}}"
    if low * high > 0:
        direction = "more" if gain > 0 else "less"
        return f"{row.arm} has {abs(gain):{style}} {direction} {what} than {control.arm} ({interval})"
    undecided = f"it is too early to tell {row.arm} from {control.arm} in {what} ({gain:+{style}}, {interval})"
    if not is_relative:
        return undecided
    sought = max(abs(gain), _SMALLEST_GAIN)
    wait = _days_to_tell(sought, (high - low) / 2, days)
    if not wait:
        return f"{row.arm} and {control.arm} differ little if at all in {what} ({interval})"
    duration = "over a year" if wait > _LONGEST_DAYS else f"roughly {wait:,} more days, or longer,"
    return f"{undecided}: a difference of {sought:.0%} would take {duration} to show"


def _days_to_tell(gain: float, margin: float, days: float) -> int:
    """If the error fell with the root of time. It falls more slowly, since users differ for good."""
    error = margin / statistics.boundary(days)
    for wait in range(_LONGEST_DAYS + 1):
        if error * np.sqrt(max(days, 1e-3) / max(days + wait, 1e-3)) * statistics.boundary(days + wait) < gain:
            return wait
    return _LONGEST_DAYS + 1


def detectable_gain(experiment: Experiment, data: AnyDataset, users: Array) -> str:
    """From the last weeks of events, as if it had begun then."""
    if data.timeline is None:
        return "No event has a time, so the experiment could measure nothing."
    end, _ = data.timeline
    shares = experiment.shares
    smallest = min((share for name, share in shares.items() if name != experiment.control and share), default=0)
    if not smallest or not shares[experiment.control]:
        return f"'{experiment.name}' would compare nothing, since its control or all its other arms have a share of 0."
    gains = []
    metric = None
    for days in _PLANNED_DAYS:
        found = outcomes(data, users, np.full(len(users), end - days * DAY), end + 1)
        metric = deciding_metric(experiment, list(found.since))
        values = statistics.capped(found.since[metric])
        if np.count_nonzero(values) >= _FEWEST_ACTIVE and values.mean() > 0:
            spread = statistics.residuals(values, found.before[metric]).std() / values.mean()
            error = spread * np.sqrt((1 / smallest + 1 / shares[experiment.control]) / len(users))
            gains.append(f"{(statistics.boundary(days, len(shares) - 1) + ndtri(_POWER)) * error:.0%} in {days} days")
    if not gains or metric is None:
        return f"Too few users have acted of late for '{experiment.name}' to detect any gain."
    return (
        f"With this traffic, '{experiment.name}' would likely detect a gain in {_WORDS[metric]} of {', '.join(gains)}."
    )
