"""Reading stored lists back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from ...core.recommend.list_kinds import POPULAR, RECOMMENDATIONS, Layout
from ..dialects.mysql import Mysql
from .records import Run
from .runs import RunStore
from .schema import Schema, valid_at

_KEYS_AT_ONCE = 2000


def among(schema: Schema, column: sa.ColumnElement[Any], ids: Sequence[Any]) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that between them match exactly these ids."""
    for start in range(0, len(ids), _KEYS_AT_ONCE):
        some = ids[start : start + _KEYS_AT_ONCE]
        if not isinstance(schema.database, Mysql):
            yield column.in_(some)
            continue
        # The column's collation may ignore trailing spaces, so their number is compared apart.
        padding = sa.func.length(column) - sa.func.length(sa.func.rtrim(column))
        by_padding = defaultdict(list)
        for one in some:
            by_padding[_trailing_spaces(one)].append(one)
        yield sa.or_(*(column.in_(alike) & (padding == spaces) for spaces, alike in by_padding.items()))


def _trailing_spaces(value: Any) -> int:
    if isinstance(value, bytes):
        return len(value) - len(value.rstrip(b" "))
    text = str(value)
    return len(text) - len(text.rstrip(" "))


def published_by(schema: Schema, kind: Layout, run: Run) -> sa.Select[Any]:
    table = schema.list_table(kind)
    shown = sa.select(*(table.c[column] for column in kind.columns))
    return shown.where(table.c.generation == run.generation, valid_at(table, run.run_id))


def lists_of(store: RunStore, run: Run, users: Sequence[Any]) -> list[Any]:
    """The rows that `run` published for these users."""
    rows = published_by(store.schema, RECOMMENDATIONS, run).order_by("position")
    conditions = among(store.schema, rows.selected_columns.user_id, users)
    with store.database.engine.connect() as connection:
        store.database.prefer_index(connection)
        return [row for theirs in conditions for row in connection.execute(rows.where(theirs))]


def popular_of(store: RunStore, run: Run) -> list[Any]:
    return store.read(published_by(store.schema, POPULAR, run).order_by("position"))
