"""The one yardstick: the best plain list, which is the best sellers of all time or of recent days."""

from collections.abc import Container

from ..data.any_dataset import AnyDataset
from ..data.parsing.times import DAY
from ..data.splits import COLD_ITEM
from ..models.baselines.popular import Popular
from .candidates import Candidate
from .trials import Trials

ALL_TIME = Candidate(Popular())
VS_BASELINE = "_vs_baseline"  # ends a metric's name. 0.1.0 stored none, and its `lift` was over all-time best sellers
_HALF_LIVES = (0.25, 1, 4)  # in paces


def pace_days(data: AnyDataset) -> float:
    """The time that the last twentieth of the events took, to two digits; 0 without times."""
    if data.timeline is None:
        return 0.0
    _, pace = data.timeline
    return float(f"{pace / DAY:.2g}")


def half_lives(data: AnyDataset) -> list[float]:
    """The meanings of "recent" that are tried, in days."""
    pace = pace_days(data)
    return [pace * span for span in _HALF_LIVES] if pace else []


def best_sellers(trials: Trials, cohort: str) -> Candidate:
    """Judged on the cases that choices may use. Only users' lists in time have a "recent"."""
    plain = [ALL_TIME]
    if trials.protocol == "temporal" and cohort != COLD_ITEM:
        plain += [Candidate(Popular(recent_days=days)) for days in half_lives(trials.data)]
    trials.run(plain, [cohort])
    return trials.best(plain, cohort)


def is_plain(candidate: Candidate) -> bool:
    return candidate.model.is_plain


def baseline_name(taken: Container[str]) -> str:
    """What to call the baseline beside models of these names."""
    return "best sellers" if "popular" in taken else "popular"
