"""A recommender that takes ids and gives pandas tables."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import storage
from ..data import frames
from ..data.dataset import Dataset
from ..data.side import Side
from ..data.splits import COLD_ITEM, COLD_USER, WARM
from ..errors import InputError
from ..linalg.matrices import Array
from ..models.base import Model
from ..models.shelves.together import fit_together
from ..publishing.storefront import Storefront
from ..recommend import named_lists
from ..recommend.list_kinds import AUDIENCES, FOR_ITEMS, REASON, RECOMMENDATIONS, SIMILAR_ITEMS, Layout
from ..recommend.list_rules import TOGETHER
from ..recommend.list_settings import ListSettings
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..recommend.tables import as_table
from ..recommend.visitors import Visitors
from ..settings import ListOptions
from .history import HistoryReader
from .rules import read_rules, rules_for
from .visitors_list import ListWriter

type Ids = Iterable[Any] | str | int

_COMPANIONS = Layout(name=TOGETHER, owner=FOR_ITEMS.owner, member=FOR_ITEMS.member)
_LONGEST_LIST = 1000  # as for `top_n`
SHAPING_OPTIONS = {
    "repeat_items",
    "new_item_slots",
    "new_days",
    "substitutes",
}  # the other keys of [output] are lengths


@dataclass(frozen=True)
class PipelineModel:
    """A model for each cohort, with rules. One from a state folder holds no events, so users' lists need `on`."""

    recommender: Recommender
    storefront: Storefront | None = None  # of a live model

    @classmethod
    def live(cls, stored: Recommender, storefront: Storefront) -> PipelineModel:
        """A stored model, with the items and rules of a run or refresh that scored with it."""
        return cls(stored, storefront)

    @property
    def data(self) -> Dataset:
        return self.recommender.data

    @property
    def chosen(self) -> dict[str, Model]:
        """The settings of each cohort's model."""
        recommender = self.recommender
        models = {WARM: recommender.warm, COLD_USER: recommender.cold_users, COLD_ITEM: recommender.cold_items}
        return {cohort: model.settings for cohort, model in models.items()}

    def on(self, data: Dataset) -> PipelineModel:
        """The same models, and the rules of `with_rules`, over data built with `like=model.data`."""
        rules = self.recommender.rules
        return PipelineModel(self.recommender.on(data, rules_for(data, rules.tables, rules.cap)))

    def with_rules(self, *, at_most: int | None = None, **tables: frames.Table | None) -> PipelineModel:
        """With these rules in place of any others. Each is a table, named as in [rules]; `at_most` is variety's."""
        self._require_events("Rules")
        return PipelineModel(replace(self.recommender, rules=read_rules(self.data, tables, at_most)))

    def save(self, path: str | Path) -> None:
        """One .npz file, with the data and the rules, so that `load` gives a model that recommends the same."""
        self._require_events("Saved models")
        storage.save(path, storage.Labelled("model", self.recommender))

    # Lists.

    def recommend(self, n: int = 10, users: Ids | None = None) -> pd.DataFrame:
        """user_id, position, item_id, score and source, for `users` or for everyone."""
        self._require_events("Users' lists")
        recommender = self._with_length(n)
        owners = _positions(self.data.users, users, "user", recommender.users)
        if recommender.rules.scored is not None:
            owners = owners[recommender.rules.scored[owners]]
        return self._table(RECOMMENDATIONS, recommender.recommendations(owners)).drop_columns(REASON.name).to_pandas()

    def recommend_for(
        self, history: Ids, n: int = 10, *, times: Any = None, values: Any = None, consumed: Any = None
    ) -> pd.DataFrame:
        """position, item_id, score, source and because_item_id, for a visitor who had these items, oldest first.

        Unknown ids are left out. Each of the last three arguments is one value for all, or one for each item:

        times: unset, the events are a second apart, and end now. Those at one time are one step.
        values: quantities times their types' weights, or ratings. Unset: 1, or the highest rating.
        consumed: false for an event of a type that does not take the item off the list.
        """
        events = self._history_reader.events(history, times, values, consumed)
        return self._list_writer.frame(self._visitors.recommendations(events, _length(n)))

    def similar_items(self, n: int = 10, items: Ids | None = None) -> pd.DataFrame:
        """The items most like each of `items`, or like each available item."""
        recommender = self._with_length(n)
        owners = _positions(recommender.data.items, items, "item", recommender.scope.similar_item_rows)
        if self.storefront and recommender.warm.similar_items_follow_events:
            lists = _published_similar_items(self.storefront, owners, n)
        else:
            lists = recommender.similar_items(owners)
        return self._table(SIMILAR_ITEMS, lists).to_pandas()

    def bought_together(self, n: int = 10, items: Ids | None = None) -> pd.DataFrame:
        """The items that share baskets with each of `items`, or with each available item."""
        recommender = self._with_companions
        rules = recommender.rules
        own = rules.lists.get(TOGETHER) or rules.for_list(ListSettings(kind=TOGETHER))
        own = replace(own, settings=own.settings.but(top_n=_length(n)))
        recommender = replace(recommender, rules=replace(rules, lists={TOGETHER: own}))
        owners = _positions(recommender.data.items, items, "item", recommender.scope.owners(TOGETHER))
        lists = named_lists.item_list(recommender, TOGETHER, owners, made={}, common={})
        return self._table(_COMPANIONS, lists).to_pandas()

    def audiences(self, n: int = 10, items: Ids | None = None) -> pd.DataFrame:
        """The users most likely to want each of `items`, or each item with no events."""
        self._require_events("Audiences")
        recommender = self._with_length(n)
        lists = recommender.audiences(_positions(self.data.items, items, "item", recommender.scope.audience_items))
        return self._table(AUDIENCES, lists).to_pandas()

    @cached_property
    def _current(self) -> Recommender:
        return self.storefront.opened(self.recommender) if self.storefront else self.recommender

    @cached_property
    def _visitors(self) -> Visitors:
        if not self.storefront:
            self._require_events("Visitors' lists")
        return Visitors(self._current)

    @cached_property
    def _history_reader(self) -> HistoryReader:
        return HistoryReader(self._current.data)

    @cached_property
    def _list_writer(self) -> ListWriter:
        return ListWriter(self._current.data.items.ids)

    @cached_property
    def _with_companions(self) -> Recommender:
        """If the training did not learn what is bought together, that is done now."""
        recommender = self._current
        if recommender.list_models.serves(TOGETHER):
            return recommender
        self._require_events("Its run had no bought_together list, so such lists")
        return replace(recommender, list_models=replace(recommender.list_models, together=fit_together(self.data)))

    def _require_events(self, what: str) -> None:
        if not self.data.event_count:
            raise InputError(
                f"{what} need events, and a pipeline's stored model holds none. "
                "Call `on` with data built with `like=model.data`."
            )

    def _with_length(self, n: int) -> Recommender:
        """Of the run's options, only those that shape a list apply, and not those that say who gets one how long."""
        shaping = self.recommender.options.model_dump(include=SHAPING_OPTIONS)
        return replace(self._current, options=ListOptions.parse({"top_n": _length(n), **shaping}))

    def _table(self, layout: Layout, lists: Lists) -> pa.Table:
        data = self._current.data
        return as_table(layout, lists, {"user": data.users.ids, "item": data.items.ids})

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what it has cached."""
        return PipelineModel, (self.recommender, self.storefront)


def _length(n: int) -> int:
    if not isinstance(n, Integral) or n > _LONGEST_LIST:
        raise InputError(f"`n` must be a whole number of at most {_LONGEST_LIST:,}, not {n!r}.")
    if n < 1:
        raise InputError(f"A list must have room for at least one entry, not {n}.")
    return int(n)


def _positions(side: Side, ids: Ids | None, role: str, default: Array) -> Array:
    return default if ids is None else side.require(frames.column(ids).to_pylist(), role)


def _published_similar_items(storefront: Storefront, owners: Array, n: int) -> Lists:
    published = storefront.similar_items
    if published is None or not len(published.rows):
        raise InputError(
            "This model finds similar items in the events, and its pipeline publishes none. "
            "Set `similar_items` in [output], or call `on` with your data."
        )
    places = np.searchsorted(published.rows, owners[np.isin(owners, published.rows)])
    lists = published.take(places).without(np.flatnonzero(~storefront.items.available))
    return lists.cut_to(n)
