"""How often experiments err, on real spending: Online Retail's customers over its last 60 days."""

import numpy as np

from recmill.core import Dataset
from recmill.core.data.parsing.ids import id_hashes
from recmill.core.data.parsing.times import DAY
from recmill.core.experiments import statistics
from recmill.core.experiments.assignment import Enrolment, drawn_arms
from recmill.core.experiments.outcomes import outcomes
from recmill.core.experiments.results import compared
from recmill.core.experiments.settings import Experiment
from tests.support import data as sets

from .timing import show

_EXPERIMENTS = 1000
_DAYS = 60
_PLANTED_LOOKS = (7, 14, 28, 42, 60)
_GAIN = 0.1
_METRIC = "amount_per_user"


def error_rates() -> None:
    events = sets.read("online-retail", "interactions").dropna(subset="user_id")
    events["amount"] = events.quantity * events.unit_price
    data = Dataset.from_frames(events, time="timestamp", value="quantity", amount="amount")
    assert data.timeline
    start = data.timeline[0] - _DAYS * DAY
    users = np.flatnonzero(data.before(start).user_counts)
    since = np.full(len(users), start)
    by_day = {day: outcomes(data, users, since, start + day * DAY) for day in range(1, _DAYS + 1)}
    hashes = id_hashes(data.users.ids.take(users))
    phases = np.zeros(len(users), int)
    # Capping and the regression know no arms, so with no planted gain all experiments share them.
    left = {
        day: statistics.residuals(statistics.capped(each.since[_METRIC]), each.before[_METRIC])
        for day, each in by_day.items()
    }
    last = statistics.capped(by_day[_DAYS].since[_METRIC])

    rows = []
    for share in (0.5, 0.9):
        claims = covers = covers_uncapped = 0
        widths = []
        for number in range(_EXPERIMENTS):
            experiment = Experiment(name=f"e{number}", arms={"recmill": share, "popular": 1 - share}, control="popular")
            arms = drawn_arms(experiment, hashes)
            is_treated = arms == 1
            gaps = {day: statistics.difference(values, is_treated, ~is_treated, phases) for day, values in left.items()}
            claims += any(gap and abs(gap.value) > statistics.boundary(day) * gap.error for day, gap in gaps.items())
            plain = statistics.difference(last, is_treated, ~is_treated, phases)
            widths.append([gap.error for gap in (gaps[_DAYS], plain) if gap])

            enrolment = Enrolment(experiment, users, arms, since, phases, [experiment.shares], 0)
            is_covered = is_covered_uncapped = True
            for day in _PLANTED_LOOKS:
                spent = by_day[day].since[_METRIC]
                planted = spent * (1 + _GAIN * is_treated)
                _, row = compared(enrolment, _METRIC, planted, by_day[day].before[_METRIC], day)
                cap = np.abs(statistics.capped(planted)).max()
                truth = (((1 + _GAIN) * spent).clip(-cap, cap) - spent.clip(-cap, cap)).mean()
                is_covered &= row.ci_low <= truth <= row.ci_high
                is_covered_uncapped &= row.ci_low <= _GAIN * spent.mean() <= row.ci_high
            covers += is_covered
            covers_uncapped += is_covered_uncapped
        reduced, unreduced = np.mean(widths, axis=0) * statistics.boundary(_DAYS) / last.mean()
        counts = {"ever claim": claims, "cover the gain": covers, "cover it uncapped": covers_uncapped}
        row = {"treated share": share, "users": len(users)} | {
            name: count / _EXPERIMENTS for name, count in counts.items()
        }
        rows.append(row | {"half-width": reduced, "without reduction": unreduced})
    show(f"{_EXPERIMENTS:,} experiments on amount per user", rows)


PARTS = {"experiments": error_rates}
