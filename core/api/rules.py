"""Rules from a program's tables."""

from dataclasses import replace

from ..data import frames
from ..data.dataset import Dataset
from ..data.parsing.columns import Column, plain
from ..errors import InputError, suggestion
from ..recommend.rule_tables import Tables, build_rules
from ..recommend.rules import Rules

_COLUMNS = {
    "exclude": ["user_id", "item_id"],
    "score_users": ["user_id"],
    "boosts": ["item_id", "boost"],
    "variety": ["item_id", "group"],
    "user_segments": ["user_id", "segment"],
    "segment_items": ["segment", "item_id"],
}


def read_rules(data: Dataset, given: dict[str, frames.Table | None], at_most: int | None) -> Rules:
    for name in given:
        if name not in _COLUMNS:
            raise InputError(f"There is no rule '{name}'. {suggestion(name, _COLUMNS)}")
    tables = {name: _columns(name, table) for name, table in given.items() if table is not None}
    if ("user_segments" in tables) != ("segment_items" in tables):
        raise InputError("`user_segments` and `segment_items` go together; give both or neither.")
    if ("variety" in tables) != (at_most is not None):
        raise InputError("`variety` and `at_most` go together; give both or neither.")
    if at_most is not None and (not isinstance(at_most, int) or at_most < 1):
        raise InputError(f"`at_most` must be a whole number from 1, not {at_most!r}.")
    return rules_for(data, tables, at_most or 0)


def rules_for(data: Dataset, tables: Tables, cap: int) -> Rules:
    """They keep their tables, and so can be built again for newer data."""
    return replace(build_rules(data, tables, cap), tables=dict(tables))


def _columns(rule: str, given: frames.Table) -> list[Column]:
    """By their names, or else in order if the table has just so many."""
    table = frames.readable(given)
    wanted = _COLUMNS[rule]
    present = frames.column_names(table)
    if not set(wanted) <= set(present):
        misplaced = [name for name, meant in zip(present, wanted, strict=False) if name in wanted and name != meant]
        if len(present) != len(wanted) or misplaced:
            raise InputError(
                f"`{rule}` has the columns {present}. Name them {wanted}, or give only those, in that order."
            )
        wanted = present
    return [plain(column) for column in frames.selected(table, wanted).columns]
