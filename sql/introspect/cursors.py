"""Which column of the events surely rises with each new row. A wrong guess hides new events, so doubt means none."""

from contextlib import suppress

import pyarrow as pa

from ...core.errors import InputError
from ..dialects.database import Database
from ..dialects.duck import Duck
from ..dialects.names import hints, words_of
from ..dialects.sqlite import Sqlite
from .guessing import as_numbers, is_time, share
from .reflection import serial_columns
from .sampling import SampledColumn, SampledTable

# Not `synced` or `updated`: those move when a row is edited, which would then be read as a second event.
_LOADED = "load|loaded|ingest|ingested|ingestion|imported|extracted|batched"
_AROUND_LOADED = "at|on|time|timestamp|ts|datetime|utc|row|record|etl|elt|dw|dwh|dbt|airbyte|sdc"
_SORTABLE_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|\+00(:00)?)?$"
_WIDEST_GAP = 100  # between neighbouring rowids, on average; a rule of thumb


def cursor_column(database: Database, log: SampledTable, candidates: list[SampledColumn]) -> SampledColumn | None:
    """A serial number, or else a load time."""
    table = database.relation(log.name)
    if table.table is None:  # a file
        return None
    own = [column for column in candidates if column in log.own_columns and len(column.texts) == log.rows]
    serials: set[str] = set()
    if not isinstance(database, Duck):  # which SQLAlchemy cannot inspect
        with suppress(InputError):
            serials = serial_columns(database, table)
    numbers = (column for column in own if column.name in serials and _numbers_the_rows(database, column))
    return next(numbers, None) or next(filter(is_load_time, own), None)


def _numbers_the_rows(database: Database, column: SampledColumn) -> bool:
    values = as_numbers(column)
    if values is None or column.refers_to or not column.is_unique:
        return False
    if not isinstance(database, Sqlite):
        return True
    # Every INTEGER PRIMARY KEY is a rowid, also one that the application fills with hashes, times or receipt numbers.
    is_named = hints(column.name, "id|rowid|pk|seq|sequence")
    is_dense = values.max() - values.min() <= _WIDEST_GAP * len(values)
    return is_named and bool(is_dense)


def is_load_time(column: SampledColumn) -> bool:
    """`_loaded_at` is, and `page_loaded_at` is not."""
    says_no_more = all(hints(word, f"{_LOADED}|{_AROUND_LOADED}") for word in words_of(column.name))
    if not hints(column.name, _LOADED) or not says_no_more or not is_time(column):
        return False
    return pa.types.is_timestamp(column.values.type) or share(column.texts, _SORTABLE_TIME) == 1
