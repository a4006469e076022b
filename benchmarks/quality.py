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
from recmill.core.data.parsing.times import microseconds
from recmill.core.evaluation import metrics
from recmill.core.linalg.matrices import csr, entries_where, row_counts
from recmill.core.ranking.top_n import Limits, Scores, top_n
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
        self.seconds = command(project.load(**frames).configure(config), "", "run")["s"]
        self.chosen = project.sql("SELECT model FROM shop_runs")[0][0]
        settings = Config.load(project.config)
        now = Horizon(microseconds(datetime.now(UTC)))
        self.train: Dataset = ingest(settings.source(), settings.run_store().database, settings.sources, now).data
        self.of_items, train = view == "audiences", self.train
        users, items = train.users.find(hidden.user_id.tolist(), ""), train.items.find(hidden.item_id.tolist(), "")
        known = (users >= 0) & (items >= 0) & ((row_counts(train.seen) > 0)[users] != new_users)
        truth = csr((np.ones(known.sum()), (users[known], items[known])), train.shape)
        if "repeat_items" not in config:
            truth = csr(
                truth
                - truth.multiply(
                    sp.csr_array((np.ones(train.seen.nnz), train.seen.indices, train.seen.indptr), train.shape)
                )
            )
        truth = csr(entries_where(truth, truth.data > 0).T) if self.of_items else entries_where(truth, truth.data > 0)
        self.rows = np.flatnonzero(row_counts(truth))
        self.truth, (owners, members) = truth[self.rows], (train.items, train.users)[:: 1 if self.of_items else -1]
        published, self.ours = project.lists(view), np.full((len(self.rows), 10), -1)
        entries = [
            (at, place, entry)
            for at, owner in enumerate(owners.ids.take(self.rows).to_pylist())
            for place, entry in enumerate(published.get(owner, ()))
        ]
        at, place, entry = map(list, zip(*entries, strict=True))
        self.ours[at, place] = members.find(entry, "")

    def values(self, lists: np.ndarray, metric: str) -> np.ndarray:
        return metrics.ranking_metric(metric, metrics.hits(lists, self.truth), row_counts(self.truth), self.of_items)

    def ranked(self, users: Any, items: Any) -> np.ndarray:
        return top_n(
            Scores.of(users[self.rows], items), 10, Limits(self.train.items.eligible, self.train.seen[self.rows])
        ).columns

    def by(self, fitted: Any, **options: Any) -> np.ndarray:
        recommender = Recommender.of(self.train, ListOptions(**options), fitted)
        return (recommender.audiences if self.of_items else recommender.recommendations)(self.rows).columns

    def row(self, name: str, metric: str, peers: dict[str, Callable[["Case"], Iterator[np.ndarray]]]) -> dict[str, Any]:
        with threadpool_limits(1, "blas"):
            best = {
                peer: max((self.values(lists, metric) for lists in tries(self)), key=np.mean)
                for peer, tries in peers.items()
            }
        ours = self.values(self.ours, metric)
        low, high = metrics.estimate(ours - max(best.values(), key=np.mean), self.rows).interval
        row = {
            "data": name,
            "cases": len(ours),
            "ours": ours.mean(),
            **{peer: values.mean() for peer, values in best.items()},
        }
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
    common = features[:, np.argsort(-np.bincount(features.indices, minlength=features.shape[1]))[:200]].toarray()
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


PEERS = {"implicit": by_implicit, "cmfrec": by_cmfrec, "HybridSVD": by_paper}


def likes(events: pd.DataFrame, name: str) -> pd.DataFrame:
    return events[events.rating >= 4] if name.startswith("ml-") else events


def frames_of(name: str) -> tuple[str, Frames]:
    frames = sets.tables(name.removesuffix(" 5-core"))
    if name.endswith("5-core"):
        events = frames["interactions_implicit_5core"]
        frames = {"interactions": events, "items": frames["items"][frames["items"].item_id.isin(events.item_id)]}
    elif name == "amazon-beauty":  # so that items stay known when all their events are hidden
        frames["items"] = frames["interactions"][["item_id"]].drop_duplicates()
        return sets.CONFIGS[name] + 'table = "items"\nid = "item_id"\n', frames
    return sets.CONFIGS[name.removesuffix(" 5-core")], frames


