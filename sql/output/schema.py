"""Our tables and the views over them, as declarations.

Every list row belongs to a generation (a training or a backfill), and is valid from one run until another. The one
row of the state table points at the live generation and run, so a single UPDATE switches every view.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from ...core.errors import InputError
from ...core.recommend.list_kinds import LIST_NAME, LISTS, RECOMMENDATIONS, Layout, ListKind
from ...core.recommend.list_settings import LONGEST_NAME
from ..dialects.database import Database
from ..dialects.mysql import Mysql
from ..dialects.postgres import Postgres
from .records import State

# A run's `storage`: its rows are whole, or are to be removed. Any other value is the token of a write under way.
KEPT, PARTIAL = "kept", "partial"
RUN_ID = "run_id"
PRIVATE = ("generation", "storage", "model_key", "config_key")
_MYSQL_INDEXED_LENGTH = 700  # InnoDB's keys hold 3,072 bytes, and a character takes up to 4


class Instant(sa.TypeDecorator[datetime]):
    """UTC in every database."""

    impl = sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mysql")
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Declared(sa.types.UserDefinedType[Any]):
    """A type by its SQL spelling."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **_: Any) -> str:
        return self.sql


def valid_at(table: sa.Table, run: Any) -> sa.ColumnElement[bool]:
    return (table.c.valid_from <= run) & (table.c.valid_until.is_(None) | (table.c.valid_until > run))


def natural_key(kind: Layout) -> list[str]:
    """The columns that tell a list table's rows apart. A lookup of one owner's list uses the first two."""
    return ["generation", *kind.list_key, "valid_from", "position"]


def _key(name: str, sql_type: Any) -> sa.Column[Any]:
    return sa.Column(name, sql_type, primary_key=True, autoincrement=False)


def row_id() -> sa.Column[Any]:
    """A key that nothing reads. Replication wants one in every table."""
    return sa.Column("row_id", sa.BigInteger, sa.Identity(), primary_key=True)


def _without_collation(sql_type: str) -> str:
    return re.sub(r" collate \w+$", "", sql_type.lower())


