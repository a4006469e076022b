"""A dataset from pandas or Arrow tables."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import pandas as pd
import pyarrow as pa

from ..errors import InputError, suggestion
from ..settings import CatalogueColumns, Clock, EventColumns, Feature
from .assemble import Catalogue, LinkTable, TagTable, assemble
from .dataset import Dataset
from .event_log import Horizon
from .parsing.columns import Column, from_values
from .parsing.times import NEVER, instants


def from_frames(
    events: Any,
    *,
    user: str = "user_id",
    item: str = "item_id",
    as_of: datetime | str | None = None,
    like: Dataset | None = None,
    **settings: Any,
) -> Dataset:
    """Takes the keys of [interactions], and for each side (`users`, `user_id` and so on likewise):

    items: the catalogue; item_id: its id column, if not named as in the events; item_features, item_available,
    item_created, item_label: as in [items]; item_tags: a frame of (id, tag), or several by name;
    item_similarity: a frame of (left, right) or (left, right, weight).

    `like` is the data that a model was fitted on; the result can then be passed to that model's `on`.
    """
    users, items = _catalogue("user", user, settings), _catalogue("item", item, settings)
    names = EventColumns.parse({"user": user, "item": item, **settings}, "from_frames")
    clock = names.clock(Clock())
    horizon = Horizon(NEVER if as_of is None else int(instants(pa.array([as_of]), clock, "as_of")[0]))
    batches = _table(events, names.columns()).combine_chunks().to_batches()
    return assemble(batches, names, users, items, clock, horizon, like)


def _catalogue(role: str, id_column: str, settings: dict[str, Any]) -> Catalogue:
    frame, tags, links = (settings.pop(key, None) for key in (f"{role}s", f"{role}_tags", f"{role}_similarity"))
    given = {key: settings.pop(f"{role}_{key}", None) for key in CatalogueColumns.model_fields}
    given = {key: value for key, value in given.items() if value is not None}
    if frame is None and given:
        raise InputError(f"{role}_{next(iter(given))} names columns of `{role}s`; pass that table too.")
    names = CatalogueColumns.parse({"id": id_column, **given}, f"{role}s")
    named = tags if isinstance(tags, Mapping) else {} if tags is None else {"tags": tags}
    return Catalogue(
        names,
        None if frame is None else _table(frame, names.columns()),
        tuple(TagTable(name, Feature(kind="tags"), *_columns(table)[:2]) for name, table in named.items()),
        None if links is None else LinkTable(*_columns(links)[:3]),
    )


def _names(frame: Any) -> list[Any]:
    return list(frame.columns if isinstance(frame, pd.DataFrame) else frame.column_names)


def _columns(frame: Any) -> list[Column]:
    return _table(frame, _names(frame)).columns


def _table(frame: Any, columns: Sequence[str]) -> pa.Table:
    for name in columns:
        if name not in _names(frame):
            raise InputError(f"There is no column '{name}'. {suggestion(name, map(str, _names(frame)))}")
    if not isinstance(frame, pd.DataFrame):
        return frame.select(columns)
    return pa.table({str(name): from_values(frame[name]) for name in columns})
