"""The tables that are the user's own: not the system's, an extension's or recmill's."""

import sqlalchemy as sa

from ...core.recommend.list_kinds import LISTS
from ..dialects.database import Database
from ..dialects.duck import Duck
from ..dialects.mysql import Mysql
from ..dialects.postgres import Postgres
from ..dialects.sqlite import Sqlite

Listed = tuple[str | None, str]  # the schema, unless it goes without saying, and the table

_OUR_VIEWS = (*LISTS, "recommendation_history", "runs", "metrics")
_SYSTEM_SCHEMAS = {"information_schema", "mysql", "performance_schema", "sys", "system", "guest"}
# A partition's rows are in its parent. 'e' marks a member of an extension.
_POSTGRES_TABLES = """
SELECT n.nspname::text, c.relname::text, n.nspname = current_schema()
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
AND NOT EXISTS (
    SELECT FROM pg_depend d WHERE d.deptype = 'e'
    AND (d.classid, d.objid) IN (('pg_class'::regclass, c.oid), ('pg_namespace'::regclass, n.oid))
)
ORDER BY 1, 2
"""


def user_tables(database: Database, schema: str | None) -> list[Listed]:
    """In `schema`, or else in every one."""
    if isinstance(database, Postgres):
        listed = _in_postgres(database, schema)
    else:
        schemas = [schema] if schema else _schemas(database)
        listed = [(each, name) for each in schemas for name in database.table_names(each)]
    ours = [(each, name.removesuffix("__state")) for each, name in listed if name.endswith("__state")]
    return [
        (each, name)
        for each, name in listed
        if not any(each == our_schema and _is_ours(name, prefix) for our_schema, prefix in ours)
    ]


def _is_ours(table: str, prefix: str) -> bool:
    return table.startswith(f"{prefix}__") or table in (f"{prefix}_{view}" for view in _OUR_VIEWS)


def _in_postgres(database: Database, wanted: str | None) -> list[Listed]:
    with database.engine.connect() as connection:
        rows = connection.exec_driver_sql(_POSTGRES_TABLES).all()
    if wanted:
        return [(schema, name) for schema, name, _ in rows if schema == wanted]
    return [(None if is_default else schema, name) for schema, name, is_default in rows]


def _schemas(database: Database) -> list[str | None]:
    """None is the default one."""
    if isinstance(database, Duck):
        return [None, *database.other_schemas()]
    # MySQL's other schemas are other applications' databases.
    if isinstance(database, Sqlite) or (isinstance(database, Mysql) and database.url.database):
        return [None]
    inspector = sa.inspect(database.engine)
    default = inspector.default_schema_name
    names = [name for name in inspector.get_schema_names() if name.lower() not in _SYSTEM_SCHEMAS]
    return [None if name == default else name for name in names] or [None]
