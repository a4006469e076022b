"""The automatic searches for new users and new items. With no `search`, there are too few cases to make one."""

from ..data.side import Side
from ..evaluation.baseline import ALL_TIME, best_sellers
from ..evaluation.candidates import Candidate
from ..models.base import Model
from ..models.baselines.popular import Popular
from .search import AT_ALL, PENALTIES, Finalists, Search

_FACTOR_MODELS = ("hybrid_svd", "cmf", "offsets")
# Budgets of work.
_USERS_BUDGET = 6
_ITEM_RIDGE_BUDGET = 9
_ITEM_MAPS_BUDGET = 3


def cold_users(search: Search | None, warm: Finalists) -> Finalists:
    """Best sellers, against what the users' features say through each model."""
    if search is None:
        return Finalists(warm.bests, "popular")
    users = search.trials.data.users
    bests = {"popular": best_sellers(search.trials, search.cohort)}
    search.budget = _USERS_BUDGET
    if users.is_described:
        for name, model in _models_for_new_users(search, warm).items():
            best = search.best_of([Candidate(model)])
            if best is None:
                continue
            best = search.challenge(best, [{"cold_start": "ridge", "ridge": 30.0}], AT_ALL)
            if best.model.cold_start == "ridge":
                best = _tune_ridge(search, best, users)
            bests[name] = best
    return Finalists(bests, search.simplest_best(bests), search.trials)


def _models_for_new_users(search: Search, warm: Finalists) -> dict[str, Model]:
    models: dict[str, Model] = {}
    if search.trials.data.users.links is None:
        trend = warm.bests["hybrid_svd"].model.model_dump(include={"trend", "trend_days"}) if search.pace else {}
        models["ridge"] = Popular(cold_start="ridge", ridge=30.0, **trend)
    return models | _factor_models(warm)


def cold_items(search: Search | None, warm: Finalists) -> Finalists:
    """Audiences by ridge regression on features, against each factor model's own map and the most active users."""
    ridge = Candidate(Popular(cold_start="ridge"))  # its audiences need no fit
    if search is None or not search.trials.data.items.is_described:
        return Finalists({"ridge": ridge}, "ridge")
    items = search.trials.data.items
    search.trials.run([ALL_TIME, ridge], [search.cohort], keep_fits=True)

    search.budget = _ITEM_RIDGE_BUDGET
    ridge = search.climb(ridge, {"audience_scaling": (0.0, 0.5, 1.0)})
    if search.pace:
        ridge = search.challenge(ridge, [{"fade_days": search.pace * span} for span in (1, 4)])
    bests = {"ridge": _tune_ridge(search, ridge, items)}

    search.budget = _ITEM_MAPS_BUDGET
    if items.has_features:
        for name, model in _factor_models(warm).items():
            mapping = model.but(cold_start="paper")
            # An SVD's ranks share one fit.
            variants = [mapping.but(rank=rank) for rank in (8, 32, 128)] if name == "hybrid_svd" else [mapping]
            if best := search.best_of([Candidate(variant) for variant in variants]):
                bests[name] = best
    bests["popular"] = ALL_TIME  # last, so that it is chosen only if features clearly mislead
    return Finalists(bests, search.simplest_best(bests), search.trials)


def _factor_models(warm: Finalists) -> dict[str, Model]:
    """As the warm search tuned them."""
    return {name: warm.bests[name].model for name in _FACTOR_MODELS if name in warm.bests}


def _tune_ridge(search: Search, best: Candidate, side: Side) -> Candidate:
    """The penalty, IDF, and then the weight of each feature against the others."""
    best = search.climb(best, {"ridge": PENALTIES})
    best = search.challenge(best, [{"idf": False}])
    if len(side.features.names) > 1:
        for name in side.features.names:
            reweighted = [best.model.feature_weights | {name: weight} for weight in (0.4, 2.5)]
            best = search.challenge(best, [{"feature_weights": weights} for weights in reweighted])
    return best
