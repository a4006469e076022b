"""A visitor's history, from Python values to events."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from ..data import frames
from ..data.dataset import Dataset
from ..data.event_log import LARGEST_VALUE
from ..data.events import Events
from ..data.parsing.columns import Column, flags, numbers
from ..data.parsing.ids import clean_ids
from ..data.parsing.times import instants, microseconds
from ..errors import InputError
from ..linalg.matrices import Array
from ..settings import Clock

_SECOND = 10**6  # microseconds
_CLOCK = Clock()


class HistoryReader:
    """For one dataset. `Side.find` would hash the whole catalogue in each call, so it keeps an index of its own."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._positions = {key: position for position, key in enumerate(_keys(data.items.ids))}

    def events(self, items: Iterable[Any] | Any, times: Any, values: Any, consumed: Any) -> Events:
        """Those of user 0, with the columns that the data's have. `PipelineModel.recommend_for` has the arguments."""
        data = self._data
        chosen = np.array([self._positions.get(key, -1) for key in _history_keys(items)], np.int32)
        count = len(chosen)
        moments = _moments(times, count)
        events = Events(
            user=np.zeros(count, np.int32),
            item=data.items.products(chosen),
            time=moments if data.has_times else None,
            value=self._values(values, count),
            order=moments if data.events.order is not None else None,
            is_consumed=None if data.events.is_consumed is None else _are_consumed(consumed, count),
            variant=None if data.items.leads is None else chosen,
        )
        by_item = np.argsort(events.item, kind="stable")
        return events.take(by_item[chosen[by_item] >= 0])

    def _values(self, values: Any, count: int) -> Array | None:
        data = self._data
        if not data.has_values:
            if values is not None:
                raise InputError("The model was fitted on events with no `value` or `type`. Leave `values` out.")
            return None
        lowest, highest = data.rating_range if data.is_ratings else (None, 1)
        if values is None:
            return np.full(count, highest, np.float32)
        given = numbers(_for_each_event(values, count, "values"), "`values`")
        if data.is_ratings:
            given = np.where(given == data.feedback.unrated, np.nan, given).clip(lowest, highest)
        return np.where(np.abs(given) > LARGEST_VALUE, np.nan, given).astype(np.float32)


def _history_keys(items: Any) -> list[Any]:
    if isinstance(items, list | tuple) and all(type(item) in (str, int) for item in items):
        return list(map(str, items))  # the usual case, in which there is nothing to clean
    return _keys(clean_ids(frames.column(items), "The history"))


def _keys(ids: Column) -> list[Any]:
    """As text, so that 7 and "7" are one id, as they are across tables."""
    return (ids.cast(pa.large_string()) if pa.types.is_integer(ids.type) else ids).to_pylist()


def _moments(times: Any, count: int) -> Array:
    if times is None or not count:
        return microseconds(datetime.now(UTC)) + _SECOND * np.arange(-count, 0)
    return instants(_for_each_event(times, count, "times"), _CLOCK, "`times`")


def _are_consumed(consumed: Any, count: int) -> Array:
    if consumed is None:
        return np.ones(count, bool)
    return flags(_for_each_event(consumed, count, "consumed"), "`consumed`")


def _for_each_event(given: Any, count: int, name: str) -> Column:
    """One value serves them all."""
    column = frames.column(given)
    if frames.is_one_value(given):
        return column.take(np.zeros(count, int))
    if len(column) != count:
        raise InputError(f"The history has {count:,} items, but `{name}` has {len(column):,}. Give one for each.")
    return column
