"""A look at every table of a database: its columns, keys and a sample of its rows."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ..core.data.columns import Column
from ..core.errors import InputError
from ..core.settings import Clock
from .connect import translating
from .database import Database
from .duck import Duck
from .reading import reading
from .settings import Source

SAMPLE_ROWS, MAX_TABLES = 50_000, 500


@dataclass(frozen=True, eq=False)
class Seen:
    """One column."""

    name: str
    values: Column
    refers_to: str | None = None  # by a foreign key

    @cached_property
    def texts(self) -> list[str]:
        """The sample's filled cells."""
        cells = (int(v) if isinstance(v, float) and v.is_integer() else v for v in self.values.drop_null().to_pylist())
        return [text for cell in cells if (text := str(cell).strip())]

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.texts)

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.values) > 0


@dataclass(frozen=True, eq=False)
class Surveyed:
    name: str
    columns: list[Seen]
    key: str | None = None  # a primary key of one column
    query: str | None = None
    spans: tuple[str, ...] = field(default=())  # the tables that the query joins

    @property
    def rows(self) -> int:
        return len(self.columns[0].values)


def survey(database: Database, schema: str | None = None) -> list[Surveyed]:
    """Tables that are empty, unreadable or recmill's own are left out."""
    with translating(database, "list the tables"):
        names = database.table_names(schema)
    ours = tuple(name.removesuffix("_state") for name in names if name.endswith("__state"))
    outputs = (
        "_runs",
        "_metrics",
        "_recommendations",
        "_recommendation_history",
        "_similar_items",
        "_audiences",
        "_popular",
    )
    names = [
        name
        for name in names
        if not any(name.startswith(p + "_") or name in (p[:-1] + end for end in outputs) for p in ours)
    ]
    if len(names) > MAX_TABLES:
        raise InputError(
            f"There are {len(names):,} tables, and init looks at up to {MAX_TABLES}. "
            "Pass --schema, or write the config by hand."
        )
    tables = []
    for name in names:
        with suppress(InputError):
            keys = _keys(database, name, schema)
            tables.append(sampled(database, Source(table=f"{schema}.{name}" if schema else name), *keys))
    return [table for table in tables if table.columns and table.rows]


def _keys(database: Database, table: str, schema: str | None) -> tuple[str | None, dict[str, str]]:
    if isinstance(database, Duck):
        return None, {}
    with translating(database, f"inspect {table}"):
        inspector = sa.inspect(database.engine)
        primary = inspector.get_pk_constraint(table, schema)["constrained_columns"]
        foreign = [key for key in inspector.get_foreign_keys(table, schema) if len(key["constrained_columns"]) == 1]
    targets = {
        key["constrained_columns"][0]: f"{schema}.{key['referred_table']}" if schema else key["referred_table"]
        for key in foreign
    }
    return primary[0] if len(primary) == 1 else None, targets


def sampled(
    database: Database, source: Source, key: str | None = None, foreign: dict[str, Any] | None = None
) -> Surveyed:
    with reading(database, datetime.now(UTC), Clock()) as reader:
        names = list(reader.describe("a table", source))
        columns = reader.read("a table", source, names, SAMPLE_ROWS)
    seen = [Seen(name, values, (foreign or {}).get(name)) for name, values in zip(names, columns, strict=True)]
    return Surveyed(source.table or "", seen, key, source.query)


def joined(database: Database, lines: Surveyed, link: Seen, parent: Surveyed, key: Seen) -> Surveyed:
    """Order lines with the columns of their orders."""
    quote, own = database.quote, [column.name for column in lines.columns]
    extra = [column for column in parent.columns if column.name not in own and column is not key]
    names = [
        *(f"l.{quote(name)}" for name in own if name != link.name),
        *(f"o.{quote(column.name)}" for column in extra),
    ]
    tables = f"{database.relation(lines.name).sql} l JOIN {database.relation(parent.name).sql} o"
    query = f"SELECT {', '.join(names)} FROM {tables} ON o.{quote(key.name)} = l.{quote(link.name)}"
    found = sampled(
        database, Source(query=query), None, {column.name: column.refers_to for column in (*lines.columns, *extra)}
    )
    return Surveyed(lines.name, found.columns, None, query, (lines.name, parent.name))
