"""The automatic search for users with a history: each family in turn, simplest first, and then blends."""

from typing import Any

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.side import Side
from ..data.splits import WARM
from ..errors import InputError
from ..evaluation.baseline import best_sellers
from ..evaluation.candidates import Candidate
from ..evaluation.trials import Trials
from ..models.base import Model
from ..models.cmf import CMF
from ..models.ease import Ease
from ..models.hybrid_svd import HybridSVD
from ..models.offsets import Offsets
from ..settings import ListOptions
from .search import AT_ALL, PENALTIES, Finalists, Search
from .similarities import has_small_root

_LOW_RANKS = (8, 16, 32, 48, 64, 96, 128)  # tried together, on one fit
_HIGH_RANKS = (128, 256, 512)
_SHARED = {"trend", "trend_days", "fade_days", "transform"}  # tuned with the SVD, and given to the other families

# Budgets of work. Each family also gets half of what the one before it left.
_SVD_BUDGET = 14
_ALS_BUDGET = 13
EASE_BUDGET = 20
_FINISH_BUDGET = 6
_BLEND_BUDGET = 6

# A model is affordable if a run with it takes at most this work, or this many times a default CMF's.
_AFFORDABLE_WORK = 30
_AFFORDABLE_MULTIPLE = 3


class WarmSearch:
    def __init__(self, trials: Trials, full: AnyDataset, options: ListOptions) -> None:
        """`trials` may hold a sample of the `full` data."""
        self.search = Search(trials, WARM)
        self.data = trials.data
        self.full = full
        self.options = options
        self.shared: dict[str, Any] = {}  # the SVD's values of _SHARED

    def run(self) -> Finalists:
        search = self.search
        bests = {"popular": best_sellers(search.trials, WARM)}
        for tune, budget in ((self._svd, _SVD_BUDGET), (self._als, _ALS_BUDGET), (self._ease, EASE_BUDGET)):
            search.budget = search.budget / 2 + budget
            for best in tune():
                bests[best.model.kind] = best
                search.protected.append(best.model)
        winner = search.simplest_best(bests)

        search.budget += _FINISH_BUDGET
        bests[winner] = self._finish(bests[winner])

        search.budget += _BLEND_BUDGET
        if winner != "popular":
            rivals = [best for name, best in bests.items() if name not in (winner, "popular")]
            if blend := self._blend(bests[winner], rivals):
                bests["blend"] = blend
                if search.beats(blend, bests[winner]):
                    winner = "blend"
        return Finalists(bests, winner, search.trials)

    def _svd(self) -> list[Candidate]:
        search = self.search
        data = self.data
        start = HybridSVD(rank=64, alpha=0.0, scaling=0.4)
        best = Candidate(start)
        search.trials.run([best], [WARM], keep_fits=True)  # whatever the budget

        best = self._tune_time(best)
        if not data.feedback.transform and np.ptp(data.ratings.data) > 0:  # the pairs differ in value
            best = search.challenge(best, [{"transform": "graded" if data.is_ratings else "log"}])
        self.shared = best.model.model_dump(include=_SHARED, exclude_defaults=True)

        def usable(ranks: tuple[int, ...]) -> list[int]:
            return [rank for rank in ranks if rank < min(data.shape) and self._is_affordable(start.but(rank=rank))]

        best = search.challenge(best, [{"rank": rank} for rank in usable(_LOW_RANKS)], AT_ALL)
        best = search.climb(best, {"scaling": (0.0, 0.2, 0.4, 0.7, 1.0)})
        best = self._tune_similarity(best, "alpha", self.full.items)
        best = self._tune_similarity(best, "beta", self.full.users)
        ranks = sorted({best.settings()["rank"], *usable(_HIGH_RANKS)})
        return [search.climb(best, {"rank": ranks})]

    def _tune_similarity(self, best: Candidate, weight: str, side: Side) -> Candidate:
        """`weight` names HybridSVD's setting for this side."""
        if not side.is_described or not self._can_factorize(side):
            return best
        best = self.search.challenge(best, [{weight: value, "similarity": "cosine"} for value in (0.5, 0.2)])
        if best.settings()[weight] == 0.5:
            best = self.search.climb(best, {weight: (0.2, 0.5, 0.8)})
        return best

    def _als(self) -> list[Candidate]:
        """CMF, tuned first without features; and if there are any, Offsets too."""
        search = self.search
        start = CMF(feedback="implicit", regularization=30.0, confidence=3.0, iterations=8, cold_start="ridge")
        cmf = search.best_of([Candidate(start.but(user_weight=0, item_weight=0, **self.shared))])
        if cmf is None:
            return []
        cmf = search.climb(cmf, {"confidence": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0), "regularization": PENALTIES})
        if self._is_affordable(start.but(rank=128)):
            cmf = search.climb(cmf, {"rank": (32, 64, 128)})
        if not self.data.items.has_features and not self.data.users.has_features:
            return [cmf]

        offsets = self._offsets_like(cmf.model)
        cmf = search.challenge(cmf, [{"item_weight": weight, "user_weight": 1.0} for weight in (1.0, 5.0)])
        return [cmf, offsets] if offsets else [cmf]

    def _offsets_like(self, cmf: Model) -> Candidate | None:
        common = cmf.model_dump(include=set(Offsets.model_fields) - {"kind", "cold_start"})
        start = Offsets(**common).but(map_regularization=common["regularization"])
        best = self.search.best_of([Candidate(start)])
        if best is None:
            return None
        best = self.search.climb(best, {"map_regularization": PENALTIES})
        self.search.protected.append(best.model)
        return best

    def _ease(self) -> list[Candidate]:
        has_features = self.data.items.has_features
        # The penalty is added to the Gram matrix's diagonal, which holds the items' counts. Start at twice their mean.
        counts = self.data.item_counts
        target = 2 * counts[counts > 0].mean()
        penalty = min(PENALTIES, key=lambda penalty: abs(np.log(penalty / target)))
        start = Ease(regularization=penalty, dropout=0.5, user_scaling=0.5, feature_weight=3.0 if has_features else 0.0)
        if not self._is_affordable(start):
            return []
        best = self.search.best_of([Candidate(start.but(**self.shared))])
        if best is None:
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
        """Trend and fading, on time scales around the data's pace."""
        search = self.search
        pace = search.pace
        if not pace:
            return best
        trends = [{"trend": power, "trend_days": pace * span} for power in (0.3, 0.8) for span in (0.25, 1)]
        best = search.challenge(best, [*trends, {"trend": 0.0}])
        if best.model.trend:
            spans = [pace * 2**power for power in range(-4, 3)]
            best = search.climb(best, {"trend": (0.15, 0.3, 0.5, 0.8, 1.2), "trend_days": spans})
        return search.challenge(best, [{"fade_days": days} for days in (pace, 4 * pace, 16 * pace, None)])

    def _finish(self, best: Candidate) -> Candidate:
        """The winner's settings that need no new fit."""
        if self.options.repeat_items:
            best = self.search.climb(best, {"repeats": (0.0, 0.03, 0.1, 0.3, 1.0, 1000.0)})
        best = self._tune_time(best)
        if self.data.users.has_features:
            best = self.search.challenge(best, [{"attribute_events": events, "ridge": 10.0} for events in (1.0, 4.0)])
        return best

    def _blend(self, winner: Candidate, rivals: list[Candidate]) -> Candidate | None:
        """The best blend with one of the two runners-up, among those that the budget reaches."""
        trials = self.search.trials
        runners_up = sorted(rivals, key=lambda rival: -trials.validation_score(rival, WARM).value)[:2]
        tried = []
        for rival in runners_up:
            for share in (0.3, 0.5):
                if blend := self.search.best_of([Candidate(winner.model, rival.model, share)]):
                    tried.append(blend)
        return trials.best(tried, WARM) if tried else None

    def _is_affordable(self, model: Model) -> bool:
        """Whether every later run can bear this model on all the data."""
        if self._run_work(model) > max(_AFFORDABLE_WORK, _AFFORDABLE_MULTIPLE * self._run_work(CMF())):
            return False
        return not model.why_unusable(self.full, self.search.trials.workspace)

    def _run_work(self, model: Model) -> float:
        return model.fit_work(self.full) + model.list_work(self.full, len(self.full.users))

    def _can_factorize(self, side: Side) -> bool:
        """A supplied similarity needs CHOLMOD, and a Cholesky factor that is not far larger than the data."""
        recipe = HybridSVD(similarity="cosine").recipe
        try:
            return has_small_root(self.search.trials.workspace.similarity(side, recipe), self.full)
        except InputError:
            return False
