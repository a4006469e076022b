"""SQL for a first config: which events count, and which users and items are available."""

from dataclasses import dataclass

import pyarrow as pa

from ...core.data.parsing.columns import flags, is_text
from ..dialects.database import Database, text_literal
from ..dialects.names import hints
from ..source.settings import Source
from .guessing import as_numbers, is_flag, is_time
from .sampling import SampledColumn, SampledTable, sample_columns

# Words for an event that did not stand, for a row that is or is not to be published, and for stock.
_UNDONE = (
    "cancell?ed|cancel|cancellation|refunded|refund|returned|void|voided|failed|declined|rejected|fraud|chargeback|"
    "abandoned|draft|deleted|expired|trash"
)
_WITHDRAWN = (
    "discontinued|archived|deleted|disabled|hidden|inactive|retired|unavailable|unpublished|draft|sold ?out|"
    "out of stock|banned|blocked|suspended|closed|unsubscribed|opt(ed)? ?out|do not (contact|e ?mail|mail)"
)
_OFFERED = "available|stock|instock|active|enabled|published|visible"
_OPTED_IN = "opt(ed)? ?in|consent|consented|marketing|newsletter|subscribed"
_STOCK = "stock|inventory|on ?hand|available|availability|^quantity$|^qty$"
_NOT_ON_THE_SHELF = "min|minimum|max|maximum|low|reorder|threshold|safety|reserved|code|id|no|price|value|day"
_MOST_STATUSES = 30


@dataclass(frozen=True)
class Condition:
    """That a row of the table `t` must meet."""

    column: SampledColumn
    sql: str
    meaning: str
    is_plain: bool = False  # the column is true in just those rows


def from_clause(database: Database, table: SampledTable) -> str:
    return f"({table.join.query}) t" if table.join else f"{database.relation(table.name).sql} t"


def is_status(column: SampledColumn) -> bool:
    return hints(column.name, "status|state|availability") and len(column.distinct) <= _MOST_STATUSES


def is_operational(column: SampledColumn, role: str) -> bool:
    """Whether it says what may be published, and so nothing about taste."""
    if is_flag(column) or is_time(column) or len(column.distinct) < 2:
        return hints(column.name, f"{_WITHDRAWN}|{_OFFERED}|{_OPTED_IN}")
    if role == "item" and as_numbers(column) is not None:
        return hints(column.name, _STOCK)
    return is_status(column) and any(hints(value, f"{_WITHDRAWN}|{_OFFERED}") for value in column.distinct)


def counted_events(database: Database, log: SampledTable, columns: list[SampledColumn]) -> list[Condition]:
    """What an event must meet to count."""
    columns = [column for column in columns if not _marks_most_rows(column, _UNDONE)]
    conditions = [_leaving_out(database, log, column, _UNDONE) for column in columns]
    return [condition for condition in conditions if condition]


def availability(database: Database, table: SampledTable, columns: list[SampledColumn], role: str) -> list[Condition]:
    """What a user or item must meet to be published."""
    wanted = f"{_OFFERED}|{_OPTED_IN}" if role == "user" else _OFFERED
    conditions = []
    for column in columns:
        is_negative = hints(column.name, f"{_WITHDRAWN}|out|not|no")
        if is_flag(column) and hints(column.name, wanted) and not is_negative:
            if sql := _is_true(database, column):
                conditions.append(Condition(column, sql, f"{column.name} is true", is_plain=True))
        elif role == "item" and _is_stock(column) and not is_negative:
            conditions.append(Condition(column, f"{as_number(database, column)} > 0", f"{column.name} is above 0"))
        elif condition := _leaving_out(database, table, column, _WITHDRAWN):
            conditions.append(condition)
    return conditions


def as_number(database: Database, column: SampledColumn) -> str:
    name = _reference(database, column)
    return database.text_as_number(name) if is_text(column.values) else name


def _reference(database: Database, column: SampledColumn) -> str:
    return f"t.{database.quote(column.name)}"


def _marks_most_rows(column: SampledColumn, words: str) -> bool:
    """Most of a library's loans are `returned`, which undoes none of them."""
    if is_status(column) and not is_flag(column):
        marked = {value for value in column.distinct if hints(value, words)}
        return sum(text in marked for text in column.texts) > len(column.values) / 2
    return hints(column.name, words) and is_flag(column) and bool(flags(column.values, "").mean() > 0.5)


def _is_stock(column: SampledColumn) -> bool:
    if not hints(column.name, _STOCK) or hints(column.name, _NOT_ON_THE_SHELF):
        return False
    values = as_numbers(column)
    return values is not None and values.max() > 0 and not is_time(column)


def _leaving_out(database: Database, table: SampledTable, column: SampledColumn, words: str) -> Condition | None:
    """Leaves out the rows that a status, a flag or a time marks with one of `words`."""
    name = _reference(database, column)
    holds_statuses = is_status(column) and is_text(column.values) and not hints(column.name, words)
    if holds_statuses:
        return _leaving_out_statuses(database, table, column, words)
    if not hints(column.name, words) or hints(column.name, "not|no|can"):
        return None
    if is_flag(column) and (sql := _is_true(database, column)):
        return Condition(column, f"({name} IS NULL OR NOT ({sql}))", f"{column.name} is not true")
    is_mostly_empty = column.values.null_count > len(column.values) / 2
    is_unfilled_time = not column.texts and hints(column.name, "at|on|date")
    if is_mostly_empty and (is_time(column) or is_unfilled_time):
        return Condition(column, f"{name} IS NULL", f"{column.name} is empty")
    return None


def _leaving_out_statuses(
    database: Database, table: SampledTable, column: SampledColumn, words: str
) -> Condition | None:
    name = _reference(database, column)
    # The table's sample is of its first rows, which may all be old and complete.
    (distinct,) = sample_columns(database, Source(query=f"SELECT DISTINCT {name} FROM {from_clause(database, table)}"))
    statuses = sorted(map(str, distinct.values.drop_null().to_pylist()))
    marked = [status for status in statuses if hints(status, words) and not hints(status, "not|no|partial|partially")]
    listed = _literals(marked)
    if not listed or marked == statuses:
        return None
    meaning = f"{column.name} is none of {', '.join(marked)}"
    return Condition(column, f"({name} IS NULL OR {name} NOT IN ({listed}))", meaning)


def _is_true(database: Database, column: SampledColumn) -> str | None:
    name = _reference(database, column)
    if pa.types.is_boolean(column.values.type):
        return f"{name} = '1'"  # SQL Server has no TRUE, and PostgreSQL compares no boolean with a number
    if not is_text(column.values):
        return f"{name} = 1"
    spellings = column.values.unique()
    listed = _literals(sorted(spellings.filter(flags(spellings, "")).to_pylist()))
    return f"{name} IN ({listed})" if listed else None


def _literals(values: list[str]) -> str:
    """Nothing if one holds a backslash or a control character, which databases read in different ways."""
    if any("\\" in value or not value.isprintable() for value in values):
        return ""
    return ", ".join(map(text_literal, values))


def untested(columns: list[SampledColumn], conditions: list[Condition]) -> list[SampledColumn]:
    """The columns that no condition looks at."""
    tested = {condition.column for condition in conditions}
    return [column for column in columns if column not in tested]


def all_of(conditions: list[Condition]) -> str:
    return " AND ".join(condition.sql for condition in conditions)


def meaning_of(conditions: list[Condition]) -> str:
    return ", and ".join(condition.meaning for condition in conditions)
