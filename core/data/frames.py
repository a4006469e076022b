"""A dataset from pandas, Polars or Arrow tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError, suggestion
from ..settings import CatalogueColumns, Clock, EventColumns, Feature
from .assemble import assemble
from .catalogue import Catalogue, LinkTable, TagTable
from .dataset import Dataset
from .event_log import Horizon
from .parsing.columns import Column, from_values, plain
from .parsing.times import NEVER, instants


class ArrowStream(Protocol):
    """Such as a Polars DataFrame, an Arrow table or reader, or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyTable(Protocol):
    """Such as a Polars LazyFrame."""

    def collect(self) -> Any: ...


type Table = pd.DataFrame | ArrowStream | LazyTable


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
    batches = selected(readable(events), names.columns()).combine_chunks().to_batches()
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
        None if table is None else selected(readable(table), names.columns()),
        _tag_tables(tags),
        None if links is None else LinkTable(*_columns(links)[:3]),
    )


def _tag_tables(tags: Table | Mapping[str, Table] | None) -> tuple[TagTable, ...]:
    if tags is None:
        return ()
    by_name = tags if isinstance(tags, Mapping) else {"tags": tags}
    return tuple(TagTable(name, Feature(kind="tags"), *_columns(table)[:2]) for name, table in by_name.items())


def _columns(given: Table) -> list[Column]:
    table = readable(given)
    return selected(table, column_names(table)).columns


def readable(table: Any) -> pd.DataFrame | pa.Table:
    """A pandas table stays as it is, since Arrow would refuse a column of mixed types, even one that is not used."""
    if isinstance(table, pd.DataFrame | pa.Table):
        return table
    if not hasattr(table, "__arrow_c_stream__") and hasattr(table, "collect"):
        table = table.collect()
    if not hasattr(table, "__arrow_c_stream__") or isinstance(table, pd.Series):
        raise InputError(f"Expected a pandas, Polars or Arrow table, but got a {type(table).__name__}.")
    try:
        return pa.RecordBatchReader.from_stream(table).read_all()
    except pa.ArrowException as error:
        raise InputError(f"Cannot read this {type(table).__name__} as a table ({error}).") from None


def column_names(table: pd.DataFrame | pa.Table) -> list[Any]:
    return list(table.columns if isinstance(table, pd.DataFrame) else table.column_names)


def selected(table: pd.DataFrame | pa.Table, columns: Sequence[str]) -> pa.Table:
    """These columns, as Arrow."""
    present = column_names(table)
    for name in columns:
        if name not in present:
            raise InputError(f"There is no column '{name}'. {suggestion(name, map(str, present))}")
    if isinstance(table, pd.DataFrame):
        return pa.table({str(name): from_values(table[name]) for name in columns})
    return pa.table({name: _without_views(table[name]) for name in columns})


def is_one_value(given: Any) -> bool:
    return isinstance(given, str | bytes) or not isinstance(given, Iterable)


def column(given: Any) -> Column:
    """One value, any collection of them, or a column of a table, as one array."""
    if isinstance(given, pa.Array):
        return plain(_without_views(given))
    if hasattr(given, "__arrow_c_stream__") and not isinstance(given, pd.Series | pd.DataFrame):
        return plain(_without_views(pa.chunked_array(given)))
    if isinstance(given, pd.DataFrame):
        raise InputError("Expected some values, but got a table. Pass one of its columns.")
    if isinstance(given, np.generic):  # Arrow takes a NumPy date only in an array
        return from_values(np.array([given]))
    if isinstance(given, np.ndarray) and given.ndim == 1:
        return from_values(given)
    return from_values([given] if is_one_value(given) else list(given))


def _without_views(values: Column) -> Column:
    """Polars gives text as views, also within categories and lists, and most of Arrow's functions do not take those."""
    kind = _viewless(values.type)
    return values if kind == values.type else values.cast(kind)


def _viewless(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _viewless(kind.value_type), kind.ordered)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        values = _viewless(kind.value_type)
        return kind if values == kind.value_type else pa.large_list(values)
    return kind
