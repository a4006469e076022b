"""The default config against tuned peers. Ours are the published tables; the test events never enter the database.

Each peer gets the best of its settings on the test data itself, which can only flatter it.
"""

import itertools
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import cmfrec
import numpy as np
import pandas as pd
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from threadpoolctl import threadpool_limits

from recmill.core import Dataset, HybridSVD, Popular
from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing.times import DAY, microseconds
from recmill.core.evaluation import metrics
from recmill.core.linalg.matrices import Sparse, csr, entries_where, pattern, row_counts
from recmill.core.ranking.scores import Scores
from recmill.core.ranking.top_n import Limits, top_n
from recmill.core.recommend.recommender import Recommender
from recmill.core.resources import thread_count
from recmill.core.settings import ListOptions
from recmill.sql.source.reading import ingest
from recmill.tasks.runtime.config import Config
from tests.support import data as sets
from tests.support.project import Project

from .pipeline import command, fresh_project
from .timing import show, timed

Frames = dict[str, pd.DataFrame]
RANDOM = partial(np.random.default_rng, 2027)


class Case:
    """A default run on `frames`, and the likes in `hidden` that it never saw."""

    def __init__(
        self, project: Project, config: str, frames: Frames, hidden: pd.DataFrame, view: str, new_users: bool = False
    ) -> None:
        project.load(**frames).configure(config)
        self.seconds = command(project, "", "run")["s"]
        self.chosen = project.sql("SELECT model FROM shop_runs")[0][0]
        settings = Config.load(project.config)
        now = Horizon(microseconds(datetime.now(UTC)))
        self.train: Dataset = ingest(settings.source(), settings.run_store().database, settings.sources, now).data
        self.of_items = view == "audiences"
        truth = self._truth(hidden, new_users, repeats="repeat_items" in config)
        self.rows = np.flatnonzero(row_counts(truth))  # the users, or items, that can be tested
        self.truth = truth[self.rows]
        self.ours = self._positions(project.lists(view))

    def _truth(self, hidden: pd.DataFrame, new_users: bool, repeats: bool) -> Sparse:
        """The hidden likes of users with a history, or of `new_users`. It has a row for each list."""
        train = self.train
        users = train.users.find(hidden.user_id.tolist(), "")
        items = train.items.find(hidden.item_id.tolist(), "")
        is_new = row_counts(train.seen)[users] == 0
        is_tested = (users >= 0) & (items >= 0) & (is_new == new_users)
        truth = csr((np.ones(is_tested.sum()), (users[is_tested], items[is_tested])), train.shape)
        if not repeats:
            truth = csr(truth - truth.multiply(pattern(train.barred(repeats))))
        truth = entries_where(truth, truth.data > 0)
        return csr(truth.T) if self.of_items else truth

    def _positions(self, published: dict[Any, list[Any]]) -> np.ndarray:
        """The published lists of the tested rows, filled up with -1."""
        owners, members = self.train.users, self.train.items
        if self.of_items:
            owners, members = members, owners
        lists = [published.get(owner, []) for owner in owners.ids.take(self.rows).to_pylist()]
        is_filled = np.arange(10) < np.array([len(entries) for entries in lists])[:, None]
        positions = np.full(is_filled.shape, -1)
        positions[is_filled] = members.find(list(itertools.chain.from_iterable(lists)), "")
        return positions

    def values(self, lists: np.ndarray, metric: str) -> np.ndarray:
        return metrics.ranking_metric(metric, metrics.hits(lists, self.truth), row_counts(self.truth), self.of_items)

    def ranked(self, users: Any, items: Any) -> np.ndarray:
        """The lists that a peer's factors give."""
        limits = Limits(self.train.items.eligible, self.train.barred(repeats=False)[self.rows])
        return top_n(Scores.of(users[self.rows], items), 10, limits).columns

    def by(self, fitted: Any, **options: Any) -> np.ndarray:
        """The lists that one of our own models gives."""
        recommender = Recommender.of(self.train, ListOptions(**options), fitted)
        lists = recommender.audiences(self.rows) if self.of_items else recommender.recommendations(self.rows)
        return lists.columns

    def row(self, name: str, metric: str, peers: dict[str, Callable[[Case], Iterator[np.ndarray]]]) -> dict[str, Any]:
        """Ours beside each peer at its best, and the interval of our lead over the best of them."""
        best = {}
        with threadpool_limits(1, "blas"):
            for peer, attempts in peers.items():
                best[peer] = max((self.values(lists, metric) for lists in attempts(self)), key=np.mean)
        ours = self.values(self.ours, metric)
        low, high = metrics.estimate(ours - max(best.values(), key=np.mean), self.rows).interval
        row = {"data": name, "cases": len(ours), "ours": ours.mean()}
        row |= {peer: values.mean() for peer, values in best.items()}
        return row | {"ours - best, low": low, "high": high, "chosen": self.chosen, "run s": self.seconds}


