"""Which table holds the events, and which of its columns are the users and the items.

Each way to read a table as events collects points, and the one with the most is proposed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from ...core.errors import InputError
from ..dialects.database import Database
from ..dialects.names import FOLLOWED, FOLLOWER, GOODS, ITEM, PERSONAL, USER, hints
from .guessing import could_be_id, could_be_name, is_time, value_kind
from .sampling import SAMPLE_ROWS, SampledColumn, SampledTable, joined

ID_WORDS = {"user": USER, "item": ITEM}
_TRAIT_WORDS = {"user": PERSONAL, "item": GOODS}  # for the columns that describe one
OTHER_ROLE = {"user": "item", "item": "user"}
IdColumns = dict[SampledTable, list[SampledColumn]]  # each table's columns that may hold ids

# Points. They are rules of thumb, and were not fitted to anything.
TELLING_NAME = 4.0  # of a column, such as customer_id
_NAMES_FOR_IDS = -3.0  # the column holds titles or the like
_COVERAGE = 2.0  # of the column's ids by a catalogue's key
_LINK = 3.0  # a foreign key, or the same name in both tables
_CATALOGUE_HINT = 1.5  # each name in the catalogue that speaks for the role
_LEAST_FOR_A_CATALOGUE = 1.5  # from those three
_TIME_OR_VALUE = 2.0  # each, if the events have it
_FULL_SAMPLE = 3.0  # events are many
_USER_FIRST = 0.1  # breaks ties
_FOLLOWS = -6.0  # beside a table of purchases, who follows whom only says who is alike

# Bounds on the work, for wide tables.
_MOST_KEYS = 4
_MOST_ID_COLUMNS = 12


@dataclass(frozen=True)
class Role:
    """One way to read a column of ids: as users or items, perhaps described by another table."""

    column: SampledColumn
    evidence: float  # in points
    table: SampledTable | None = None
    key: SampledColumn | None = None  # of `table`

    @property
    def ids(self) -> SampledColumn:
        """The fullest list of them."""
        return self.key or self.column


@dataclass(frozen=True)
class EventTable:
    """One way to read a table as events."""

    log: SampledTable
    user: Role
    item: Role
    of_people: bool = False  # who follows whom

    @property
    def other_columns(self) -> list[SampledColumn]:
        return [column for column in self.log.columns if column not in (self.user.column, self.item.column)]

    @property
    def plausibility(self) -> float:
        """In points."""
        user = self.user.column
        item = self.item.column
        points = self.user.evidence + self.item.evidence
        if any(map(is_time, self.other_columns)):
            points += _TIME_OR_VALUE
        if any(map(value_kind, self.other_columns)):
            points += _TIME_OR_VALUE
        points += _FULL_SAMPLE * self.log.rows / SAMPLE_ROWS
        if self.log.columns.index(user) < self.log.columns.index(item):
            points += _USER_FIRST
        if self.of_people:
            direction_hints = hints(user.name, FOLLOWER) + hints(item.name, FOLLOWED)
            points += _FOLLOWS + direction_hints
        return points


def id_columns(table: SampledTable) -> list[SampledColumn]:
    """Those that hold names come last."""
    ids = [column for column in table.columns if could_be_id(column)]
    return ids + [column for column in table.columns if column not in ids and could_be_name(column)]


def event_tables(database: Database, ids: IdColumns) -> list[EventTable]:
    """The most plausible first."""
    candidates = []
    for log, columns in ids.items():
        candidates += _ways_to_read(log, columns, ids)
    for log, link in _order_lines(database, ids):
        columns = [column for column in id_columns(log) if column.name != link.name]
        candidates += _ways_to_read(log, columns, ids)
    return sorted(candidates, key=lambda candidate: -candidate.plausibility)


def _order_lines(database: Database, ids: IdColumns) -> Iterator[tuple[SampledTable, SampledColumn]]:
    """Tables with items but no users, joined to the orders that name the users; and the column that joins each."""
    has_user = {table: any(map(_names_users, columns)) for table, columns in ids.items()}
    for lines, parent in permutations(ids, 2):
        key = next((column for column in ids[parent] if _is_key(column, parent)), None)
        if not key or has_user[lines] or not has_user[parent]:
            continue
        link_names = {f"{_singular(parent.name)}_id", key.name.lower()} - {"id"}
        for link in ids[lines]:
            if link.refers_to == parent.name or link.name.lower() in link_names:
                try:
                    log = joined(database, lines, link, parent, key)
                except InputError:  # their types do not join
                    continue
                if log.rows:
                    yield log, link


def _singular(table: str) -> str:
    """`order`, of `sales.Orders` or `orders.csv`."""
    without_ending = re.sub(r"\.(csv|tsv|parquet).*$", "", table.lower())
    return without_ending.rpartition(".")[2].removesuffix("s")


def _names_users(column: SampledColumn) -> bool:
    return hints(column.refers_to or column.name, USER) and not column.is_unique


def _is_key(column: SampledColumn, table: SampledTable) -> bool:
    return column.is_unique and column.name == (table.key or column.name)


def coverage(column: SampledColumn, key: SampledColumn) -> float:
    """How well `key` covers the column's values; serial numbers cover each other, so a close fit counts more."""
    shared = len(column.distinct & key.distinct)
    contained = shared / max(len(column.distinct), 1)
    return contained * (0.5 + shared / len(key.distinct)) if contained > 0.5 else 0


