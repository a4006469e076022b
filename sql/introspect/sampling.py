"""A look at every table of a database: its columns, keys and a sample of its rows."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ...core.data.parsing.columns import Column
from ...core.errors import InputError
from ...core.settings import Clock
from ..dialects.connect import translating
from ..dialects.database import Database
from ..dialects.duck import Duck
from ..dialects.names import hints
from ..source.reading import reading
from ..source.settings import Source
from .listing import user_tables

SAMPLE_ROWS, MAX_TABLES = 50_000, 500


@dataclass(frozen=True, eq=False)
class SampledColumn:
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


@dataclass(frozen=True)
class Join:
    """Of order lines to their orders."""

    query: str
    parent: str
    link: str  # the lines' column that names the order
    line_columns: int  # these come first


@dataclass(frozen=True, eq=False)
class SampledTable:
    name: str
    columns: list[SampledColumn]
    key: str | None = None  # a primary key of one column
    join: Join | None = None

    @property
    def spans(self) -> tuple[str, ...]:
        """The tables that its rows come from."""
        return (self.name, self.join.parent) if self.join else (self.name,)

    @property
    def rows(self) -> int:
        return len(self.columns[0].values)


@dataclass(frozen=True)
class Survey:
    tables: list[SampledTable]
    unusable: dict[str, str]  # the reason, by the table's name


def sample_tables(database: Database, schema: str | None = None) -> Survey:
    with translating(database, "list the tables"):
        listed = user_tables(database, schema)
    if len(listed) > MAX_TABLES:
        raise InputError(
            f"There are {len(listed):,} tables, and init looks at up to {MAX_TABLES}. "
            "Pass --schema, or write the config by hand."
        )
    tables, unusable = [], {}
    for its_schema, name in listed:
        full_name = _qualified(its_schema, name)
        try:
            table = sampled(database, Source(table=full_name), *_keys(database, name, its_schema))
        except InputError as error:
            unusable[full_name] = error.anonymous
            continue
        if any("${" in text for text in (full_name, *(column.name for column in table.columns))):
            unusable[full_name] = "a name in it holds ${, which a config would take from the environment"
        elif table.columns and table.rows:
            tables.append(table)
        else:
            unusable[full_name] = "it is empty"
    return Survey(tables, unusable)


def _qualified(schema: str | None, table: str) -> str:
    return f"{schema}.{table}" if schema else table


def _keys(database: Database, table: str, schema: str | None) -> tuple[str | None, dict[str, str]]:
    if isinstance(database, Duck):
        return None, {}
    with translating(database, f"inspect {table}"):
        inspector = sa.inspect(database.engine)
        primary = inspector.get_pk_constraint(table, schema)["constrained_columns"]
        foreign = [key for key in inspector.get_foreign_keys(table, schema) if len(key["constrained_columns"]) == 1]
    # No schema is reported for a table in the default one.
    default = schema if schema == inspector.default_schema_name else None
    targets = {
        key["constrained_columns"][0]: _qualified(key["referred_schema"] or default, key["referred_table"])
        for key in foreign
    }
    return primary[0] if len(primary) == 1 else None, targets


def sampled(
    database: Database, source: Source, key: str | None = None, foreign: dict[str, Any] | None = None
) -> SampledTable:
    with reading(database, datetime.now(UTC), Clock()) as reader:
        names = list(reader.describe("the table", source))
        columns = reader.read("the table", source, names, SAMPLE_ROWS)
    seen = [SampledColumn(name, values, (foreign or {}).get(name)) for name, values in zip(names, columns, strict=True)]
    return SampledTable(source.table or "", seen, key)


def joined(
    database: Database, lines: SampledTable, link: SampledColumn, parent: SampledTable, key: SampledColumn
) -> SampledTable:
    """Order lines with the columns of their orders."""
    quote = database.quote
    names = {column.name.lower() for column in lines.columns}
    columns = {column.name: (f"l.{quote(column.name)}", column) for column in lines.columns}
    for column in parent.columns:
        if column.name.lower() not in names and column is not key:
            columns[column.name] = (f"o.{quote(column.name)}", column)
        elif hints(column.name, "status|state"):  # the line's does not say whether the order was cancelled
            columns[f"parent_{column.name}"] = (f"o.{quote(column.name)} AS {quote(f'parent_{column.name}')}", column)
    tables = f"{database.relation(lines.name).sql} l JOIN {database.relation(parent.name).sql} o"
    selected = ", ".join(sql for sql, _ in columns.values())
    query = f"SELECT {selected} FROM {tables} ON o.{quote(key.name)} = l.{quote(link.name)}"
    foreign = {name: column.refers_to for name, (_, column) in columns.items()}
    found = sampled(database, Source(query=query), None, foreign)
    return SampledTable(lines.name, found.columns, None, Join(query, parent.name, link.name, len(lines.columns)))
