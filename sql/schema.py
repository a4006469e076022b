"""Our tables, the views over them, and their migrations.

Every list row belongs to a generation (a training or a backfill), and is valid from one run until another. The one
row of the state table points at the live generation and run, so a single UPDATE switches every view.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from ..core.errors import InputError
from .database import Database, execute

# MIGRATIONS[n] takes version n + 1 to n + 2. A new database is created at the latest version.
MIGRATIONS: list[Callable[[sa.Connection, "Schema"], None]] = []

# Each list table's columns in view order, with the side of those that hold ids. The first id is what a list is for.
LISTS: dict[str, dict[str, str | None]] = {
    "recommendations": {
        "user_id": "user",
        "position": None,
        "item_id": "item",
        "score": None,
        "source": None,
        "because_item_id": "item",
    },
    "similar_items": {"item_id": "item", "position": None, "similar_item_id": "item", "score": None},
    "audiences": {"item_id": "item", "position": None, "user_id": "user", "score": None},
    "popular": {"position": None, "item_id": "item", "score": None},
}
KEPT, PARTIAL = "kept", "partial"  # a run's rows are whole, or being removed; any other `storage` is a writer's ticket
PRIVATE = ("generation", "storage", "model_key", "config_key")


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


def current_version() -> int:
    return len(MIGRATIONS) + 1


def valid_at(table: sa.Table, run: Any) -> sa.ColumnElement[bool]:
    return (table.c.valid_from <= run) & (table.c.valid_until.is_(None) | (table.c.valid_until > run))


def _require_free(existing: set[str], names: list[str]) -> None:
    if taken := sorted(existing.intersection(names)):
        raise InputError(
            f"'{taken[0]}' already exists and is not recmill's, so it was left alone. "
            "Choose another `name` or `output_schema`."
        )


class Schema:
    def __init__(self, database: Database, name: str, schema: str | None) -> None:
        self.database, self.name, self.schema = database, name, schema
        self.state = self._table(
            "state",
            recmill_version=sa.Integer, live_generation=sa.Integer, live_run=sa.Integer, pinned=sa.Boolean,
            user_type=sa.Text, item_type=sa.Text, salt=sa.String(32),
        )  # fmt: skip
        self.runs = self._table(
            "runs",
            sa.Column("run_id", sa.Integer, primary_key=True),
            kind=sa.String(16), as_of=Instant, status=sa.String(16), model=sa.Text,
            started_at=Instant, finished_at=Instant, error=sa.Text, trained_as_of=Instant,
            events=sa.BigInteger, users=sa.BigInteger, items=sa.BigInteger, recommendations=sa.BigInteger,
            rows_written=sa.BigInteger, dropped=sa.JSON, stage_seconds=sa.JSON, settings=sa.JSON, details=sa.JSON,
            generation=sa.Integer, storage=sa.String(8), model_key=sa.String(32), config_key=sa.String(32),
        )  # fmt: skip
        self.metrics = self._table(
            "metrics",
            run_id=sa.Integer, model=sa.Text, protocol=sa.String(16), cohort=sa.String(16), metric=sa.String(40),
            k=sa.Integer, value=sa.Double, ci_low=sa.Double, ci_high=sa.Double,
        )  # fmt: skip
        self.forgotten = self._table("forgotten", digest=sa.String(64))
        self.pieces = self._table("pieces", sa.Column("piece", sa.String(64), primary_key=True))  # of the last write
        self._records = (self.state, self.runs, self.metrics, self.forgotten, self.pieces)

    def _table(self, suffix: str, *first: sa.Column[Any], **columns: Any) -> sa.Table:
        rest = (sa.Column(name, kind) for name, kind in columns.items())
        return sa.Table(
            f"{self.name}__{suffix}", sa.MetaData(), *first, *rest, schema=self.schema, mysql_charset="utf8mb4"
        )

    def list_table(self, name: str, id_types: Mapping[str, str] | None = None) -> sa.Table:
        others = {"position": sa.Integer, "score": sa.REAL, "source": sa.String(16)}
        columns = {
            column: Declared(id_types[side] if id_types else "") if side else others[column]
            for column, side in LISTS[name].items()
        }
        table = self._table(name, generation=sa.Integer, valid_from=sa.Integer, valid_until=sa.Integer, **columns)
        sa.Index(f"{table.name}_key", table.c.generation, table.c[next(iter(LISTS[name]))])
        return table

    def existing(self) -> set[str]:
        return {name.lower() for name in self.database.table_names(self.schema)}

    def stored_version(self) -> int | None:
        """None before our first use; 0 if that was cut short."""
        # Ours come into being after the state table, so look for that last: another process may be making them now.
        before = self.existing()
        if self.state.name not in self.existing():
            others = [*(table.name for table in self._records), *self._run_views(), *self._list_names()]
            _require_free(before, others)
            return None
        columns = sa.inspect(self.database.engine).get_columns(self.state.name, self.schema)
        if not any(column["name"] == "recmill_version" for column in columns):
            _require_free({self.state.name}, [self.state.name])
        with self.database.engine.connect() as connection:
            version = connection.scalar(sa.select(self.state.c.recmill_version)) or 0
        if version > current_version():
            raise InputError(
                f"The '{self.name}' tables are from a newer recmill (schema version {version}). Upgrade recmill."
            )
        return version

    def upgrade(self, salt: str) -> None:
        """Create or migrate our tables. Hold the publishing lock."""
        version = self.stored_version()
        if not version:
            existing = self.existing()
            with self.database.writing() as connection:
                for table in self._records:
                    table.create(connection, checkfirst=True)
                self._create_views(connection, self._run_views(), existing)
                connection.execute(
                    self.state.insert().values(recmill_version=current_version(), pinned=False, salt=salt)
                )
        for reached, migrate in enumerate(MIGRATIONS[version - 1 :] if version else (), (version or 0) + 1):
            with self.database.writing() as connection:
                migrate(connection, self)
                connection.execute(self.state.update().values(recmill_version=reached))

    def require_id_types(self, stored: Any, id_types: Mapping[str, str]) -> None:
        for side, wanted in id_types.items():
            if (held := stored and getattr(stored, f"{side}_type")) and held.lower() != wanted.lower():
                raise InputError(
                    f"The {side} ids are now {wanted}, but the '{self.name}' views publish them as {held}. Cast them "
                    "back in a query, or publish under a new `name` and move your application to its views."
                )

    def create_lists(self, stored: Any, id_types: Mapping[str, str]) -> None:
        """These wait for the first publication, when the ids' types are known. Hold the publishing lock."""
        self.require_id_types(stored, id_types)
        if not stored.user_type:
            _require_free(self.existing(), self._list_names())
        if (existing := self.existing()).issuperset(self._list_names()):
            return
        with self.database.writing() as connection:
            connection.execute(self.state.update().values(user_type=id_types["user"], item_type=id_types["item"]))
            for name in LISTS:
                self.list_table(name, id_types).create(connection, checkfirst=True)
            self._create_views(connection, self._list_views(), existing)

    def _list_names(self) -> list[str]:
        return [*self._list_views(), *(f"{self.name}__{name}" for name in LISTS)]

    def _run_views(self) -> dict[str, sa.Select[Any]]:
        public = [column for column in self.runs.c if column.name not in PRIVATE]
        is_live = (self.runs.c.run_id == sa.func.coalesce(self.state.c.live_run, 0)).label("is_live")
        runs = sa.select(*public[:4], is_live, *public[4:]).select_from(self.runs.join(self.state, sa.true()))
        return {f"{self.name}_runs": runs, f"{self.name}_metrics": sa.select(self.metrics)}

    def _list_views(self) -> dict[str, sa.Select[Any]]:
        views, live_run, runs = {}, self.state.c.live_run, self.runs.c
        # As a subquery the generation is a constant to the planner, which then always takes the index.
        live = sa.select(self.state.alias("pointer").c.live_generation).scalar_subquery()
        for name, columns in LISTS.items():
            table = self.list_table(name)
            shown = [table.c[column] for column in columns]
            views[f"{self.name}_{name}"] = sa.select(*shown, live_run.label("run_id")).where(
                table.c.generation == live, valid_at(table, live_run)
            )
            if name == "recommendations":
                kept = (table.c.generation == runs.generation, runs.storage == KEPT, valid_at(table, runs.run_id))
                views[f"{self.name}_recommendation_history"] = sa.select(*shown, runs.run_id, runs.as_of).where(*kept)
        return views

    def _create_views(self, connection: sa.Connection, views: Mapping[str, sa.Select[Any]], existing: set[str]) -> None:
        for name, select in views.items():
            if name not in existing:
                target = ".".join(self.database.quote(part) for part in (self.schema, name) if part)
                execute(
                    connection,
                    f"CREATE VIEW {target} AS {select.compile(connection, compile_kwargs={'literal_binds': True})}",
                )
