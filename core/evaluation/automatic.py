"""Choosing a model for each cohort when the user names none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..cold_start import MAX_CELLS
from ..data.dataset import Dataset, Side
from ..data.times import DAY
from ..errors import InputError
from ..models.base import Model
from ..models.cmf import CMF
from ..models.ease import Ease
from ..models.hybrid_svd import HybridSVD
from ..models.offsets import Offsets
from ..models.popular import Popular
from ..settings import Evaluation, ListOptions
from ..workspace import Workspace
from .comparison import BASELINE, ROLES, Comparison, Measurement, Pick, report
from .search import Search, fit_work, list_work
from .splits import COLD_ITEM, COLD_USER, WARM
from .trials import Candidate, Trials

_SAMPLE_EVENTS = 1_500_000
_FEWEST = {WARM: 400, COLD_USER: 200, COLD_ITEM: 150}  # temporal cases; with fewer, random splits say more
_RANKS = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)
_COLD_PROTOCOLS = {"cold_users": COLD_USER, "cold_items": COLD_ITEM}
Progress = Callable[[str], None]


def warm_trials(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress
) -> Trials:
    """On a sample of the users if the data is large."""
    if len(data.events.user) > 1.5 * _SAMPLE_EVENTS:
        chosen = np.random.default_rng(plan.seed).random(len(data.users)) < _SAMPLE_EVENTS / len(data.events.user)
        data = data.of_users(np.flatnonzero(chosen))
    plan = plan.but(protocol=None) if plan.protocol in _COLD_PROTOCOLS else plan
    plan = plan.but(sample=min(plan.sample, max(2000, 4 * 10**8 // len(data.items))))
    trials = Trials(data, plan, options, workspace, 0.1, progress, _FEWEST[WARM])
    trials.reserve()
    return trials


def choose(
    data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace, progress: Progress = lambda _: None
) -> Comparison:
    cold_protocol = plan.protocol if plan.protocol in _COLD_PROTOCOLS else None
    trials = warm_trials(data, plan, options, workspace, progress)
    if trials.size(WARM) < 30:
        model = HybridSVD(
            rank=int(np.clip(min(data.shape) // 4, 1, 32)), alpha=0.5 * _has_features(data.items), scaling=0.6
        )
        note = "There is too little data to compare models on, so a small HybridSVD was taken."
        return Comparison(dict.fromkeys(ROLES, Pick(model.kind, Candidate(model))), notes=(note,))
    chooser = _Chooser(trials, data, options, progress, cold_protocol)
    measurements: list[Measurement] = []
    choice, settings = {}, {}
    for cohort, find in zip(ROLES, (chooser.warm, chooser.cold_users, chooser.cold_items), strict=True):
        search, finalists, winner = find()
        choice[cohort] = Pick(winner, finalists[winner])
        if search and search.trials.size(cohort):
            measurements += report(search.trials, cohort, finalists, winner, [winner])
            settings |= {f"{name} {cohort}": best.describe() for name, best in finalists.items()}
    return Comparison(choice, tuple(measurements), settings)


def _has_features(side: Side) -> bool:
    return bool(side.features.matrix.nnz)


Found = tuple[Search | None, dict[str, Candidate], str]  # the best of each family, simplest first, and the winner


class _Chooser:
    def __init__(
        self, trials: Trials, full: Dataset, options: ListOptions, progress: Progress, cold_protocol: str | None
    ) -> None:
        self.asked = _COLD_PROTOCOLS.get(cold_protocol or ""), cold_protocol
        self.trials, self.data, self.full, self.options, self.progress = trials, trials.data, full, options, progress
        timed = trials.protocol == "temporal" and self.data.timeline
        self.pace = float(f"{timed[1] / DAY:.2g}") if timed else 0.0
        self.finalists: dict[str, Candidate] = {}
        self.shared: dict[str, Any] = {}  # found with the first model, and given to the others

    def warm(self) -> Found:
        search, finalists = Search(self.trials, WARM), self.finalists
        finalists["popular"] = self._popular(search)
        for tune, allowance in ((self._svd, 14), (self._als, 13), (self._ease, 20)):
            search.allowance = max(search.allowance, 0) / 2 + allowance
            for best in tune(search):
                finalists[best.model.kind] = best
                search.protected.append(best.model)
        winner = _simplest_best(search, finalists)
        search.allowance = max(search.allowance, 0) + 6
        finalists[winner] = self._finish(search, finalists[winner])
        others = [best for name, best in finalists.items() if name not in (winner, "popular")]
        others = sorted(others, key=lambda best: -self.trials.merit(best, WARM).value)[:2] * (winner != "popular")
        search.allowance = max(search.allowance, 0) + 6
        blends = [
            search.tried([Candidate(finalists[winner].model, other.model, share)])
            for other in others
            for share in (0.3, 0.5)
        ]
        if blends := [blend for blend in blends if blend]:
            finalists["blend"] = self.trials.best(blends, WARM)
            winner = "blend" if search.beats(finalists["blend"], finalists[winner]) else winner
        return search, finalists, winner

    def cold_users(self) -> Found:
        users = self.data.users
        search = self._search(COLD_USER, "cold_users" if _has_features(users) or users.links is not None else None)
        if search is None:
            return None, self.finalists, "popular"
        finalists = {"popular": self._popular(search)}
        search.allowance = 6
        if _has_features(users) or users.links is not None:
            trend = {
                key: self.shared[key]
                for key in ("trend", "trend_days")
                if key in self.shared and search.trials is self.trials
            }
            starts = {"ridge": Popular(cold_start="ridge", ridge=30.0, **trend)}
            starts |= {
                name: self.finalists[name].model for name in ("hybrid_svd", "cmf", "offsets") if name in self.finalists
            }
            for name, model in starts.items():
                small = users.features.matrix.shape[1] * len(self.data.items) < MAX_CELLS and users.links is None
                if (name != "ridge" or small) and (best := search.tried([Candidate(model)])):
                    best = search.challenge(best, [{"cold_start": "ridge", "ridge": 30.0}], errors=0)
                    finalists[name] = (
                        self._tune_ridge(search, best, users) if best.model.cold_start == "ridge" else best
                    )
        return search, finalists, _simplest_best(search, finalists)

    def cold_items(self) -> Found:
        items = self.data.items
        search = self._search(COLD_ITEM, "cold_items") if _has_features(items) or items.links is not None else None
        ridge = Candidate(Popular(cold_start="ridge"))
        if search is None:
            return None, {"ridge": ridge}, "ridge"
        search.trials.run([BASELINE, ridge], [COLD_ITEM], keep_fits=True)
        search.allowance = 9
        ridge = search.climb(ridge, {"audience_scaling": (0.0, 0.5, 1.0)})
        if search.trials is self.trials:
            ridge = search.challenge(ridge, [{"fade_days": self.pace * span} for span in (1, 4)])
        finalists = {"ridge": self._tune_ridge(search, ridge, items)}
        search.allowance = 3
        for name in ("hybrid_svd", "cmf", "offsets"):
            if name in self.finalists and _has_features(items):
                model = self.finalists[name].model.but(cold_start="paper")
                ranks = (8, 32, 128) if name == "hybrid_svd" else (getattr(model, "rank", 0),)
                if best := search.tried([Candidate(model.but(rank=rank)) for rank in ranks]):
                    finalists[name] = best
        finalists["popular"] = BASELINE  # last, so that it is chosen only if features clearly mislead
        return search, finalists, _simplest_best(search, finalists)

    def _search(self, cohort: str, protocol: Any) -> Search | None:
        trials = self.trials
        protocol = self.asked[1] if cohort == self.asked[0] else protocol
        if cohort == self.asked[0] or trials.size(cohort) < _FEWEST[cohort]:
            if protocol is None:
                return None
            plan = trials.plan.but(protocol=protocol, sample=min(trials.plan.sample, 2000))
            trials = Trials(self.data, plan, self.options, trials.workspace, progress=self.progress)
            trials.reserve()
        return Search(trials, cohort) if trials.size(cohort) >= 30 else None

    def _popular(self, search: Search) -> Candidate:
        search.trials.run([BASELINE], [search.cohort])
        search.allowance = np.inf
        spans = (0.25, 1, 4) if search.trials.protocol == "temporal" else ()
        best = search.challenge(BASELINE, [{"recent_days": self.pace * span} for span in spans])
        search.allowance = 0
        return best

    def _affordable(self, model: Model) -> bool:
        """Whether every later run can bear this model on all the data."""

        def work(of: Model) -> float:
            return fit_work(of, self.full) + list_work(of, self.full, len(self.full.users))

        return work(model) <= max(30, 3 * work(CMF()))

    def _svd(self, search: Search) -> list[Candidate]:
        data, start = self.data, Candidate(HybridSVD(rank=64, alpha=0.0, scaling=0.4))
        search.trials.run([start], [WARM], keep_fits=True)
        best = self._tune_time(search, start)
        if not data.feedback.transform and np.ptp(data.ratings.data) > 0:
            best = search.challenge(best, [{"transform": "graded" if data.is_ratings else "log"}])
        self.shared = best.model.model_dump(
            include={"trend", "trend_days", "fade_days", "transform"}, exclude_defaults=True
        )
        ranks = [
            rank
            for rank in _RANKS
            if rank == 64 or (rank < min(data.shape) and self._affordable(best.model.but(rank=rank)))
        ]
        best = search.challenge(best, [{"rank": rank} for rank in ranks if rank <= 128], errors=0)
        best = search.climb(best, {"scaling": (0.0, 0.2, 0.4, 0.7, 1.0)})
        for weight, side in (("alpha", data.items), ("beta", data.users)):
            if (_has_features(side) or side.links is not None) and self._has_root(side):
                best = search.challenge(
                    best, [{weight: 0.5, "similarity": "cosine"}, {weight: 0.2, "similarity": "cosine"}]
                )
                best = (
                    search.climb(best, {weight: (0.0, 0.2, 0.5, 0.8)}) if getattr(best.model, weight) == 0.5 else best
                )
        return [
            search.climb(
                best, {"rank": [rank for rank in ranks if rank in (getattr(best.model, "rank", 0), 128, 256, 512)]}
            )
        ]

    def _has_root(self, side: Side) -> bool:
        """A supplied table needs CHOLMOD and a factor that fits."""
        model = HybridSVD(similarity="cosine")
        try:
            analysis = self.trials.workspace.similarity(side, model.recipe).analysis
        except InputError:
            return False
        return analysis is None or analysis.entries < 20 * self.data.liked.nnz

    def _als(self, search: Search) -> list[Candidate]:
        start = CMF(
            feedback="implicit",
            rank=64,
            regularization=30.0,
            confidence=3.0,
            iterations=8,
            user_weight=0,
            item_weight=0,
            **self.shared,
        )
        if not (best := search.tried([Candidate(start.but(cold_start="ridge"))])):
            return []
        best = search.climb(best, {"confidence": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0), "regularization": _PENALTIES})
        if self._affordable(best.model.but(rank=128)):
            best = search.climb(best, {"rank": (32, 64, 128)})
        if not _has_features(self.data.items) and not _has_features(self.data.users):
            return [best]
        settings = best.model.model_dump(include=set(Offsets.model_fields) - {"kind"})
        offsets = search.tried(
            [Candidate(Offsets(**settings).but(cold_start="paper", map_regularization=settings["regularization"]))]
        )
        if offsets:
            offsets = search.climb(offsets, {"map_regularization": _PENALTIES})
            search.protected += offsets.models
        best = search.challenge(best, [{"item_weight": weight, "user_weight": 1.0} for weight in (1.0, 5.0)])
        return [best, *([offsets] if offsets else [])]

    def _ease(self, search: Search) -> list[Candidate]:
        data = self.data
        typical = 2 * data.item_counts[data.item_counts > 0].mean()
        start = Ease(
            regularization=min(_PENALTIES, key=lambda penalty: abs(np.log(penalty / typical))),
            dropout=0.5,
            user_scaling=0.5,
            feature_weight=3.0 * _has_features(data.items),
            **self.shared,
        )
        if not self._affordable(start) or start.objection(self.full, self.trials.workspace):
            return []
        if not (best := search.tried([Candidate(start)])):
            return []
        axes = {
            "regularization": _PENALTIES,
            "scaling": (-0.1, 0.0, 0.1, 0.2, 0.3),
            "dropout": (0.0, 0.15, 0.5, 1.5, 5.0),
        }
        axes |= {"feature_weight": (0.0, 1.0, 3.0, 10.0, 30.0, 100.0)} if _has_features(data.items) else {}
        return [search.climb(best, axes | {"user_scaling": (0.0, 0.5, 1.0)})]

    def _tune_time(self, search: Search, best: Candidate) -> Candidate:
        if not self.pace:
            return best
        trends = [{"trend": power, "trend_days": self.pace * span} for power in (0.3, 0.8) for span in (0.25, 1)]
        best = search.challenge(best, [*trends, {"trend": 0.0}])
        if best.model.trend:
            best = search.climb(
                best, {"trend": (0.15, 0.3, 0.5, 0.8, 1.2), "trend_days": [self.pace * 2**n for n in range(-4, 3)]}
            )
        return search.challenge(best, [{"fade_days": span and self.pace * span} for span in (1, 4, 16, None)])

    def _finish(self, search: Search, best: Candidate) -> Candidate:
        if self.options.repeat_items:
            best = search.climb(best, {"repeats": (0.0, 0.03, 0.1, 0.3, 1.0, 1000.0)})
        best = self._tune_time(search, best)
        if (
            _has_features(self.data.users)
            and self.data.users.features.matrix.shape[1] * len(self.data.items) < MAX_CELLS
        ):
            best = search.challenge(best, [{"attribute_events": events, "ridge": 10.0} for events in (1.0, 4.0)])
        return best

    def _tune_ridge(self, search: Search, best: Candidate, side: Side) -> Candidate:
        best = search.challenge(search.climb(best, {"ridge": _PENALTIES}), [{"idf": False}])
        for name in side.features.names if len(side.features.names) > 1 else ():
            best = search.challenge(
                best, [{"feature_weights": best.model.feature_weights | {name: w}} for w in (0.4, 2.5)]
            )
        return best


def _simplest_best(search: Search, finalists: dict[str, Candidate]) -> str:
    """The first finalist that the best does not clearly beat."""
    best = search.trials.best(list(finalists.values()), search.cohort)
    return next(name for name, candidate in finalists.items() if not search.beats(best, candidate))
