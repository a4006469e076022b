"""Creating our tables and views. Each step looks before it acts, so one that was killed can be repeated."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ...core.errors import InputError
from ...core.recommend.list_kinds import LISTS, TABLES
from ..dialects.connect import translating
from ..dialects.database import TransientError, execute
from ..dialects.mysql import Mysql
from .records import State
from .schema import Schema

ARMS = "arms"  # the suffix of the one table with ids that holds no lists
_LOCK_TRIES = 60


def existing_names(schema: Schema) -> set[str]:
    return {name.lower() for name in schema.database.table_names(schema.schema)}


def require_free(existing: set[str], names: Iterable[str]) -> None:
    if taken := sorted(existing.intersection(names)):
        raise InputError(
            f"'{taken[0]}' already exists and is not recmill's, so it was left alone. "
            "Choose another `name` or `output_schema`."
        )


def list_names(schema: Schema) -> list[str]:
    """Of the list tables and their views."""
    tables = [schema.list_table(layout).name for layout in TABLES.values()]
    return [*tables, *(view for kind in LISTS.values() for view in schema.list_views(kind))]


def create_records(schema: Schema) -> None:
    existing = existing_names(schema)
    with schema.database.writing() as connection:
        for table in schema.record_definitions():
            table.create(connection, checkfirst=True)
        create_views(schema, connection, schema.record_views(), existing)
        if not connection.scalar(sa.select(schema.writer.c.id)):
            connection.execute(schema.writer.insert().values(id=1))


def with_segment_type(schema: Schema, id_types: Mapping[str, str]) -> dict[str, str]:
    database = schema.database
    text = database.id_type(database.ID_TYPES["text"])
    return {**id_types, "segment": text, "group": text}


def create_lists(schema: Schema, state: State, id_types: Mapping[str, str]) -> None:
    """These wait for the first publication, when the ids' types are known. Later calls put back what is missing."""
    schema.require_id_types(state, id_types)
    existing = existing_names(schema)
    record_types = schema.state.update().values(user_type=id_types["user"], item_type=id_types["item"])
    id_types = with_segment_type(schema, id_types)
    if not state.user_type:
        require_free(existing, list_names(schema))
    if not existing.issuperset([*list_names(schema), *schema.record_views()]):
        with schema.database.writing() as connection:
            if not state.user_type:
                connection.execute(record_types)
            for kind in TABLES.values():
                table = schema.list_definition(kind, id_types)
                if table.name not in existing:
                    require_free(existing, schema.list_views(LISTS[kind.name]) if kind.name in LISTS else [])
                    table.create(connection)
                for index in table.indexes:
                    index.create(connection, checkfirst=True)
            create_views(schema, connection, schema.views(), existing)
    if isinstance(schema.database, Mysql):
        take_over_views(schema, schema.views())
        if state.user_type and (state.user_type, state.item_type) != (id_types["user"], id_types["item"]):
            _change_collations(schema, id_types)
            with schema.database.writing() as connection:
                connection.execute(record_types)


def view_definition(schema: Schema, name: str, select: sa.Select[Any]) -> str:
    compiled = select.compile(schema.database.engine, compile_kwargs={"literal_binds": True})
    return f"VIEW {schema.qualified(name)} AS {compiled}"


def create_views(
    schema: Schema, connection: sa.Connection, views: Mapping[str, sa.Select[Any]], existing: set[str]
) -> None:
    for name, select in views.items():
        if name not in existing:
            execute(connection, f"CREATE {view_definition(schema, name, select)}")


def take_over_views(schema: Schema, views: Mapping[str, sa.Select[Any]]) -> None:
    """A MySQL view reads with its definer's rights, and fails once that account is dropped.

    So the views follow the account that publishes. With SQL SECURITY INVOKER they would need no definer, but an
    application that is granted only the views could not read them.
    """
    ours = sa.text(
        "SELECT table_name FROM information_schema.views WHERE table_schema = COALESCE(:schema, DATABASE()) "
        "AND definer IN (CURRENT_USER(), CONCAT(CURRENT_ROLE(), '@'))"
    )
    with schema.database.engine.connect() as connection:
        defined_by_us = set(connection.scalars(ours, {"schema": schema.schema}))
    for name, select in views.items():
        definition = view_definition(schema, name, select)
        if not unreadable(schema, name):
            if name not in defined_by_us:
                with suppress(InputError, TransientError):  # it still works, so it can wait for the right or the lock
                    alter(schema, f"CREATE OR REPLACE {definition}", tries=1)
            continue
        alter(schema, f"CREATE OR REPLACE {definition}")
        if unreadable(schema, name):  # on MariaDB, a definer has none of the rights of its roles
            alter(schema, f"CREATE OR REPLACE DEFINER = CURRENT_ROLE {definition}")


def _change_collations(schema: Schema, id_types: Mapping[str, str]) -> None:
    """Ids follow the catalogue's collation, so that the application can join the two."""
    for kind in TABLES.values():
        changes = ", ".join(f"MODIFY {column.name} {id_types[column.role]}" for column in kind.id_columns)
        alter(schema, f"ALTER TABLE {schema.qualified(schema.list_table(kind).name)} {changes}")
    arms = schema.table(ARMS).name
    if arms in existing_names(schema):
        alter(schema, f"ALTER TABLE {schema.qualified(arms)} MODIFY user_id {id_types['user']}")


def unreadable(schema: Schema, view: str) -> str | None:
    """Why the view cannot be read, if it cannot."""
    try:
        with translating(schema.database, f"read {view}", ""), schema.database.engine.connect() as connection:
            execute(connection, f"SELECT * FROM {schema.qualified(view)} LIMIT 0")
    except InputError as error:
        return str(error)
    return None


def alter(schema: Schema, *statements: str, tries: int = _LOCK_TRIES) -> None:
    """DDL on a server whose tables are being read.

    New readers queue behind DDL that waits for a long one, so it waits only a moment, and then tries again.
    """
    database = schema.database
    settings = "SET lock_timeout = '250ms'; SET statement_timeout = 0"
    if isinstance(database, Mysql):
        settings = "SET SESSION lock_wait_timeout = 1"
    for tries_left in reversed(range(tries)):
        try:
            with translating(database, "alter the output tables"), database.own_connection() as connection:
                for statement in (settings, *statements):
                    execute(connection, statement)
                connection.commit()
            return
        except TransientError:
            if not tries_left:
                raise
            time.sleep(1)
