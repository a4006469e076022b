"""Whether the database can find the rows past a cursor without scanning all the events."""

from datetime import UTC, datetime

from ..dialects.database import Database, Relation
from ..dialects.duck import Duck
from ..dialects.mysql import Mysql
from ..dialects.postgres import Postgres
from ..source.reading import SourceColumn, reading
from ..source.settings import Sources
from .reflection import is_view, leading_columns

_LONGEST_NAME = 63  # of an index, in PostgreSQL; MySQL allows one more
_MYSQL_PREFIX = 64  # characters; MySQL indexes only the start of a TEXT column


def index_advice(database: Database, sources: Sources) -> str | None:
    """None if there is no cursor, or it needs no index."""
    events = sources.interactions
    if not events.cursor or isinstance(database, Duck):  # DuckDB skips blocks by their least and greatest values
        return None
    with reading(database, datetime.now(UTC), sources.event_clock) as reader:
        table = reader.relation(events)
        (cursor,) = reader.columns("[interactions]", events, [events.cursor])
    if events.query or is_view(database, table):
        kind = "query" if events.query else "view"
        return f"The events come from a {kind}, so see for yourself that an index begins with the cursor {cursor.name}."
    if cursor.name in leading_columns(database, table):
        return None
    return (
        f"No index of {events.table} begins with the cursor {cursor.name}, so each refresh scans the table. "
        f"{_how_to_index(database, table, cursor)}"
    )


def _how_to_index(database: Database, table: Relation, cursor: SourceColumn) -> str:
    name = f"{table.table}_{cursor.name}_idx"[-_LONGEST_NAME:]
    key = database.quote(cursor.name)
    if isinstance(database, Mysql) and "text" in str(cursor.declared_type):
        key += f"({_MYSQL_PREFIX})"
    caution = " (with CONCURRENTLY, writes go on meanwhile)" if isinstance(database, Postgres) else ""
    return f"To add one{caution}: CREATE INDEX {database.quote(name)} ON {table.sql} ({key});"