def retail(repeats: bool = False) -> None:
    rows, (config, frames) = [], frames_of("online-retail")
    events = frames["interactions"].dropna(subset="user_id")

    def own_most_frequent(case: Case) -> Iterator[np.ndarray]:
        yield case.by(Popular(repeats=1000.0).fit(case.train), repeat_items=True)

    for cut in ("2011-09-01",) if repeats else ("2011-06-01", "2011-09-01", "2011-11-01"):
        window = events[(events.timestamp >= cut) & (events.timestamp < str(pd.Timestamp(cut) + pd.Timedelta(days=14)))]
        bought = window.groupby(["user_id", "item_id"], as_index=False).quantity.sum().query("quantity > 0")
        with fresh_project("sqlite") as project:
            past = frames | {"interactions": events[events.timestamp < cut]}
            case = Case(project, config + "[output]\nrepeat_items = true" * repeats, past, bought, "recommendations")
            rows.append(case.row(cut, "ndcg", {"own most frequent": own_most_frequent} if repeats else PEERS))
    mean = {"data": "mean", **{key: np.mean([row[key] for row in rows]) for key in ("ours", *PEERS) if key in rows[0]}}
    show(
        f"online-retail, NDCG@10 over 14 days, {'repeats allowed' if repeats else 'items new to the user'}",
        [*rows, mean],
    )


def holdout(*names: str) -> None:
    rows = []
    for name in names:
        config, frames = frames_of(name)
        events = frames["interactions"]
        liked = likes(events, name)
        hidden = (
            liked[liked.groupby("user_id").item_id.transform("size") >= 5]
            .groupby("user_id")
            .sample(1, random_state=RANDOM())
        )
        hidden = hidden.sample(min(len(hidden), 10_000), random_state=RANDOM())
        with fresh_project("sqlite") as project:
            # The hidden item is a random one, so the times would describe another task.
            case = Case(
                project,
                config.replace('time = "timestamp"\n', ""),
                frames | {"interactions": events.drop(hidden.index)},
                hidden,
                "recommendations",
            )
            rows.append(case.row(name, "mrr", PEERS))
            if name == "ml-1m":
                with threadpool_limits(1, "blas"):
                    fit = timed(partial(default_fit, sp.csr_matrix(case.train.ratings)))[0]
                project.sql("DELETE FROM interactions WHERE rowid % 1000 = 0")
                later = command(project, "", "run")["s"]
                cost = {
                    "implicit's fit s": fit,
                    "first run s": case.seconds,
                    "in fits": case.seconds / fit,
                    "later run s": later,
                    "later, in fits": later / fit,
                }
                show("The cost of a default run on ML-1M", [cost])
    show("One hidden like for each user, MRR@10", rows)


def cold(side: str, *names: str) -> None:
    rows = []
    for name in names:
        config, frames = frames_of(name)
        events = frames["interactions"]
        ids = events[side].unique()
        removed = events[side].isin(RANDOM().choice(ids, len(ids) // 5, replace=False))
        with fresh_project("sqlite") as project:
            view = "audiences" if side == "item_id" else "recommendations"
            case = Case(
                project,
                config,
                frames | {"interactions": events[~removed]},
                likes(events[removed], name),
                view,
                side == "user_id",
            )
            row = case.row(
                name, *(("mrr", {"peer": by_paper}) if side == "item_id" else ("ndcg", {"peer": by_popularity}))
            )
            rows.append(row | {"ratio": row["ours"] / row["peer"]})
    title = (
        "Cold items, MRR@10, against the paper's map"
        if side == "item_id"
        else "Cold users, NDCG@10, against popularity"
    )
    show(title, [*rows, {"data": "geometric mean", "ratio": np.exp(np.mean([np.log(row["ratio"]) for row in rows]))}])


PARTS = {
    "retail": retail,
    "repeats": partial(retail, repeats=True),
    "movielens": partial(holdout, "ml-1m"),
    "others": partial(holdout, "ml-100k", "lastfm-2k", "amazon-beauty", "book-crossing 5-core"),
    "cold-items": partial(cold, "item_id", "ml-1m", "book-crossing 5-core", "amazon-beauty"),
    "cold-users": partial(cold, "user_id", "ml-1m"),
}
