"""Lists as long tables of the source's ids."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .data.dataset import Dataset, Side
from .lists import Lists
from .models.fitted import Fitted
from .recommender import SOURCES, Recommender
from .settings import ListOptions

# For each table: what a list is for, what it lists, and the side that each is on.
KEYS = {
    "recommendations": ("user_id", "users", "item_id", "items"),
    "similar_items": ("item_id", "items", "similar_item_id", "items"),
    "audiences": ("item_id", "items", "user_id", "users"),
    "popular": (None, "users", "item_id", "items"),
}


def as_table(name: str, lists: Lists, data: Dataset) -> pa.Table:
    owner, owners, member, members = KEYS[name]
    row, place = cells = np.nonzero(lists.columns >= 0)
    columns = {owner: getattr(data, owners).ids.take(lists.rows[row])} if owner else {}
    columns |= {
        "position": (place + 1).astype(np.int32),
        member: getattr(data, members).ids.take(lists.columns[cells]),
        "score": lists.scores[cells],
    }
    if name == "recommendations":
        columns["source"] = pa.array(SOURCES).take(lists.sources[cells])
        columns["because_item_id"] = data.items.ids.take(pa.array(lists.because[cells], mask=lists.because[cells] < 0))
    return pa.table(columns)


def recommendations_frame(model: Fitted, n: int, users: Iterable[Any] | None, repeat_items: bool) -> pd.DataFrame:
    recommender = _recommender(model, top_n=n, repeat_items=repeat_items)
    lists = recommender.recommendations(_rows(model.data.users, users, "user", recommender.users))
    return as_table("recommendations", lists, model.data).drop_columns("because_item_id").to_pandas()


def similar_items_frame(model: Fitted, n: int, items: Iterable[Any] | None) -> pd.DataFrame:
    recommender = _recommender(model, top_n=n)
    lists = recommender.similar_items(_rows(model.data.items, items, "item", recommender.similar_item_rows))
    return as_table("similar_items", lists, model.data).to_pandas()


def audiences_frame(model: Fitted, n: int, items: Iterable[Any] | None) -> pd.DataFrame:
    recommender = _recommender(model, top_n=n)
    lists = recommender.audiences(_rows(model.data.items, items, "item", recommender.audience_items))
    return as_table("audiences", lists, model.data).to_pandas()


def _recommender(model: Fitted, **options: Any) -> Recommender:
    return Recommender.of(model.data, ListOptions.parse(options), model)


def _rows(side: Side, ids: Iterable[Any] | None, role: str, default: np.ndarray) -> np.ndarray:
    return default if ids is None else side.require(list(ids), role)
