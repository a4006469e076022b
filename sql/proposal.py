"""From a survey of a database to a commented config."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from ..core.errors import InputError
from ..core.linalg.cholesky import cholmod_installed
from .database import Database
from .guessing import (
    GOODS,
    ITEM,
    PERSONAL,
    TAG,
    TIME,
    USER,
    as_numbers,
    could_be_id,
    feature_of,
    hints,
    is_clear_time,
    is_count,
    is_flag,
    is_time,
    value_kind,
)
from .survey import SAMPLE_ROWS, Seen, Surveyed, joined, survey

_WORDS = {"user": (USER, PERSONAL), "item": (ITEM, GOODS)}


@dataclass(frozen=True)
class _Role:
    """One way to read a column of ids: as users or items, perhaps described by another table."""

    column: Seen
    evidence: float
    table: Surveyed | None = None
    key: Seen | None = None


def propose(database: Database, name: str, address: str, schema: str | None) -> str:
    tables = survey(database, schema)
    ids = {table: [column for column in table.columns if could_be_id(column)] for table in tables}
    logs = [*tables, *_order_lines(database, ids)]
    ids |= {log: [column for column in log.columns if could_be_id(column)] for log in logs[len(tables) :]}
    readings = [(log, *pair) for log in logs for pair in _readings(log, ids)]
    if not readings:
        found = ", ".join(table.name for table in tables[:20]) or "none with rows"
        raise InputError(
            f"No table looks like events, with a user and an item in each row (tables: {found}). "
            "Write the config by hand."
        )
    log, user, item = max(readings, key=lambda reading: _plausibility(*reading))
    lines = ["# Written by `recmill init` from a sample of the data. Read it over, then run `recmill check`."]
    lines += [_line("name", name, "the prefix of every table that recmill writes"), _line("database", address)]
    if not database.TAKES_OUTPUT:
        lines.append(_line("output_database", f"sqlite:///{name}_lists.db", "this source cannot take output"))
    lines += _interactions(log, user.column, item.column)
    spare = [
        table for table in tables if table.name not in (log.name, *log.spans) and table not in (user.table, item.table)
    ]
    for role, own, other in (("item", item, user), ("user", user, item)):
        lines += _side(role, own, other, spare, ids)
    return "\n".join(
        [*lines, "", "# With no [models] section, recmill chooses the models itself.", "[output]", "top_n = 10", ""]
    )


def _order_lines(database: Database, ids: dict[Surveyed, list[Seen]]) -> Iterator[Surveyed]:
    """Tables with items but no users, joined to the orders that name the users."""
    for lines, parent in permutations(ids, 2):
        key = next(
            (column for column in ids[parent] if column.is_unique and column.name == (parent.key or column.name)), None
        )
        has_user = [
            any(hints(c.refers_to or c.name, USER) and not c.is_unique for c in ids[table]) for table in (lines, parent)
        ]
        if key and has_user == [False, True]:
            stem = re.sub(r"s?(\.\w+)?$", "", parent.name.lower())
            for link in ids[lines]:
                if link.refers_to == parent.name or link.name.lower() in (
                    f"{stem}_id",
                    key.name.lower() * (key.name.lower() != "id"),
                ):
                    yield joined(database, lines, link, parent, key)


def _overlap(column: Seen, key: Seen) -> float:
    """How well `key` covers the column's values; serial numbers cover each other, so a close fit counts more."""
    shared = len(column.distinct & key.distinct)
    contained = shared / max(len(column.distinct), 1)
    return contained * (0.5 + shared / len(key.distinct)) if contained > 0.5 else 0


def _role(role: str, column: Seen, log: Surveyed, ids: dict[Surveyed, list[Seen]]) -> _Role:
    (own, traits), (other, other_traits) = _WORDS[role], _WORDS["item" if role == "user" else "user"]
    evidence = 4.0 * (hints(column.name, own) - hints(column.name, other))
    best = _Role(column, evidence)
    for table in (table for table in ids if table.name not in (log.name, *log.spans) and not table.query):
        for key in (key for key in ids[table][:3] if key.is_unique and key.name == (table.key or key.name)):
            names = [c.name for c in table.columns]
            is_linked = column.refers_to == table.name or (key.name.lower() == column.name.lower() != "id")
            leaning = sum(hints(n, own) - hints(n, other) for n in (table.name, key.name))
            leaning += any(hints(n, traits) for n in names) - any(hints(n, other_traits) for n in names)
            fit = max(_overlap(column, key), 0.5 * (table.rows == SAMPLE_ROWS and (is_linked or leaning > 0)))
            if fit and (score := evidence + 2 * fit + 3 * is_linked + 1.5 * leaning) > best.evidence + 1.5 * (
                best.table is None
            ):
                best = _Role(column, score, table, key)
    return best


def _readings(log: Surveyed, ids: dict[Surveyed, list[Seen]]) -> Iterator[tuple[_Role, _Role]]:
    repeated = [column for column in ids[log] if not column.is_unique or column.refers_to][:12]
    roles = (
        {(role, column): _role(role, column, log, ids) for role in _WORDS for column in repeated}
        if len(repeated) > 1
        else {}
    )
    for first, second in permutations(repeated, 2):
        user, item = roles["user", first], roles["item", second]
        if user.table is None or user.table is not item.table:
            yield user, item


