"""A look at every table of a database: its columns, keys and a sample of its rows."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from ...core.data.parsing.columns import Column
from ...core.errors import InputError
from ...core.settings import Clock
from ..dialects.connect import translating
from ..dialects.database import Database, Keys
from ..dialects.names import hints
from ..source.reading import reading
from ..source.settings import Source
from .listing import user_tables

SAMPLE_ROWS = 50_000
MAX_TABLES = 500


@dataclass(frozen=True, eq=False)
class SampledColumn:
    name: str
    values: Column
    refers_to: str | None = None  # a table, by a foreign key

    @cached_property
    def texts(self) -> list[str]:
        """The sample's filled cells."""
        texts = map(_as_text, self.values.drop_null().to_pylist())
        return [text for text in texts if text]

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
    def own_columns(self) -> list[SampledColumn]:
        """Of order lines, not those of their orders."""
        return self.columns[: self.join.line_columns] if self.join else self.columns

    @property
    def rows(self) -> int:
        return len(self.columns[0].values)


@dataclass(frozen=True)
class DatabaseSample:
    tables: list[SampledTable]
    unusable: dict[str, str]  # the reason, by the table's name


def sample_tables(database: Database, schema: str | None = None) -> DatabaseSample:
    with translating(database, "list the tables"):
        listed = user_tables(database, schema)
    if len(listed) > MAX_TABLES:
        raise InputError(
            f"There are {len(listed):,} tables, and init looks at up to {MAX_TABLES}. "
            "Pass --schema, or write the config by hand."
        )
    tables = []
    unusable = {}
    for table_name in listed:
        name = table_name.qualified
        try:
            with translating(database, f"inspect {table_name.name}"):
                keys = database.keys(table_name)
            table = SampledTable(name, sample_columns(database, Source(table=name), keys), keys.primary)
        except InputError as error:
            unusable[name] = error.anonymous
            continue
        if "${" in name or any("${" in column.name for column in table.columns):
            unusable[name] = "a name in it holds ${, which a config would take from the environment"
        elif table.columns and table.rows:
            tables.append(table)
        else:
            unusable[name] = "it is empty"
    return DatabaseSample(tables, unusable)


def sample_columns(database: Database, source: Source, keys: Keys | None = None) -> list[SampledColumn]:
    """From the source's first rows."""
    with reading(database, datetime.now(UTC), Clock()) as reader:
        names = list(reader.describe("the table", source))
        columns = reader.read("the table", source, names, SAMPLE_ROWS)
    foreign = keys.foreign if keys else {}
    return [SampledColumn(name, values, foreign.get(name)) for name, values in zip(names, columns, strict=True)]


def joined(
    database: Database, lines: SampledTable, link: SampledColumn, parent: SampledTable, key: SampledColumn
) -> SampledTable:
    """Order lines with the columns of their orders."""
    quote = database.quote
    line_names = {column.name.lower() for column in lines.columns}
    # Both by the column's name in the join.
    expressions = {column.name: f"l.{quote(column.name)}" for column in lines.columns}
    origins = {column.name: column for column in lines.columns}
    for column in parent.columns:
        if column.name.lower() not in line_names and column is not key:
            name = column.name
            expressions[name] = f"o.{quote(name)}"
        elif hints(column.name, "status|state"):  # the line's does not say whether the order was cancelled
            name = f"parent_{column.name}"
            expressions[name] = f"o.{quote(column.name)} AS {quote(name)}"
        else:
            continue
        origins[name] = column
    tables = f"{database.relation(lines.name).sql} l JOIN {database.relation(parent.name).sql} o"
    query = f"SELECT {', '.join(expressions.values())} FROM {tables} ON o.{quote(key.name)} = l.{quote(link.name)}"
    keys = Keys(foreign={name: column.refers_to for name, column in origins.items() if column.refers_to})
    columns = sample_columns(database, Source(query=query), keys)
    return SampledTable(lines.name, columns, join=Join(query, parent.name, link.name, len(lines.columns)))


def _as_text(cell: object) -> str:
    """7.0 is spelled as 7, so that it matches the same id in a column of integers."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return str(cell).strip()