def by_implicit(case: Case) -> Iterator[np.ndarray]:
    liked = sp.csr_matrix(case.train.liked)
    for factors, penalty, alpha in itertools.product((32, 128), (1.0, 30.0), (1.0, 4.0, 30.0)):
        model = AlternatingLeastSquares(factors, penalty, alpha, iterations=10, random_state=0)
        model.fit(liked, show_progress=False)
        yield case.ranked(model.user_factors, model.item_factors)
    for model in (CosineRecommender(K=50), CosineRecommender(K=200), BM25Recommender(K=100)):
        model.fit(liked.astype(float), show_progress=False)
        yield case.ranked(case.train.liked, csr(model.similarity.T))


def default_fit(ratings: sp.csr_matrix) -> None:
    AlternatingLeastSquares(random_state=0).fit(ratings, show_progress=False)


def by_cmfrec(case: Case) -> Iterator[np.ndarray]:
    """With each side's 200 commonest feature columns, since it needs them dense."""
    features = case.train.items.features.matrix
    counts = np.bincount(features.indices, minlength=features.shape[1])
    common = features[:, np.argsort(-counts)[:200]].toarray()
    sides = {"I": common} if common.size and len(common) < 50_000 else {}
    for penalty, alpha in itertools.product((10.0, 40.0), (1.0, 10.0)):
        model = cmfrec.CMF_implicit(
            k=64, lambda_=penalty, alpha=alpha, w_item=1.0, nthreads=thread_count(), precompute_for_predictions=False
        )
        model.fit(sp.coo_matrix(case.train.liked), **sides)
        yield case.ranked(model.A_, model.B_)


def by_paper(case: Case) -> Iterator[np.ndarray]:
    """Scaled HybridSVD as published, with its own map for cold items."""
    ranks = (5, 10, 30, 100, 300) if case.of_items else (30, 50, 100, 200, 400)
    for alpha, scaling in itertools.product((0.0, 0.5, 0.9), (0.2, 0.4, 0.6, 1.0)):
        widest = HybridSVD(rank=ranks[-1], alpha=alpha, scaling=scaling, cold_start="paper").fit(case.train)
        yield from (case.by(widest.variant(widest.settings.but(rank=rank))) for rank in ranks)


def by_popularity(case: Case) -> Iterator[np.ndarray]:
    yield case.by(Popular().fit(case.train))


def by_usual_items(case: Case) -> Iterator[np.ndarray]:
    """The user's usual items: counts of their own events, at several half-lives. Best sellers break ties."""
    train = case.train
    events = train.events
    assert events.time is not None
    is_liked = np.repeat(train.is_liked, np.diff(train.pair_starts))
    days = (events.time.max() - events.time) / DAY
    sellers = Scores.same_for_all(len(case.rows), np.full(len(train.items), 1e-20))
    tie_break = (train.item_counts + 1.0) ** 1e-3
    for half_life in (2, 5, 10, 20, 45, 90, 180, 365, np.inf):
        counts = csr((np.exp2(-days / half_life) * is_liked, (events.user, events.item)), train.shape)
        limits = Limits(train.items.eligible, train.barred(repeats=True)[case.rows])
        yield top_n(Scores.of_entries(counts[case.rows], tie_break).plus(sellers), 10, limits).columns


PEERS = {"implicit": by_implicit, "cmfrec": by_cmfrec, "HybridSVD": by_paper}


def likes(events: pd.DataFrame, name: str) -> pd.DataFrame:
    return events[events.rating >= 4] if name.startswith("ml-") else events


def frames_of(name: str) -> tuple[str, Frames]:
    frames = sets.tables(name.removesuffix(" 5-core"))
    if name.endswith("5-core"):
        events = frames["interactions_implicit_5core"]
        frames = {"interactions": events, "items": frames["items"][frames["items"].item_id.isin(events.item_id)]}
    elif name in ("amazon-beauty", "yelp"):  # so that items stay known when all their events are hidden
        frames["items"] = frames["interactions"][["item_id"]].drop_duplicates()
        return sets.CONFIGS[name] + 'table = "items"\nid = "item_id"\n', frames
    return sets.CONFIGS[name.removesuffix(" 5-core")], frames


