"""`recommend_for` on a live model: the time of one call, from a list of ids to a DataFrame."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recmill.core import CMF, Dataset, HybridSVD, Neighbours, PipelineModel, Ranker, storage
from recmill.core.api.rules import read_rules
from recmill.core.models.base import Model
from recmill.core.publishing.storefront import Storefront
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rules import Rules
from recmill.core.selection.training import without_events
from recmill.core.settings import ListOptions

from . import warehouse
from .timing import show

_MODELS = [Ranker(), HybridSVD(rank=100, scaling=0.4), CMF(), Neighbours()]
_CALLS = 500
_FEWER_USERS = 0.1  # the share of the usual shop's that the smaller one has


def visitor() -> None:
    """The same 30,000 items with a tenth of the users, and with all."""
    items, batches = warehouse.tables("usual")
    events = pa.concat_tables(batches)
    codes = events["user_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    for kept in (events.filter(codes % round(1 / _FEWER_USERS) == 0), events):
        data = Dataset.from_frames(kept, time="at", items=items, item_features=warehouse.FEATURES)
        rows = [row for model in _MODELS for row in _rows(model, data)]
        show(f"A visitor's list: {len(data.users):,} users, {len(data.items):,} items", rows)


def _rows(model: Model, data: Dataset) -> Iterator[dict[str, Any]]:
    stored = storage.from_bytes(storage.as_bytes(without_events(Recommender.of(data, ListOptions(), model.fit(data)))))
    for name, rules, lengths in (("none", Rules(), (1, 10, 100)), ("all", _rules(data), (10,))):
        today = stored.on(data, rules)
        today.recommendations(np.arange(1))  # a refresh has scored before it makes a storefront
        start = time.perf_counter()
        saved = storage.as_bytes(Storefront.of(today))
        storefront = {"storefront ms": _milliseconds_since(start), "storefront MB": len(saved) / 2**20}
        for length in lengths:
            live = PipelineModel.live(stored, storage.from_bytes(saved))
            first, *others = _call_times(live, data, length)
            median, slow = np.quantile(others, [0.5, 0.95])
            times = {"median ms": median, "95% ms": slow, "first ms": first}
            yield {"model": model.kind, "rules": name, "history": length} | times | storefront


def _rules(data: Dataset) -> Rules:
    """Boosts, variety and segments."""
    ids = data.items.ids.to_numpy()
    tables = {
        "boosts": pd.DataFrame({"item_id": ids[::10], "boost": 1.5}),
        "variety": pd.DataFrame({"item_id": ids, "group": ids % 50}),
        "user_segments": pd.DataFrame({"user_id": data.users.ids[:1].to_pylist(), "segment": "young"}),
        "segment_items": pd.DataFrame({"segment": "young", "item_id": ids[ids % 7 > 0]}),
    }
    return read_rules(data, tables, at_most=2)


def _call_times(model: PipelineModel, data: Dataset, length: int) -> list[float]:
    """Each history is drawn from one user's items."""
    random = np.random.default_rng(0)
    times = []
    for user in random.choice(np.flatnonzero(data.user_counts >= length), _CALLS + 1):
        history = data.items.ids.take(random.choice(data.liked[[user]].indices, length, replace=False)).to_pylist()
        start = time.perf_counter()
        model.recommend_for(history)
        times.append(_milliseconds_since(start))
    return times


def _milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


PARTS = {"visitor": visitor}