class Schema:
    def __init__(self, database: Database, name: str, schema: str | None) -> None:
        self.database = database
        self.name = name
        self.schema = schema
        self._list_tables: dict[str, sa.Table] = {}
        self.state = self.table(
            "state",
            _key("recmill_version", sa.Integer),
            live_generation=sa.Integer, live_run=sa.Integer, pinned=sa.Boolean,
            user_type=sa.Text, item_type=sa.Text, salt=sa.String(32),
        )  # fmt: skip
        self.runs = self.table(
            "runs",
            sa.Column("run_id", sa.Integer, primary_key=True),
            kind=sa.String(16), as_of=Instant, status=sa.String(16), model=sa.Text,
            started_at=Instant, finished_at=Instant, error=sa.Text, trained_as_of=Instant,
            events=sa.BigInteger, users=sa.BigInteger, items=sa.BigInteger, recommendations=sa.BigInteger,
            rows_written=sa.BigInteger, dropped=sa.JSON, stage_seconds=sa.JSON, settings=sa.JSON, details=sa.JSON,
            generation=sa.Integer, storage=sa.String(8), model_key=sa.String(32), config_key=sa.String(32),
        )  # fmt: skip
        self.metrics = self._metrics()
        self.forgotten = self.table("forgotten", _key("digest", sa.String(64)))
        # The pieces that the latest write has committed.
        self.pieces = self.table("pieces", _key("piece", sa.String(64)))
        # One row: who may change lists now.
        self.writer = self.table("writer", _key("id", sa.Integer), token=sa.String(8))
        # What the latest run's source and rules allowed, in parts. A rollback keeps to it.
        self.offer = self.table(
            "offer",
            _key("part", sa.Integer),
            fingerprint=sa.String(32), content=sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql"),
        )  # fmt: skip
        # Each state folder with users in it, and how many entries of `forgotten` it has carried out.
        self.folders = self.table("folders", _key("folder_id", sa.String(32)), location=sa.Text, forgotten=sa.Integer)
        # Each place that lists were exported to: of which run, and after how many entries of `forgotten`.
        self.exports = self.table(
            "exports",
            _key("export_id", sa.String(32)),
            location=sa.Text, run_id=sa.Integer, forgotten=sa.Integer, error=sa.Text,
        )  # fmt: skip
        # The views of named lists that we have made: the table that each reads, and its columns.
        self.named_views = self.table("views", _key(LIST_NAME, sa.String(LONGEST_NAME)), layout=sa.Text, shown=sa.JSON)

    def table(self, suffix: str, *first: Any, **columns: Any) -> sa.Table:
        rest = (sa.Column(name, sql_type) for name, sql_type in columns.items())
        name = f"{self.name}__{suffix}"
        return sa.Table(name, sa.MetaData(), *first, *rest, schema=self.schema, mysql_charset="utf8mb4")

    def _metrics(self, *key: sa.Column[Any]) -> sa.Table:
        return self.table(
            "metrics",
            *key,
            run_id=sa.Integer, model=sa.Text, protocol=sa.String(16), cohort=sa.String(16), metric=sa.String(40),
            k=sa.Integer, value=sa.Double, ci_low=sa.Double, ci_high=sa.Double,
        )  # fmt: skip

    def record_definitions(self) -> list[sa.Table]:
        """All but the list tables, for CREATE TABLE. The state table is first: it marks the others as ours."""
        metrics = self._metrics(row_id()) if self.database.IS_SERVER else self.metrics
        others = [self.forgotten, self.pieces, self.writer, self.offer, self.folders, self.exports, self.named_views]
        return [self.state, self.runs, metrics, *others]

    def list_table(self, kind: Layout) -> sa.Table:
        """For reading and writing, which need no id types. It is one object, so that conditions on it can be added."""
        if kind.name not in self._list_tables:
            self._list_tables[kind.name] = self._list_table(kind, defaultdict(str))
        return self._list_tables[kind.name]

    def _list_table(self, kind: Layout, id_types: Mapping[str, str], *key: sa.Column[Any]) -> sa.Table:
        types: dict[str, Any] = {"position": sa.Integer, "score": sa.REAL, "source": sa.String(16)}
        types[LIST_NAME] = sa.String(LONGEST_NAME)
        types |= {column.name: Declared(id_types[column.role]) for column in kind.id_columns}
        validity = dict.fromkeys(("generation", "valid_from", "valid_until"), sa.Integer)
        return self.table(kind.name, *key, **validity, **{name: types[name] for name in kind.columns})

    def list_definition(self, kind: Layout, id_types: Mapping[str, str]) -> sa.Table:
        """With its keys, for CREATE TABLE."""
        if isinstance(self.database, Postgres):
            table = self._list_table(kind, id_types)
            table.append_constraint(sa.PrimaryKeyConstraint(*natural_key(kind)))
            return table
        # A long text id cannot be in a key of MySQL's. SQLite numbers its rows by itself.
        key = [row_id()] if isinstance(self.database, Mysql) else []
        table = self._list_table(kind, id_types, *key)
        self.index(table, ["generation", kind.columns[0]], id_types[kind.owner.role] if kind.owner else "")
        return table

    def index(self, table: sa.Table, columns: Sequence[str], last_type: str) -> None:
        """Adds one for lookups. MySQL gets only the start of a long id, which is the last column."""
        length = re.search(r"\((\d+)\)", last_type)
        is_long = length is not None and int(length[1]) > _MYSQL_INDEXED_LENGTH
        prefix = {columns[-1]: _MYSQL_INDEXED_LENGTH} if is_long else None
        sa.Index(f"{table.name}_key", *(table.c[name] for name in columns), mysql_length=prefix)

    def require_id_types(self, state: State | None, id_types: Mapping[str, str]) -> None:
        for role, wanted in id_types.items():
            held = state.id_types.get(role) if state else None
            if held and _without_collation(held) != _without_collation(wanted):
                raise InputError(
                    f"The {role} ids are now {wanted}, but the '{self.name}' views publish them as {held}. Cast them "
                    "back in a query, or publish under a new `name` and move your application to its views."
                )

    def qualified(self, name: str) -> str:
        """A table or view, quoted for SQL text."""
        return self.database.qualified(self.schema, name)

    def record_views(self) -> dict[str, sa.Select[Any]]:
        public = [column for column in self.runs.c if column.name not in PRIVATE]
        is_live = (self.runs.c.run_id == sa.func.coalesce(self.state.c.live_run, 0)).label("is_live")
        runs = sa.select(*public[:4], is_live, *public[4:]).select_from(self.runs.join(self.state, sa.true()))
        return {f"{self.name}_runs": runs, f"{self.name}_metrics": sa.select(self.metrics)}

    def list_views(self, kind: ListKind) -> dict[str, sa.Select[Any]]:
        views = {f"{self.name}_{kind.name}": self.live_rows(kind, [*kind.columns, RUN_ID])}
        if kind is RECOMMENDATIONS:
            views[f"{self.name}_recommendation_history"] = self.kept_rows(kind, [*kind.columns, RUN_ID])
        return views

    def live_rows(self, layout: Layout, columns: Sequence[str]) -> sa.Select[Any]:
        table = self.list_table(layout)
        live_run = self.state.c.live_run
        shown = [live_run.label(RUN_ID) if name == RUN_ID else table.c[name] for name in columns]
        # As a subquery the generation is a constant to the planner, which then always takes the index.
        live_generation = sa.select(self.state.alias("pointer").c.live_generation).scalar_subquery()
        return sa.select(*shown).where(table.c.generation == live_generation, valid_at(table, live_run))

    def kept_rows(self, layout: Layout, columns: Sequence[str]) -> sa.Select[Any]:
        """Of every kept run, with `as_of` after its id."""
        table = self.list_table(layout)
        runs = self.runs.c
        shown = [
            each for name in columns for each in ([runs.run_id, runs.as_of] if name == RUN_ID else [table.c[name]])
        ]
        is_kept = (table.c.generation == runs.generation, runs.storage == KEPT, valid_at(table, runs.run_id))
        return sa.select(*shown).where(*is_kept)

    def views(self) -> dict[str, sa.Select[Any]]:
        views = self.record_views()
        for kind in LISTS.values():
            views |= self.list_views(kind)
        return views
