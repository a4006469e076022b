"""A dataset from pandas or Arrow tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import pandas as pd
import pyarrow as pa

from ..errors import InputError, suggestion
from ..settings import CatalogueColumns, Clock, EventColumns, Feature
from .assemble import assemble
from .catalogue import Catalogue, LinkTable, TagTable
from .dataset import Dataset
from .event_log import Horizon
from .parsing.columns import Column, from_values
from .parsing.times import NEVER, instants

type Table = pd.DataFrame | pa.Table


def from_frames(
    events: Table, settings: Mapping[str, Any], as_of: datetime | str | None, like: Dataset | None
) -> Dataset:
    """`settings` are the keyword arguments that the public `Dataset.from_frames` describes."""
    remaining = dict(settings)
    users = _catalogue("user", remaining)
    items = _catalogue("item", remaining)
    if users.table is not None and settings["users"] is settings.get("items") and users.names.id == items.names.id:
        users = replace(users, are_items=True)
    names = EventColumns.parse(remaining, "from_frames")
    clock = names.clock(Clock())
    end = NEVER if as_of is None else int(instants(pa.array([as_of]), clock, "as_of")[0])
    batches = _selected(events, names.columns()).combine_chunks().to_batches()
    return assemble(batches, names, users, items, clock, Horizon(end), like)


def _catalogue(role: str, settings: dict[str, Any]) -> Catalogue:
    """It takes the keys that describe this side out of `settings`."""
    table = settings.pop(f"{role}s", None)
    tags = settings.pop(f"{role}_tags", None)
    links = settings.pop(f"{role}_similarity", None)
    given = {key: settings.pop(f"{role}_{key}", None) for key in CatalogueColumns.model_fields}
    given = {key: value for key, value in given.items() if value is not None}
    if table is None and given:
        raise InputError(f"{role}_{next(iter(given))} names columns of `{role}s`; pass that table too.")
    names = CatalogueColumns.parse({"id": settings[role], **given}, f"{role}s")
    return Catalogue(
        names,
        None if table is None else _selected(table, names.columns()),
        _tag_tables(tags),
        None if links is None else LinkTable(*_columns(links)[:3]),
    )


def _tag_tables(tags: Table | Mapping[str, Table] | None) -> tuple[TagTable, ...]:
    if tags is None:
        return ()
    by_name = tags if isinstance(tags, Mapping) else {"tags": tags}
    return tuple(TagTable(name, Feature(kind="tags"), *_columns(table)[:2]) for name, table in by_name.items())


def _column_names(table: Table) -> list[Any]:
    return list(table.columns if isinstance(table, pd.DataFrame) else table.column_names)


def _columns(table: Table) -> list[Column]:
    return _selected(table, _column_names(table)).columns


def _selected(table: Table, columns: Sequence[str]) -> pa.Table:
    """These columns, as Arrow."""
    present = _column_names(table)
    for name in columns:
        if name not in present:
            raise InputError(f"There is no column '{name}'. {suggestion(name, map(str, present))}")
    if isinstance(table, pd.DataFrame):
        return pa.table({str(name): from_values(table[name]) for name in columns})
    return table.select(columns)
