"""Lists as long tables of the source's ids."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.dataset import Dataset, Side
from ..data.parsing.columns import Column
from ..models.fitted import Fitted
from ..settings import ListOptions
from .list_kinds import AUDIENCES, REASON, RECOMMENDATIONS, SIMILAR_ITEMS, ListKind, Role
from .lists import Lists
from .recommender import SOURCES, Recommender
from .rules import Rules


def as_table(kind: ListKind, lists: Lists, ids: Mapping[Role, Column]) -> pa.Table:
    cells = np.nonzero(lists.columns >= 0)
    row, place = cells
    columns = {
        "position": (place + 1).astype(np.int32),
        kind.member.name: ids[kind.member.role].take(lists.columns[cells]),
        "score": lists.scores[cells],
    }
    if kind.owner:
        columns[kind.owner.name] = ids[kind.owner.role].take(lists.rows[row])
    if kind.has_reasons:
        reasons = lists.because[cells]
        columns["source"] = pa.array(SOURCES).take(lists.sources[cells])
        columns[REASON.name] = ids[REASON.role].take(pa.array(reasons, mask=reasons < 0))
    return pa.table(columns).select(kind.columns)


@dataclass(frozen=True)
class PipelineModel:
    """The models that a run chose for each cohort. A stored one holds no events and no rules: use `on`."""

    recommender: Recommender

    @classmethod
    def of(cls, model: Fitted, repeat_items: bool = False) -> "PipelineModel":
        return cls(Recommender.of(model.data, ListOptions(repeat_items=repeat_items), model))

    @property
    def data(self) -> Dataset:
        return self.recommender.data

    def on(self, data: Dataset) -> "PipelineModel":
        """The same models over data built with `like=model.data`."""
        return PipelineModel(self.recommender.on(data, Rules()))

    def recommend(self, n: int = 10, users: Iterable[Any] | None = None) -> pd.DataFrame:
        recommender = self._with_length(n)
        lists = recommender.recommendations(_rows(self.data.users, users, "user", recommender.users))
        return self._table(RECOMMENDATIONS, lists).drop_columns(REASON.name).to_pandas()

    def similar_items(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        recommender = self._with_length(n)
        lists = recommender.similar_items(_rows(self.data.items, items, "item", recommender.similar_item_rows))
        return self._table(SIMILAR_ITEMS, lists).to_pandas()

    def audiences(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        recommender = self._with_length(n)
        lists = recommender.audiences(_rows(self.data.items, items, "item", recommender.audience_items))
        return self._table(AUDIENCES, lists).to_pandas()

    def _with_length(self, n: int) -> Recommender:
        kept = self.recommender.options.model_dump(include={"repeat_items", "new_item_slots", "substitutes"})
        return replace(self.recommender, options=ListOptions.parse({"top_n": n, **kept}))

    def _table(self, kind: ListKind, lists: Lists) -> pa.Table:
        return as_table(kind, lists, {"user": self.data.users.ids, "item": self.data.items.ids})


def recommendations_frame(model: Fitted, n: int, users: Iterable[Any] | None, repeat_items: bool) -> pd.DataFrame:
    return PipelineModel.of(model, repeat_items).recommend(n, users)


def similar_items_frame(model: Fitted, n: int, items: Iterable[Any] | None) -> pd.DataFrame:
    return PipelineModel.of(model).similar_items(n, items)


def audiences_frame(model: Fitted, n: int, items: Iterable[Any] | None) -> pd.DataFrame:
    return PipelineModel.of(model).audiences(n, items)


def _rows(side: Side, ids: Iterable[Any] | None, role: str, default: np.ndarray) -> np.ndarray:
    return default if ids is None else side.require(list(ids), role)