def _plausibility(log: Surveyed, user: _Role, item: _Role) -> float:
    others = [column for column in log.columns if column not in (user.column, item.column)]
    extras = any(map(is_time, others)) + any(map(value_kind, others))
    in_order = log.columns.index(user.column) < log.columns.index(item.column)
    return user.evidence + item.evidence + 2 * extras + 3 * log.rows / SAMPLE_ROWS + 0.1 * in_order


def _interactions(log: Surveyed, user: Seen, item: Seen) -> list[str]:
    others = [column for column in log.columns if column not in (user, item)]
    lines = ["", "[interactions]  # who did what", _line("query", log.query) if log.query else _line("table", log.name)]
    lines += [_line("user", user.name), _line("item", item.name)]
    if times := sorted(
        filter(is_time, others),
        key=lambda c: (hints(c.name, "updated|modified|shipped|deleted"), not hints(c.name, TIME)),
    ):
        lines.append(_line("time", times[0].name))
        if not is_clear_time(times[0]):
            lines.append(f'# time_format = "%d/%m/%Y"  # needed: {_value(times[0].texts[0])} can be read in two ways')
    if value := max(filter(value_kind, others), key=lambda column: value_kind(column) == "ratings", default=None):
        lines += [
            _line("value", value.name),
            _line("feedback", value_kind(value), '"implicit" for counts, "ratings" for stars'),
        ]
        ratings = as_numbers(value)
        if value_kind(value) == "ratings" and ratings is not None and (ratings == 0).mean() > 0.3 and ratings.max() > 1:
            lines.append(_line("unrated", 0, "so many zeros probably mean seen, not rated"))
    elif value := next(filter(is_count, others), None):
        lines += [
            _line("value", value.name, "looks like a count; remove it if it is not"),
            _line("feedback", "implicit"),
        ]
    return lines


def _side(role: str, own: _Role, other: _Role, spare: list[Surveyed], ids: dict[Surveyed, list[Seen]]) -> list[str]:
    lines, features, known = [], [], own.key or own.column
    if own.table and own.key:
        lines, features = _catalogue(role, own.table, own.key)

    def is_ours(column: Seen) -> bool:
        leanings = [
            (hints(column.name, _WORDS[role][0]) or column.name == own.column.name),
            hints(column.name, _WORDS["item" if role == "user" else "user"][0]),
        ]
        fit = _overlap(column, known)
        return bool(fit) and not leanings[1] and (leanings[0] or fit >= _overlap(column, other.key or other.column))

    tag_tables, links = [], []
    for table in (table for table in spare if len(table.columns) <= 4):
        keys = list(filter(is_ours, ids[table]))
        words = [
            c
            for c in table.columns
            if c not in keys and not is_time(c) and (hints(c.name, TAG) or as_numbers(c) is None)
        ]
        words = [
            c
            for c in words
            if feature_of(c, role)[0] and not (c in ids[table] and not hints(f"{c.name} {table.name}", TAG))
        ]
        if len(keys) == 1 and words and not keys[0].is_unique:
            tag_tables.append({"table": table.name, "id": keys[0].name, "tag": words[0].name})
        elif len(keys) == 2 and not any(hints(c.name, TAG) for c in table.columns):
            weight = next(
                (c.name for c in table.columns if c not in keys and hints(c.name, "weight|score|similarity|strength")),
                None,
            )
            links.append(
                {"table": table.name, "left": keys[0].name, "right": keys[1].name}
                | ({"value": weight} if weight else {})
            )
    lines += [_line("tag_tables", tag_tables)] if tag_tables else []
    if links:
        lines.append(
            _line("similarity", links[0])
            if cholmod_installed()
            else f"# {_line('similarity', links[0], 'needs the cholmod extra')}"
        )
    return ["", f"[{role}s]", *lines, *(["", f"[{role}s.features]", *features] if features else [])] if lines else []


def _catalogue(role: str, table: Surveyed, key: Seen) -> tuple[list[str], list[str]]:
    lines, features, columns = (
        [_line("table", table.name), _line("id", key.name)],
        [],
        [c for c in table.columns if c is not key],
    )
    uses = {
        "available": lambda c: (
            is_flag(c)
            and hints(c.name, "available|stock|instock|active|enabled|published|visible")
            and not hints(c.name, "out|not|no")
        ),
        "created": lambda c: (
            is_time(c) and is_clear_time(c) and hints(c.name, "created|listed|added|joined|registered|signup|signed")
        ),
    }
    for use, suits in uses.items():
        if column := next(filter(suits, columns), None):
            lines.append(_line(use, column.name))
            columns.remove(column)
    kinds = {column: feature_of(column, role) for column in columns}
    titles = sorted(
        (c for c in columns if kinds[c][0] == "text" or hints(c.name, "title|name")),
        key=lambda c: not hints(c.name, "title|name"),
    )
    if role == "item" and titles:
        lines.append(_line("label", titles[0].name, "shown in reports"))
    for column, (kind, why_not) in kinds.items():
        features.append(_line(column.name, kind) if kind else f"# {_value(column.name)} is left out: {why_not}")
    return lines, features


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(_value, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _value(key)} = {_value(value)}" + (
        f"  # {comment}" if comment else ""
    )
