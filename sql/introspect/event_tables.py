"""Which table of a survey holds the events, and which of its columns are the users and the items."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations

from ...core.errors import InputError
from ..dialects.database import Database
from ..dialects.names import FOLLOWED, FOLLOWER, GOODS, ITEM, PERSONAL, USER, hints
from .guessing import could_be_id, could_be_name, is_time, value_kind
from .sampling import SAMPLE_ROWS, SampledColumn, SampledTable, joined

# For each role: words for its ids, and for the columns that describe it.
WORDS = {"user": (USER, PERSONAL), "item": (ITEM, GOODS)}
OTHER = {"user": "item", "item": "user"}
Ids = dict[SampledTable, list[SampledColumn]]  # each table's columns that may hold ids


@dataclass(frozen=True)
class Role:
    """One way to read a column of ids: as users or items, perhaps described by another table."""

    column: SampledColumn
    evidence: float
    table: SampledTable | None = None
    key: SampledColumn | None = None


@dataclass(frozen=True)
class Reading:
    """One way to read a table as events."""

    log: SampledTable
    user: Role
    item: Role
    of_people: bool = False  # who follows whom

    @property
    def others(self) -> list[SampledColumn]:
        return [column for column in self.log.columns if column not in (self.user.column, self.item.column)]

    @property
    def plausibility(self) -> float:
        """In points. A telling column name is worth 4."""
        log, user, item = self.log, self.user.column, self.item.column
        extras = any(map(is_time, self.others)) + any(map(value_kind, self.others))
        in_order = log.columns.index(user) < log.columns.index(item)
        points = self.user.evidence + self.item.evidence + 2 * extras + 3 * log.rows / SAMPLE_ROWS + 0.1 * in_order
        if self.of_people:  # beside a table of purchases, it says who is alike
            points += hints(user.name, FOLLOWER) + hints(item.name, FOLLOWED) - 6
        return points


def id_columns(table: SampledTable) -> list[SampledColumn]:
    """Those that hold names come last."""
    ids = [column for column in table.columns if could_be_id(column)]
    return ids + [column for column in table.columns if column not in ids and could_be_name(column)]


def readings(database: Database, ids: Ids) -> list[Reading]:
    """The most plausible first."""
    logs = dict(ids)
    for log in _order_lines(database, ids):
        logs[log] = [column for column in id_columns(log) if log.join and column.name != log.join.link]
    found = [reading for log, columns in logs.items() for reading in _readings(log, columns, ids)]
    return sorted(found, key=lambda reading: -reading.plausibility)


def _order_lines(database: Database, ids: Ids) -> Iterator[SampledTable]:
    """Tables with items but no users, joined to the orders that name the users."""
    has_user = {table: any(map(_names_users, columns)) for table, columns in ids.items()}
    for lines, parent in permutations(ids, 2):
        key = next((column for column in ids[parent] if _is_key(column, parent)), None)
        if not key or has_user[lines] or not has_user[parent]:
            continue
        stem = re.sub(r"(\.(csv|tsv|parquet).*)?$", "", parent.name.lower()).rpartition(".")[2].removesuffix("s")
        link_names = {f"{stem}_id", key.name.lower()} - {"id"}
        for link in ids[lines]:
            if link.refers_to == parent.name or link.name.lower() in link_names:
                with suppress(InputError):  # their types do not join
                    if (log := joined(database, lines, link, parent, key)).rows:
                        yield log


def _names_users(column: SampledColumn) -> bool:
    return hints(column.refers_to or column.name, USER) and not column.is_unique


def _is_key(column: SampledColumn, table: SampledTable) -> bool:
    return column.is_unique and column.name == (table.key or column.name)


def coverage(column: SampledColumn, key: SampledColumn) -> float:
    """How well `key` covers the column's values; serial numbers cover each other, so a close fit counts more."""
    shared = len(column.distinct & key.distinct)
    contained = shared / max(len(column.distinct), 1)
    return contained * (0.5 + shared / len(key.distinct)) if contained > 0.5 else 0


def _role(role: str, column: SampledColumn, log: SampledTable, ids: Ids) -> Role:
    own, traits = WORDS[role]
    other, other_traits = WORDS[OTHER[role]]
    is_name = not could_be_id(column)
    evidence = 4.0 * (hints(column.name, own) - hints(column.name, other)) - 3 * is_name
    best = Role(column, evidence)
    for table in (table for table in ids if table.name not in log.spans):
        for key in ids[table][:4]:
            if not (key.is_unique if is_name else _is_key(key, table)):
                continue
            names = [c.name for c in table.columns]
            is_linked = column.refers_to == table.name or (key.name.lower() == column.name.lower() != "id")
            leaning = sum(hints(n, own) - hints(n, other) for n in (table.name, key.name))
            leaning += any(hints(n, traits) for n in names) - any(hints(n, other_traits) for n in names)
            # The sample of a large table may miss every id.
            fit = max(coverage(column, key), 0.5 * (table.rows == SAMPLE_ROWS and (is_linked or leaning > 0)))
            score = evidence + 2 * fit + 3 * is_linked + 1.5 * leaning
            if fit and score > best.evidence + 1.5 * (best.table is None):
                best = Role(column, score, table, key)
    return best


def _readings(log: SampledTable, columns: list[SampledColumn], ids: Ids) -> Iterator[Reading]:
    repeated = [column for column in columns if not column.is_unique or column.refers_to][:12]
    if len(repeated) < 2:
        return
    roles = {(role, column): _role(role, column, log, ids) for role in WORDS for column in repeated}
    for first, second in permutations(repeated, 2):
        user, item = roles["user", first], roles["item", second]
        share_a_table = user.table is not None and user.table is item.table
        is_people = user.table is not None and user.evidence > roles["item", first].evidence
        is_follows = any(hints(c.name, FOLLOWED) and not hints(c.name, ITEM) for c in (first, second))
        if (share_a_table and is_people) or is_follows:
            yield Reading(log, user, replace(item, table=user.table, key=user.key), of_people=True)
        elif not share_a_table:
            yield Reading(log, user, item)