def retail(repeats: bool = False) -> None:
    config, frames = frames_of("online-retail")
    events = frames["interactions"].dropna(subset="user_id")
    cuts = ["2011-06-01", "2011-09-01", "2011-11-01"]
    peers = PEERS
    if repeats:
        config += "[output]\nrepeat_items = true"
        peers = {"usual items": by_usual_items}
    rows = []
    for cut in cuts:
        end = str(pd.Timestamp(cut) + pd.Timedelta(days=14))
        window = events[(events.timestamp >= cut) & (events.timestamp < end)]
        bought = window.groupby(["user_id", "item_id"], as_index=False).quantity.sum().query("quantity > 0")
        past = frames | {"interactions": events[events.timestamp < cut]}
        with fresh_project("sqlite") as project:
            rows.append(Case(project, config, past, bought, "recommendations").row(cut, "ndcg", peers))
    means = {name: np.mean([row[name] for row in rows]) for name in ("ours", *peers)}
    task = "repeats allowed" if repeats else "items new to the user"
    show(f"online-retail, NDCG@10 over 14 days, {task}", [*rows, {"data": "mean"} | means])


def _cost(project: Project, case: Case) -> dict[str, float]:
    """Of the first run, and of one after a small change, in fits of implicit's default model."""
    with threadpool_limits(1, "blas"):
        fit, _ = timed(partial(default_fit, sp.csr_matrix(case.train.ratings)))
    project.sql("DELETE FROM interactions WHERE rowid % 1000 = 0")
    later = command(project, "", "run")["s"]
    return {
        "implicit's fit s": fit,
        "first run s": case.seconds,
        "in fits": case.seconds / fit,
        "later run s": later,
        "later, in fits": later / fit,
    }


def holdout(*names: str) -> None:
    rows = []
    for name in names:
        config, frames = frames_of(name)
        # The hidden item is a random one, so the times would describe another task.
        config = config.replace('time = "timestamp"\n', "")
        events = frames["interactions"]
        liked = likes(events, name)
        has_five_likes = liked.groupby("user_id").item_id.transform("size") >= 5
        hidden = liked[has_five_likes].groupby("user_id").sample(1, random_state=RANDOM())
        hidden = hidden.sample(min(len(hidden), 10_000), random_state=RANDOM())
        visible = frames | {"interactions": events.drop(hidden.index)}
        with fresh_project("sqlite") as project:
            case = Case(project, config, visible, hidden, "recommendations")
            rows.append(case.row(name, "mrr", PEERS))
            if name == "ml-1m":
                show("The cost of a default run on ML-1M", [_cost(project, case)])
    show("One hidden like for each user, MRR@10", rows)


def cold(column: str, *names: str) -> None:
    """Hides all the events of a fifth of the ids in that column."""
    if column == "item_id":
        view, metric, peer = "audiences", "mrr", by_paper
        title = "Cold items, MRR@10, against the paper's map"
    else:
        view, metric, peer = "recommendations", "ndcg", by_popularity
        title = "Cold users, NDCG@10, against popularity"
    rows = []
    for name in names:
        config, frames = frames_of(name)
        events = frames["interactions"]
        ids = events[column].unique()
        is_hidden = events[column].isin(RANDOM().choice(ids, len(ids) // 5, replace=False))
        visible = frames | {"interactions": events[~is_hidden]}
        with fresh_project("sqlite") as project:
            case = Case(project, config, visible, likes(events[is_hidden], name), view, new_users=column == "user_id")
            row = case.row(name, metric, {"peer": peer})
        rows.append(row | {"ratio": row["ours"] / row["peer"]})
    geometric_mean = np.exp(np.mean([np.log(row["ratio"]) for row in rows]))
    show(title, [*rows, {"data": "geometric mean", "ratio": geometric_mean}])


PARTS = {
    "retail": retail,
    "repeats": partial(retail, repeats=True),
    "movielens": partial(holdout, "ml-1m"),
    "others": partial(holdout, "ml-100k", "lastfm-2k", "amazon-beauty", "book-crossing 5-core"),
    "cold-items": partial(cold, "item_id", "ml-1m", "book-crossing 5-core", "amazon-beauty"),
    "cold-users": partial(cold, "user_id", "ml-1m"),
}
