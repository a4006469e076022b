"""Choosing a model for each cohort when the user names none."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..data.dataset import Dataset
from ..data.splits import COLD_ITEM, COLD_USER, WARM, Split
from ..evaluation.candidates import Candidate
from ..evaluation.comparison import Comparison, Pick, report
from ..evaluation.trials import Progress, Trials
from ..models.base import Model
from ..models.hybrid_svd import HybridSVD
from ..models.neighbours import Neighbours
from ..models.ranker.lessons import COLD_PROTOCOLS, FEWEST_CASES, FEWEST_IN_TIME, cuts, protocol_with_cases
from ..models.ranker.ranker import Ranker
from ..models.workspace import Workspace
from ..settings import Evaluation, ListOptions
from .cold_search import cold_items, cold_users
from .search import Finalists, Search
from .warm_search import warm_search, with_low_ratings

CANDIDATES_VERSION = 2  # raise it when they change, and stored choices are made anew
SAMPLE_EVENTS = 1_500_000  # larger data is searched on a sample of its users
_MOST_CUTS = 3
_ENOUGH_CASES = 1000  # to tell the ranker from its rivals. Each further cut costs a fit of every scorer
_MOST_CASES = 6000  # of one cut
_MOST_COLD_CASES = 1000
_COLD_FOLDS = {COLD_USER: 3, COLD_ITEM: 1}  # a fold of items costs far more
_UNSEARCHED_NOTE = "There is too little data to compare models for users with a history, so {} was taken."


def choose(
    trials: Trials, data: Dataset, plan: Evaluation, options: ListOptions, progress: Progress, ablate_all: bool
) -> Comparison:
    """On the `warm_trials` of the data. Only `ablate_all` tests a ranker without features, which doubles the work."""
    workspace = trials.workspace

    def cold_search(cohort: str, is_described: bool) -> Search | None:
        """On the warm search's cuts if they have enough newcomers, else on a fold of its own."""
        protocol = COLD_PROTOCOLS[cohort]
        if plan.protocol != protocol:
            if trials.size(cohort) >= FEWEST_IN_TIME[cohort]:
                return Search(trials, cohort)
            if not is_described:
                return None
        folds = plan.folds or _COLD_FOLDS[cohort]
        cold_plan = plan.but(protocol=protocol, sample=min(plan.sample, _MOST_COLD_CASES), folds=folds)
        cold_trials = Trials(trials.data, cold_plan, options, workspace, progress)
        cold_trials.reserve()
        return Search(cold_trials, cohort) if cold_trials.size(cohort) >= FEWEST_CASES else None

    notes = []
    if trials.size(WARM) >= FEWEST_CASES:
        warm = warm_search(Search(trials, WARM), data, options)
        if why_not := Ranker().why_unusable(data, workspace):
            notes.append(f"Only single models were compared: {why_not}")
    else:
        model = _unsearched(data)
        warm = Finalists({model.kind: Candidate(model)}, model.kind)
        notes.append(_UNSEARCHED_NOTE.format(model.kind))
    by_cohort = {
        WARM: warm,
        COLD_USER: cold_users(cold_search(COLD_USER, data.users.is_described), warm, data),
        COLD_ITEM: cold_items(cold_search(COLD_ITEM, data.items.is_described), warm, data),
    }
    choice = {}
    findings = []
    for cohort, finalists in by_cohort.items():
        bests = finalists.bests
        # Best sellers were tested as the plain baseline, without this.
        choice[cohort] = Pick(finalists.winner, Candidate(with_low_ratings(bests[finalists.winner].model, data)))
        if finalists.trials:
            ablated = {finalists.winner, "hybrid_svd"} if cohort == WARM else {finalists.winner}
            ablated = [name for name in bests if name in ablated and (ablate_all or "ranker" not in name)]
            findings.append(report(finalists.trials, cohort, bests, finalists.winner, ablated))
    return Comparison.of(choice, findings, notes)


def warm_trials(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress
) -> Trials:
    """On a sample of the users if the data is large. Its cuts are those that the ranker learns from in the end."""
    data = data.sample(SAMPLE_EVENTS, plan.seed)
    protocol = plan.protocol
    if protocol is None or protocol in COLD_PROTOCOLS.values():
        protocol = protocol_with_cases(data, options.repeat_items, workspace)
    plan = plan.but(protocol=protocol, sample=min(plan.sample, _MOST_CASES))
    given = None
    if not plan.window_days:
        all_cuts = cuts(data, protocol, options.repeat_items, workspace)
        given = all_cuts if plan.folds else _until_enough_cases(islice(all_cuts, _MOST_CUTS))
    trials = Trials(data, plan, options, workspace, progress, given)
    trials.reserve()
    return trials


def _until_enough_cases(splits: Iterator[Split]) -> Iterator[Split]:
    count = 0
    for split in splits:
        yield split
        count += len(split.cases[WARM].rows)
        if count >= _ENOUGH_CASES:
            return


def _unsearched(data: Dataset) -> Model:
    """Counts of shared users are right on any handful of events, and features help where there are few."""
    if not data.items.has_features:
        return Neighbours()
    rank = int(np.clip(min(data.shape) // 4, 1, 32))
    return HybridSVD(rank=rank, alpha=0.5 if data.items.links is None else 0.0, scaling=0.6)
