"""Choosing a model for each cohort when the user names none."""

import numpy as np

from ..data.dataset import Dataset
from ..data.splits import COLD_ITEM, COLD_USER, WARM
from ..evaluation.candidates import Candidate
from ..evaluation.comparison import ROLES, Comparison, Pick, report
from ..evaluation.trials import Progress, Trials
from ..models.hybrid_svd import HybridSVD
from ..models.workspace import Workspace
from ..settings import Evaluation, ListOptions, Protocol
from .cold_search import cold_items, cold_users
from .search import Search
from .warm_search import WarmSearch

SAMPLE_EVENTS = 1_500_000  # larger data is searched on a sample of its users
_HIDDEN_SHARE = 0.1  # of each user's likes, under holdout
_FEWEST_CASES = 30
_FEWEST_IN_TIME = {WARM: 400, COLD_USER: 200, COLD_ITEM: 150}  # with fewer cases, random splits say more
_COLD_PROTOCOLS: dict[str, Protocol] = {COLD_USER: "cold_users", COLD_ITEM: "cold_items"}
# The cases of one split: as many as make this many scores against the catalogue, but no fewer than a small sample.
_SCORES_IN_SPLIT = 4 * 10**8
_SMALL_SAMPLE = 2000


def choose(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress
) -> Comparison:
    trials = warm_trials(data, plan, options, workspace, progress)
    if trials.size(WARM) < _FEWEST_CASES:
        return _unsearched(data)

    def cold_search(cohort: str, is_described: bool) -> Search | None:
        """On the warm search's cuts if they have enough newcomers, else on folds of its own."""
        protocol = _COLD_PROTOCOLS[cohort]
        if plan.protocol != protocol:
            if trials.size(cohort) >= _FEWEST_IN_TIME[cohort]:
                return Search(trials, cohort)
            if not is_described:
                return None
        cold_plan = trials.plan.but(protocol=protocol, sample=min(trials.plan.sample, _SMALL_SAMPLE))
        cold_trials = Trials(trials.data, cold_plan, options, workspace, progress=progress)
        cold_trials.reserve()
        return Search(cold_trials, cohort) if cold_trials.size(cohort) >= _FEWEST_CASES else None

    warm = WarmSearch(trials, data, options).run()
    by_cohort = {
        WARM: warm,
        COLD_USER: cold_users(cold_search(COLD_USER, data.users.is_described), warm),
        COLD_ITEM: cold_items(cold_search(COLD_ITEM, data.items.is_described), warm),
    }
    choice = {}
    findings = []
    for cohort, finalists in by_cohort.items():
        winner = finalists.winner
        choice[cohort] = Pick(winner, finalists.bests[winner])
        if finalists.trials:
            findings.append(report(finalists.trials, cohort, finalists.bests, winner, ablated=[winner]))
    return Comparison.of(choice, findings)


def warm_trials(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress
) -> Trials:
    """On a sample of the users if the data is large."""
    data = data.sample(SAMPLE_EVENTS, plan.seed)
    most_cases = max(_SMALL_SAMPLE, _SCORES_IN_SPLIT // len(data.items))
    plan = plan.but(
        protocol=None if plan.protocol in _COLD_PROTOCOLS.values() else plan.protocol,
        sample=min(plan.sample, most_cases),
    )
    trials = Trials(data, plan, options, workspace, _HIDDEN_SHARE, progress, _FEWEST_IN_TIME[WARM])
    trials.reserve()
    return trials


def _unsearched(data: Dataset) -> Comparison:
    rank = int(np.clip(min(data.shape) // 4, 1, 32))
    has_only_features = data.items.has_features and data.items.links is None
    model = HybridSVD(rank=rank, alpha=0.5 if has_only_features else 0.0, scaling=0.6)
    note = "There is too little data to compare models on, so a small HybridSVD was taken."
    return Comparison(dict.fromkeys(ROLES, Pick(model.kind, Candidate(model))), notes=(note,))
