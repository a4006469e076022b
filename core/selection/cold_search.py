"""The automatic searches for new users and new items. With no `search`, there are too few cases to make one."""

from ..data.dataset import Side
from ..evaluation.baseline import ALL_TIME, best_sellers
from ..evaluation.candidates import Candidate
from ..models.baselines.popular import Popular
from .search import PENALTIES, Finalists, Search

_FACTOR_MODELS = ("hybrid_svd", "cmf", "offsets")


def cold_users(search: Search | None, warm: Finalists) -> Finalists:
    if search is None:
        return Finalists(warm.bests, "popular")
    bests, users = {"popular": best_sellers(search.trials, search.cohort)}, search.trials.data.users
    search.budget = 6
    trend = warm.bests["hybrid_svd"].model.model_dump(include={"trend", "trend_days"}) if search.pace else {}
    starts = {"ridge": Popular(cold_start="ridge", ridge=30.0, **trend)} if users.links is None else {}
    starts |= {name: warm.bests[name].model for name in _FACTOR_MODELS if name in warm.bests}
    for name, model in starts.items() if users.is_described else ():
        if best := search.tried([Candidate(model)]):
            best = search.challenge(best, [{"cold_start": "ridge", "ridge": 30.0}], errors=0)
            bests[name] = _tune_ridge(search, best, users) if best.model.cold_start == "ridge" else best
    return Finalists(bests, search.simplest_best(bests), search.trials)


def cold_items(search: Search | None, warm: Finalists) -> Finalists:
    ridge = Candidate(Popular(cold_start="ridge"))  # its audiences need no fit
    if search is None or not (items := search.trials.data.items).is_described:
        return Finalists({"ridge": ridge}, "ridge")
    search.trials.run([ALL_TIME, ridge], [search.cohort], keep_fits=True)
    search.budget = 9
    ridge = search.climb(ridge, {"audience_scaling": (0.0, 0.5, 1.0)})
    if search.pace:
        ridge = search.challenge(ridge, [{"fade_days": search.pace * span} for span in (1, 4)])
    bests = {"ridge": _tune_ridge(search, ridge, items)}
    search.budget = 3
    for name in (name for name in _FACTOR_MODELS if name in warm.bests and items.has_features):
        model = warm.bests[name].model.but(cold_start="paper")
        models = [model.but(rank=rank) for rank in (8, 32, 128)] if name == "hybrid_svd" else [model]
        if best := search.tried([Candidate(model) for model in models]):
            bests[name] = best
    bests["popular"] = ALL_TIME  # last, so that it is chosen only if features clearly mislead
    return Finalists(bests, search.simplest_best(bests), search.trials)


def _tune_ridge(search: Search, best: Candidate, side: Side) -> Candidate:
    best = search.challenge(search.climb(best, {"ridge": PENALTIES}), [{"idf": False}])
    for name in side.features.names if len(side.features.names) > 1 else ():
        weights = [best.model.feature_weights | {name: weight} for weight in (0.4, 2.5)]
        best = search.challenge(best, [{"feature_weights": changed} for changed in weights])
    return best
