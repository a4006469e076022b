"""The automatic choices for new users and new items. With no `search`, there are too few cases to make one."""

from ..data.any_dataset import AnyDataset
from ..evaluation.baseline import ALL_TIME, best_sellers
from ..evaluation.candidates import Candidate
from ..models.base import Model
from ..models.baselines.popular import Popular
from ..models.ranker.audiences import AudienceRanker
from ..models.ranker.newcomers import NewcomerRanker
from .search import Finalists, Search
from .warm_search import with_low_ratings

_USER_PENALTIES = (3.0, 30.0, 300.0)
_ITEM_PENALTIES = (1.0, 10.0)
_MAP_RANKS = (8, 32, 128)  # they share one fit


def cold_users(search: Search | None, warm: Finalists, full: AnyDataset) -> Finalists:
    """Best sellers, against what the users' features say: by ridge regression, through HybridSVD, and ranked."""
    if search is None:
        return Finalists({"popular": warm.bests.get("popular", ALL_TIME)}, "popular")
    plain = best_sellers(search.trials, search.cohort)
    bests = {"popular": plain}
    ranked = {}
    if full.users.is_described:
        models: dict[str, Model] = {"ridge": Popular(cold_start="ridge")} if full.users.links is None else {}
        if "hybrid_svd" in warm.bests:
            models["hybrid_svd"] = warm.bests["hybrid_svd"].model
        for name, model in models.items():
            settings = [with_low_ratings(model.but(ridge=penalty), full) for penalty in _USER_PENALTIES]
            if best := search.best_of([Candidate(each) for each in settings]):
                bests[name] = best
        if "ridge" in bests:
            ranked = search.both_forms(
                with_low_ratings(NewcomerRanker().but(labels=search.trials.protocol), full), full
            )
    return search.finalists(bests, search.simplest_best(bests), ranked)


def cold_items(search: Search | None, warm: Finalists, full: AnyDataset) -> Finalists:
    """Audiences by ridge regression on features, by the paper's map, of the most active users, and ranked."""
    ridge = Popular(cold_start="ridge")  # its audiences need no fit
    if search is None or not full.items.is_described:
        return Finalists({"ridge": Candidate(ridge)}, "ridge")
    rivals: dict[str, list[Model]] = {"ridge": [ridge.but(ridge=penalty) for penalty in _ITEM_PENALTIES]}
    if full.items.has_features and "hybrid_svd" in warm.bests:
        svd = warm.bests["hybrid_svd"].model
        rivals["hybrid_svd"] = [svd.but(cold_start="paper", rank=rank) for rank in _MAP_RANKS]
    rivals["popular"] = [ALL_TIME.model]  # last, so that it is chosen only if features clearly mislead
    bests = {}
    for name, models in rivals.items():
        if best := search.best_of([Candidate(model) for model in models]):
            bests[name] = best
    ranked = search.both_forms(AudienceRanker().but(labels=search.trials.protocol), full)
    return search.finalists(bests, search.simplest_best(bests), ranked)
