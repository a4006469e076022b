"""The tables that are the user's own: not the system's, an extension's or recmill's."""

from ..dialects.database import Database, TableName
from ..output.schema import Schema

_STATE_SUFFIX = "__state"  # a table with this ending marks a config's name as in use


def user_tables(database: Database, schema: str | None) -> list[TableName]:
    """In `schema`, or else in every one."""
    tables = database.tables(schema)
    ours: set[TableName] = set()
    for state in tables:
        if state.name.endswith(_STATE_SUFFIX):
            ours |= _written_with(database, state, tables)
    return [table for table in tables if table not in ours]


def _written_with(database: Database, state: TableName, tables: list[TableName]) -> set[TableName]:
    """The tables and views of the config that this state table belongs to."""
    prefix = state.name.removesuffix(_STATE_SUFFIX)
    views = Schema(database, prefix, state.schema).views()
    neighbours = [table for table in tables if table.schema == state.schema]
    return {table for table in neighbours if table.name.startswith(f"{prefix}__") or table.name in views}
