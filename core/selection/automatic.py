"""Choosing a model for each cohort when the user names none."""

import numpy as np

from ..data.dataset import Dataset
from ..evaluation.candidates import Candidate
from ..evaluation.comparison import ROLES, Comparison, Pick, report
from ..evaluation.splits import COLD_ITEM, COLD_USER, WARM
from ..evaluation.trials import Progress, Trials
from ..models.hybrid_svd import HybridSVD
from ..models.workspace import Workspace
from ..settings import Evaluation, ListOptions, Protocol
from .cold_search import cold_items, cold_users
from .search import Finalists, Search
from .warm_search import WarmSearch

SAMPLE_EVENTS, _HIDDEN_SHARE, _FEWEST_CASES = 1_500_000, 0.1, 30
_FEWEST_IN_TIME = {WARM: 400, COLD_USER: 200, COLD_ITEM: 150}  # with fewer cases, random splits say more
_COLD_PROTOCOLS: dict[str, Protocol] = {COLD_USER: "cold_users", COLD_ITEM: "cold_items"}


def warm_trials(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress
) -> Trials:
    """On a sample of the users if the data is large."""
    data = data.sample(SAMPLE_EVENTS, plan.seed)
    plan = plan.but(
        protocol=None if plan.protocol in _COLD_PROTOCOLS.values() else plan.protocol,
        sample=min(plan.sample, max(2000, 4 * 10**8 // len(data.items))),
    )
    trials = Trials(data, plan, options, workspace, _HIDDEN_SHARE, progress, _FEWEST_IN_TIME[WARM])
    trials.reserve()
    return trials


def choose(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress
) -> Comparison:
    trials = warm_trials(data, plan, options, workspace, progress)
    if trials.size(WARM) < _FEWEST_CASES:
        rank = int(np.clip(min(data.shape) // 4, 1, 32))
        model = HybridSVD(
            rank=rank, alpha=0.5 if data.items.has_features and data.items.links is None else 0.0, scaling=0.6
        )
        note = "There is too little data to compare models on, so a small HybridSVD was taken."
        return Comparison(dict.fromkeys(ROLES, Pick(model.kind, Candidate(model))), notes=(note,))

    def cold_search(cohort: str, is_described: bool) -> Search | None:
        """On the warm search's cuts if they have enough newcomers, else on folds of its own."""
        own, is_asked = trials, plan.protocol == _COLD_PROTOCOLS[cohort]
        if is_asked or (is_described and trials.size(cohort) < _FEWEST_IN_TIME[cohort]):
            folds = trials.plan.but(protocol=_COLD_PROTOCOLS[cohort], sample=min(trials.plan.sample, 2000))
            own = Trials(trials.data, folds, options, workspace, progress=progress)
            own.reserve()
        return (
            Search(own, cohort)
            if own.size(cohort) >= (_FEWEST_IN_TIME[cohort] if own is trials else _FEWEST_CASES)
            else None
        )

    found: dict[str, Finalists] = {WARM: WarmSearch(trials, data, options).run()}
    found[COLD_USER] = cold_users(cold_search(COLD_USER, data.users.is_described), found[WARM])
    found[COLD_ITEM] = cold_items(cold_search(COLD_ITEM, data.items.is_described), found[WARM])
    measurements, settings = [], {}
    for cohort, finalists in found.items():
        if finalists.trials:
            findings = report(finalists.trials, cohort, finalists.bests, finalists.winner, [finalists.winner])
            measurements += findings.measurements
            settings |= findings.settings
    choice = {cohort: Pick(finalists.winner, finalists.bests[finalists.winner]) for cohort, finalists in found.items()}
    return Comparison(choice, tuple(measurements), settings)
