"""The automatic search for users with a history: each family in turn, simplest first, and then blends."""

from typing import Any

import numpy as np

from ..data.dataset import Dataset, Side
from ..errors import InputError
from ..evaluation.baseline import best_sellers
from ..evaluation.candidates import Candidate
from ..evaluation.splits import WARM
from ..evaluation.trials import Trials
from ..models.base import Model
from ..models.cmf import CMF
from ..models.ease import Ease
from ..models.hybrid_svd import HybridSVD
from ..models.offsets import Offsets
from ..settings import ListOptions
from .search import PENALTIES, Finalists, Search, fit_work, list_work

_LOW_RANKS, _HIGH_RANKS = (8, 16, 32, 48, 64, 96, 128), (128, 256, 512)
_SHARED = {"trend", "trend_days", "fade_days", "transform"}  # found with the SVD, and given to the other families


class WarmSearch:
    def __init__(self, trials: Trials, full: Dataset, options: ListOptions) -> None:
        """`trials` may hold a sample of the `full` data."""
        self.search, self.data, self.full, self.options = Search(trials, WARM), trials.data, full, options
        self.shared: dict[str, Any] = {}

    def run(self) -> Finalists:
        search = self.search
        bests = {"popular": best_sellers(search.trials, WARM)}
        for tune, budget in ((self._svd, 14), (self._als, 13), (self._ease, 20)):
            search.budget = search.budget / 2 + budget
            for best in tune():
                bests[best.model.kind] = best
                search.protected.append(best.model)
        winner = search.simplest_best(bests)
        search.budget += 6
        bests[winner] = self._finish(bests[winner])
        search.budget += 6
        rivals = [best for name, best in bests.items() if name not in (winner, "popular")]
        if winner != "popular" and (blend := self._blend(bests[winner], rivals)):
            winner, bests["blend"] = "blend" if search.beats(blend, bests[winner]) else winner, blend
        return Finalists(bests, winner, search.trials)

    def _blend(self, winner: Candidate, rivals: list[Candidate]) -> Candidate | None:
        trials = self.search.trials
        runners_up = sorted(rivals, key=lambda rival: -trials.validation_score(rival, WARM).value)[:2]
        blends = (Candidate(winner.model, rival.model, share) for rival in runners_up for share in (0.3, 0.5))
        tried = [blend for blend in blends if self.search.tried([blend])]
        return trials.best(tried, WARM) if tried else None

    def _is_affordable(self, model: Model) -> bool:
        """Whether every later run can bear this model on all the data."""

        def work(of: Model) -> float:
            return fit_work(of, self.full) + list_work(of, self.full, len(self.full.users))

        return work(model) <= max(30, 3 * work(CMF())) and not model.why_unusable(
            self.full, self.search.trials.workspace
        )

    def _svd(self) -> list[Candidate]:
        search, data, model = self.search, self.data, HybridSVD(rank=64, alpha=0.0, scaling=0.4)
        search.trials.run([best := Candidate(model)], [WARM], keep_fits=True)
        best = self._tune_time(best)
        if not data.feedback.transform and np.ptp(data.ratings.data) > 0:
            best = search.challenge(best, [{"transform": "graded" if data.is_ratings else "log"}])
        self.shared = best.model.model_dump(include=_SHARED, exclude_defaults=True)

        def usable(ranks: tuple[int, ...]) -> list[int]:
            return [rank for rank in ranks if rank < min(data.shape) and self._is_affordable(model.but(rank=rank))]

        best = search.challenge(best, [{"rank": rank} for rank in usable(_LOW_RANKS)], errors=0)
        best = search.climb(best, {"scaling": (0.0, 0.2, 0.4, 0.7, 1.0)})
        for weight, side in (("alpha", self.full.items), ("beta", self.full.users)):
            if side.is_described and self._has_root(side):
                best = search.challenge(best, [{weight: value, "similarity": "cosine"} for value in (0.5, 0.2)])
                if getattr(best.model, weight) == 0.5:
                    best = search.climb(best, {weight: (0.2, 0.5, 0.8)})
        return [search.climb(best, {"rank": sorted({best.settings()["rank"], *usable(_HIGH_RANKS)})})]

    def _has_root(self, side: Side) -> bool:
        """A supplied table needs CHOLMOD and a factor that is not far larger than the data."""
        try:
            analysis = self.search.trials.workspace.similarity(side, HybridSVD(similarity="cosine").recipe).analysis
        except InputError:
            return False
        return analysis is None or analysis.entries < 20 * self.full.like_count

    def _als(self) -> list[Candidate]:
        search = self.search
        start = CMF(feedback="implicit", regularization=30.0, confidence=3.0, iterations=8, cold_start="ridge")
        if not (best := search.tried([Candidate(start.but(user_weight=0, item_weight=0, **self.shared))])):
            return []
        best = search.climb(best, {"confidence": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0), "regularization": PENALTIES})
        if self._is_affordable(start.but(rank=128)):
            best = search.climb(best, {"rank": (32, 64, 128)})
        if not self.data.items.has_features and not self.data.users.has_features:
            return [best]
        alike = best.model.model_dump(include=set(Offsets.model_fields) - {"kind", "cold_start"})
        if offsets := search.tried([Candidate(Offsets(**alike).but(map_regularization=alike["regularization"]))]):
            offsets = search.climb(offsets, {"map_regularization": PENALTIES})
            search.protected += offsets.models
        best = search.challenge(best, [{"item_weight": weight, "user_weight": 1.0} for weight in (1.0, 5.0)])
        return [best, offsets] if offsets else [best]

    def _ease(self) -> list[Candidate]:
        counts, has_features = self.data.item_counts, self.data.items.has_features
        near_the_data = min(PENALTIES, key=lambda penalty: abs(np.log(penalty / (2 * counts[counts > 0].mean()))))
        start = Ease(regularization=near_the_data, dropout=0.5, user_scaling=0.5, feature_weight=3.0 * has_features)
        if not self._is_affordable(start) or not (best := self.search.tried([Candidate(start.but(**self.shared))])):
            return []
        axes = {
            "regularization": PENALTIES,
            "scaling": (-0.1, 0.0, 0.1, 0.2, 0.3),
            "dropout": (0.0, 0.15, 0.5, 1.5, 5.0),
            "feature_weight": (0.0, 1.0, 3.0, 10.0, 30.0, 100.0) if has_features else (0.0,),
            "user_scaling": (0.0, 0.5, 1.0),
        }
        return [self.search.climb(best, axes)]

    def _tune_time(self, best: Candidate) -> Candidate:
        search, pace = self.search, self.search.pace
        if not pace:
            return best
        trends = [{"trend": power, "trend_days": pace * span} for power in (0.3, 0.8) for span in (0.25, 1)]
        best = search.challenge(best, [*trends, {"trend": 0.0}])
        if best.model.trend:
            spans = [pace * 2**power for power in range(-4, 3)]
            best = search.climb(best, {"trend": (0.15, 0.3, 0.5, 0.8, 1.2), "trend_days": spans})
        return search.challenge(best, [{"fade_days": days} for days in (pace, 4 * pace, 16 * pace, None)])

    def _finish(self, best: Candidate) -> Candidate:
        if self.options.repeat_items:
            best = self.search.climb(best, {"repeats": (0.0, 0.03, 0.1, 0.3, 1.0, 1000.0)})
        best = self._tune_time(best)
        if self.data.users.has_features:
            best = self.search.challenge(best, [{"attribute_events": events, "ridge": 10.0} for events in (1.0, 4.0)])
        return best
