"""What a database declares about a column: whether it numbers the rows, and whether an index begins with it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from ...core.errors import InputError
from ..dialects.connect import translating
from ..dialects.database import Database, Relation
from ..dialects.sqlite import Sqlite

# A key that is the rowid is the only kind that has no index of its own.
_SQLITE_ROWID = """
SELECT name FROM pragma_table_info(:table)
WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(:table) WHERE origin = 'pk')
"""
# SQLAlchemy leaves out every index of SQLite's that has an expression anywhere in it.
_SQLITE_LEADING_COLUMNS = f"""
SELECT part.name FROM pragma_index_list(:table) AS listed, pragma_index_info(listed.name) AS part
WHERE part.seqno = 0 AND NOT listed.partial
UNION {_SQLITE_ROWID}
"""


@contextmanager
def _inspecting(database: Database, table: Relation) -> Iterator[sa.Inspector]:
    with translating(database, f"inspect {table.table}"), warnings.catch_warnings(), database.engine.connect() as link:
        warnings.simplefilter("ignore", exc.SAWarning)  # about other columns, of types that SQLAlchemy does not know
        try:
            yield sa.inspect(link)
        except exc.NoSuchTableError, exc.UnreflectableTableError, NotImplementedError:
            raise InputError(f"The database does not describe {table.table}.") from None


def _sqlite_names(inspector: sa.Inspector, query: str, table: Relation) -> set[str]:
    assert isinstance(inspector.bind, sa.Connection)
    return set(inspector.bind.scalars(sa.text(query), {"table": table.table}))


def is_view(database: Database, table: Relation) -> bool:
    """A materialized one is not, since it has indexes of its own."""
    with _inspecting(database, table) as inspector:
        return str(table.table).lower() in map(str.lower, inspector.get_view_names(table.schema))


def serial_columns(database: Database, table: Relation) -> set[str]:
    """Serial, identity and auto-increment columns, and SQLite's rowid under another name."""
    with _inspecting(database, table) as inspector:
        if isinstance(database, Sqlite):
            return _sqlite_names(inspector, _SQLITE_ROWID, table)
        columns = inspector.get_columns(str(table.table), table.schema)
    return {column["name"] for column in columns if _counts_up(column)}


def _counts_up(column: Mapping[str, Any]) -> bool:
    if identity := column.get("identity"):
        return identity.get("increment", 1) > 0
    return column.get("autoincrement") is True


def leading_columns(database: Database, table: Relation) -> set[str]:
    """The first column of the primary key, and of each index that can find a range among all the rows."""
    name = str(table.table)
    with _inspecting(database, table) as inspector:
        if isinstance(database, Sqlite):
            return _sqlite_names(inspector, _SQLITE_LEADING_COLUMNS, table)
        primary = inspector.get_pk_constraint(name, table.schema)["constrained_columns"]
        indexes = inspector.get_indexes(name, table.schema)
    keys = [primary, *(index["column_names"] for index in indexes if _finds_ranges(index))]
    return {key[0] for key in keys if key and key[0]}


def _finds_ranges(index: Mapping[str, Any]) -> bool:
    options = index.get("dialect_options", {})
    is_partial = any(option.endswith("_where") and value is not None for option, value in options.items())
    is_ordered = options.get("postgresql_using", "btree") in ("btree", "brin") and index.get("type") != "FULLTEXT"
    return is_ordered and not is_partial
