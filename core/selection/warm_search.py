"""The automatic choice for users with a history: the ranker, its linear form, or the best of its scorers alone."""

from ..data.any_dataset import AnyDataset
from ..data.splits import WARM
from ..evaluation.baseline import best_sellers
from ..evaluation.candidates import Candidate
from ..models.base import Model
from ..models.ranker.ranker import Ranker
from ..settings import ListOptions
from .search import AT_ALL, SLIGHTLY, Finalists, Search

_LOW_RATINGS = 10.0  # an item that averages 2.3 of 5 stars then scores a fiftieth
_SVD_RANKS = (8, 24, 64)  # truncations of the ranker's fit
_TREND = 0.5
_REPEATS = (0.03, 0.3, 1000.0)


def with_low_ratings[M: Model](model: M, data: AnyDataset) -> M:
    """Hidden likes cannot show the harm of offering what most people dislike, so this is not left to a search."""
    return model.but(low_ratings=_LOW_RATINGS) if data.is_ratings else model


def warm_search(search: Search, full: AnyDataset, options: ListOptions) -> Finalists:
    """The search's trials may hold only a sample of the `full` data."""
    trials = search.trials
    ranker = with_low_ratings(Ranker().but(labels=trials.protocol).for_lists(options), full)
    ranked = search.both_forms(ranker, full)  # first, so that its scorers' fits serve them alone too

    singles = {"popular": best_sellers(trials, WARM)}
    for kind, model in ranker.scorers(trials.data, trials.workspace).items():
        if not model.why_unusable(full, trials.workspace):
            alone = Candidate(with_low_ratings(model, full).but(trend=_TREND if search.pace else 0.0))
            search.best_of([alone])
            singles[kind] = alone
    if svd := singles.get("hybrid_svd"):
        singles["hybrid_svd"] = search.challenge(svd, [{"rank": rank} for rank in _SVD_RANKS], AT_ALL)
    winner = search.simplest_best(singles)
    if winner != "popular":
        singles[winner] = _finished(search, singles[winner], options)
    return search.finalists(singles, winner, ranked)


def _finished(search: Search, best: Candidate, options: ListOptions) -> Candidate:
    """The best single model's settings that need no new fit."""
    if search.pace:
        best = search.challenge(best, [{"trend": power} for power in (0.0, 2 * _TREND)], SLIGHTLY)
    if options.repeat_items:
        best = search.challenge(best, [{"repeats": weight} for weight in _REPEATS], SLIGHTLY)
    return best
