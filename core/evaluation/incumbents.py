"""Another recommender's lists, judged on the same users and events as the chosen model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..data.splits import WARM
from ..linalg.matrices import row_counts
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, top_n
from ..recommend.given_lists import GivenLists
from . import metrics
from .baseline import VS_BASELINE, best_sellers
from .candidates import Candidate
from .comparison import Findings, measurement
from .folds import Key, Sample, units_of
from .trials import Trials

CHOSEN_OVER_IT = "chosen_over_it"  # a metric: the chosen model's figure as a multiple of this one's
_FEWEST_SERVED = 0.9  # of the tested users; with fewer, a note says so


@dataclass(frozen=True)
class Incumbent:
    name: str
    lists_at: Callable[[Dataset, int | None], GivenLists]  # over this data, as of this time or else of now
    knows_the_time: bool  # whether its query uses :as_of


def judge(trials: Trials, incumbent: Incumbent, chosen: Candidate, repeats: bool) -> tuple[Findings, list[str]]:
    """What a user has had, or may not get, is taken out of its lists, so that it loses no place by that."""
    samples: dict[Key, list[Sample]] = {}
    served = []
    coverages = []
    goal, k = trials.goal
    for split in (split for split in trials.splits if WARM in split.cases):
        train, cases = split.train, split.cases[WARM]
        entries = incumbent.lists_at(train, split.cut).rows(cases.rows)
        limits = Limits(train.items.eligible, train.barred(repeats)[cases.rows])
        lists = top_n(Scores.of_entries(entries), max(trials.plan.k), limits).columns
        is_hit = metrics.hits(lists, cases.truth)
        for length in trials.plan.k:
            for metric in metrics.RANKING_METRICS:
                values = metrics.ranking_metric(metric, is_hit[:, :length], row_counts(cases.truth), split.one_truth)
                samples.setdefault((metric, length), []).append(Sample(values, units_of(train.users, cases)))
        served.append(row_counts(entries) > 0)
        coverages.append(metrics.coverage(lists[:, :k], int(train.items.eligible.sum())))

    reported = {key: trials.reported(Sample.joined(pieces), True) for key, pieces in samples.items()}
    estimates = {key: metrics.estimate(sample.values, sample.units) for key, sample in reported.items()}
    theirs, units = reported[trials.goal].values, reported[trials.goal].units
    ours, plain = (trials.sample(each, WARM, trials.goal, True).values for each in (chosen, best_sellers(trials, WARM)))
    estimates |= {
        ("coverage", k): metrics.Estimate(float(np.mean(coverages))),
        (f"{goal}_vs_best", k): metrics.estimate(theirs - ours, units),
        (goal + VS_BASELINE, k): metrics.estimate(theirs - plain, units),
        ("lift", k): metrics.estimate(theirs, units, per=plain),
        (CHOSEN_OVER_IT, k): metrics.estimate(ours, units, per=theirs),
    }
    rows = [
        measurement(incumbent.name, trials.protocol, WARM, metric, length, result)
        for (metric, length), result in estimates.items()
        if np.isfinite(result.value)
    ]
    return Findings(rows, {f"{incumbent.name} {WARM}": "table"}), _notes(
        trials, incumbent, np.concatenate(served).mean()
    )


def _notes(trials: Trials, incumbent: Incumbent, served: float) -> list[str]:
    notes = []
    unfair = (
        f"The comparison with '{incumbent.name}' is unfair in its favour if its lists were made from the tested events"
    )
    if trials.protocol != "temporal":
        notes.append(f"{unfair}, and with the protocol {trials.protocol} nothing can prevent that.")
    elif not incumbent.knows_the_time:
        notes.append(f"{unfair}. Use :as_of in its query, to give the lists of that time.")
    if served < _FEWEST_SERVED:
        notes.append(
            f"'{incumbent.name}' has lists for only {served:.0%} of the tested users. The others score 0 for it."
        )
    return notes