def _leaning(name: str, role: str) -> int:
    """1 if a name speaks for the role, -1 if for the other one, and 0 if for both or neither."""
    return hints(name, ID_WORDS[role]) - hints(name, ID_WORDS[OTHER_ROLE[role]])


def _has_traits(table: SampledTable, role: str) -> bool:
    return any(hints(column.name, _TRAIT_WORDS[role]) for column in table.columns)


def _catalogue_points(role: str, column: SampledColumn, table: SampledTable, key: SampledColumn) -> float | None:
    """For taking `table` to describe the ids in `column`. None if it does not hold them."""
    is_linked = column.refers_to == table.name or (key.name.lower() == column.name.lower() != "id")
    leaning = _leaning(table.name, role) + _leaning(key.name, role)
    leaning += _has_traits(table, role) - _has_traits(table, OTHER_ROLE[role])
    covered = coverage(column, key)
    if table.rows == SAMPLE_ROWS and (is_linked or leaning > 0):  # the sample of a large table may miss every id
        covered = max(covered, 0.5)
    if not covered:
        return None
    return _COVERAGE * covered + _LINK * is_linked + _CATALOGUE_HINT * leaning


def _best_role(role: str, column: SampledColumn, log: SampledTable, ids: IdColumns) -> Role:
    """With the table that best describes the column's ids, if any does."""
    holds_names = not could_be_id(column)
    by_itself = TELLING_NAME * _leaning(column.name, role) + _NAMES_FOR_IDS * holds_names
    described = []
    for table, keys in ids.items():
        if table.name in log.spans:
            continue
        for key in keys[:_MOST_KEYS]:
            can_join = key.is_unique if holds_names else _is_key(key, table)
            points = _catalogue_points(role, column, table, key) if can_join else None
            if points is not None and points > _LEAST_FOR_A_CATALOGUE:
                described.append(Role(column, by_itself + points, table, key))
    return max(described, key=lambda candidate: candidate.evidence, default=Role(column, by_itself))


def _names_the_followed(column: SampledColumn) -> bool:
    return hints(column.name, FOLLOWED) and not hints(column.name, ITEM)


def _ways_to_read(log: SampledTable, columns: list[SampledColumn], ids: IdColumns) -> Iterator[EventTable]:
    repeated = [column for column in columns if not column.is_unique or column.refers_to][:_MOST_ID_COLUMNS]
    if len(repeated) < 2:
        return
    as_users = {column: _best_role("user", column, log, ids) for column in repeated}
    as_items = {column: _best_role("item", column, log, ids) for column in repeated}
    for first, second in permutations(repeated, 2):
        user = as_users[first]
        item = as_items[second]
        share_a_table = user.table is not None and user.table is item.table
        are_both_people = share_a_table and user.evidence > as_items[first].evidence
        if are_both_people or _names_the_followed(first) or _names_the_followed(second):
            yield EventTable(log, user, replace(item, table=user.table, key=user.key), of_people=True)
        elif not share_a_table:
            yield EventTable(log, user, item)
