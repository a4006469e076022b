"""The views of a config's [lists].

A view is never dropped and never loses a column, so that no reader, grant or view of the user's own can break.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from ...core.errors import InputError
from ...core.recommend.list_kinds import LIST_NAME, SHARED
from ...core.recommend.list_settings import ListSettings
from ..dialects.database import execute
from ..dialects.mysql import Mysql
from . import ddl
from .schema import RUN_ID, Schema


@dataclass(frozen=True)
class _Views:
    """One list's live view and its history, as our record has them."""

    list_name: str
    layout: str
    shown: list[str]

    def selects(self, schema: Schema) -> dict[str, sa.Select[Any]]:
        layout = SHARED[self.layout]
        is_own = schema.list_table(layout).c[LIST_NAME] == self.list_name
        selects = schema.live_rows(layout, self.shown), schema.kept_rows(layout, self.shown)
        return {
            name: select.where(is_own) for name, select in zip(_names(schema, self.list_name), selects, strict=True)
        }


def _names(schema: Schema, list_name: str) -> list[str]:
    return [f"{schema.name}_{list_name}", f"{schema.name}_{list_name}_history"]


def _recorded(schema: Schema, existing: set[str]) -> dict[str, _Views]:
    """Those that have not been dropped."""
    if schema.named_views.name not in existing:
        return {}
    with schema.database.engine.connect() as connection:
        rows = [_Views(*row) for row in connection.execute(sa.select(schema.named_views))]
    return {row.list_name: row for row in rows if existing.intersection(_names(schema, row.list_name))}


def recorded_names(schema: Schema) -> list[str]:
    """Of the lists whose live views exist."""
    existing = ddl.existing_names(schema)
    return sorted(name for name in _recorded(schema, existing) if _names(schema, name)[0] in existing)


def _dropping(schema: Schema, list_name: str) -> str:
    return " ".join(f"DROP VIEW {schema.qualified(name)};" for name in _names(schema, list_name))


def _planned(schema: Schema, lists: Mapping[str, ListSettings], existing: set[str]) -> list[_Views]:
    recorded = _recorded(schema, existing)
    planned = []
    for name, settings in lists.items():
        before = recorded.get(name)
        if before is None:
            ddl.require_free(existing, _names(schema, name))
        elif before.layout != settings.layout.name:
            raise InputError(
                f"lists.{name} is now of the kind {settings.kind}, whose columns differ from those that readers of "
                f"{schema.name}_{name} expect. Give it another name, or first run: {_dropping(schema, name)}"
            )
        shown = [*(before.shown if before else []), *settings.view_columns, RUN_ID]
        planned.append(_Views(name, settings.layout.name, list(dict.fromkeys(shown))))
    return planned


def require_possible(schema: Schema, lists: Mapping[str, ListSettings]) -> None:
    """Raises what `create` would. It changes nothing."""
    if lists:
        _planned(schema, lists, ddl.existing_names(schema))


def create(schema: Schema, lists: Mapping[str, ListSettings]) -> None:
    """Each is recorded before it is made, so a step that was killed can be repeated."""
    if not lists:
        return
    existing = ddl.existing_names(schema)
    planned = _planned(schema, lists, existing)
    recorded = _recorded(schema, existing)
    record = schema.named_views
    for views in planned:
        if views != recorded.get(views.list_name):
            with schema.database.writing() as connection:
                connection.execute(record.delete().filter_by(list_name=views.list_name))
                connection.execute(record.insert().values(**asdict(views)))
        selects = views.selects(schema)
        if isinstance(schema.database, Mysql):
            ddl.take_over_views(schema, {name: select for name, select in selects.items() if name in existing})
        for name, select in selects.items():
            if name not in existing or _columns(schema, name) != list(select.selected_columns.keys()):
                _put(schema, name, select, is_new=name not in existing)


def _columns(schema: Schema, view: str) -> list[str]:
    with schema.database.engine.connect() as connection:
        return list(execute(connection, f"SELECT * FROM {schema.qualified(view)} LIMIT 0").keys())


def _put(schema: Schema, name: str, select: sa.Select[Any], is_new: bool) -> None:
    definition = ddl.view_definition(schema, name, select)
    if schema.database.IS_SERVER:
        ddl.alter(schema, f"CREATE {'' if is_new else 'OR REPLACE '}{definition}")
        return
    with schema.database.writing() as connection:  # one transaction, so that no reader finds it missing
        execute(connection, f"DROP VIEW IF EXISTS {schema.qualified(name)}")
        execute(connection, f"CREATE {definition}")


def notes_on_removed(schema: Schema, lists: Mapping[str, object]) -> list[str]:
    removed = _recorded(schema, ddl.existing_names(schema)).keys() - lists.keys()
    return [
        f"{schema.name}_{name} is empty, since the config has no such list. To drop it: {_dropping(schema, name)}"
        for name in sorted(removed)
    ]
