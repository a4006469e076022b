"""A recommender that takes ids and gives pandas tables."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from ..data.dataset import Dataset
from ..data.side import Side
from ..errors import InputError
from ..linalg.matrices import Array
from ..recommend.list_kinds import AUDIENCES, REASON, RECOMMENDATIONS, SIMILAR_ITEMS, ListKind
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules
from ..recommend.tables import as_table
from ..recommend.variants import Variants
from ..settings import ListOptions


@dataclass(frozen=True)
class PipelineModel:
    """The models that a run chose for each cohort. A stored one holds no events and no rules: use `on`."""

    recommender: Recommender

    @property
    def data(self) -> Dataset:
        return self.recommender.data

    def on(self, data: Dataset) -> PipelineModel:
        """The same models over data built with `like=model.data`."""
        return PipelineModel(self.recommender.on(data, Rules()))

    def recommend(self, n: int = 10, users: Iterable[Any] | None = None) -> pd.DataFrame:
        """user_id, position, item_id, score and source, for `users` or for everyone."""
        recommender = self._with_length(n)
        lists = recommender.recommendations(_positions(self.data.users, users, "user", recommender.users))
        return self._table(RECOMMENDATIONS, lists).drop_columns(REASON.name).to_pandas()

    def similar_items(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        """The items most like each of `items`, or like each available item."""
        recommender = self._with_length(n)
        owners = _positions(self.data.items, items, "item", recommender.scope.similar_item_rows)
        lists = recommender.similar_items(owners)
        return self._table(SIMILAR_ITEMS, lists).to_pandas()

    def audiences(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        """The users most likely to want each of `items`, or each item with no events."""
        recommender = self._with_length(n)
        lists = recommender.audiences(_positions(self.data.items, items, "item", recommender.scope.audience_items))
        return self._table(AUDIENCES, lists).to_pandas()

    def _with_length(self, n: int) -> Recommender:
        """Of the run's options, only those that shape a list apply, and not those that say who gets one how long."""
        shaping = self.recommender.options.model_dump(include={"repeat_items", "new_item_slots", "substitutes"})
        if n < 1:
            raise InputError(f"A list must have room for at least one entry, not {n}.")
        rules = replace(self.recommender.rules, variants=Variants.of(self.data, None))
        return replace(self.recommender, rules=rules, options=ListOptions.parse({"top_n": n, **shaping}))

    def _table(self, kind: ListKind, lists: Lists) -> pa.Table:
        return as_table(kind, lists, {"user": self.data.users.ids, "item": self.data.items.ids})


def _positions(side: Side, ids: Iterable[Any] | None, role: str, default: Array) -> Array:
    return default if ids is None else side.require(list(ids), role)
