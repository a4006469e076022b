"""The tables of experiments. They are made when a config first has one."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from ..dialects.mysql import Mysql
from . import ddl
from .claim import Claim
from .records import PUBLISHED
from .schema import Declared, Schema, row_id

_NAME = sa.String(40)


def arms_table(schema: Schema, user_type: str = "") -> sa.Table:
    """A row counts once its run is published. `shares` are those that it was drawn by."""
    key = [row_id()] if user_type and schema.database.IS_SERVER else []
    columns = {
        "experiment": _NAME,
        "user_id": Declared(user_type),
        "arm": _NAME,
        "shares": sa.Text,
        "run_id": sa.Integer,
    }
    return schema.table(ddl.ARMS, *key, **columns)


def _results_table(schema: Schema) -> sa.Table:
    key = [sa.Column(name, _NAME, primary_key=True) for name in ("experiment", "arm", "metric")]
    figures = dict.fromkeys(("value", "difference", "ci_low", "ci_high"), sa.Double)
    return schema.table("experiments", *key, users=sa.BigInteger, **figures, run_id=sa.Integer)


def _published_arms(schema: Schema, arms: sa.Table, *columns: Any) -> Any:
    return sa.select(*columns).where(arms.c.run_id == schema.runs.c.run_id, schema.runs.c.status == PUBLISHED)


def _views(schema: Schema) -> dict[str, sa.Select[Any]]:
    arms = arms_table(schema)
    shown = arms.c.experiment, arms.c.user_id, arms.c.arm, schema.runs.c.as_of.label("since")
    return {
        f"{schema.name}_arms": _published_arms(schema, arms, *shown),
        f"{schema.name}_experiments": sa.select(_results_table(schema)),
    }


def exist(schema: Schema) -> bool:
    return arms_table(schema).name in ddl.existing_names(schema)


def require_possible(schema: Schema) -> None:
    if not exist(schema):
        ddl.require_free(ddl.existing_names(schema), _views(schema))


def create(schema: Schema, user_type: str) -> None:
    require_possible(schema)
    existing = ddl.existing_names(schema)
    arms = arms_table(schema, user_type)
    schema.index(arms, ["user_id"], user_type)
    sa.Index(f"{arms.name}_run", arms.c.run_id)
    if not existing.issuperset(_views(schema)):
        with schema.database.writing() as connection:
            for table in (_results_table(schema), arms):
                table.create(connection, checkfirst=True)
            for index in arms.indexes:
                index.create(connection, checkfirst=True)
            ddl.create_views(schema, connection, _views(schema), existing)
    if isinstance(schema.database, Mysql):
        ddl.take_over_views(schema, _views(schema))


def assigned(schema: Schema, experiment: str) -> sa.Select[Any]:
    arms = arms_table(schema)
    columns = (arms.c[name] for name in ("user_id", "arm", "shares", "run_id"))
    return _published_arms(schema, arms, *columns).where(arms.c.experiment == experiment)


def remove_unpublished(schema: Schema, claim: Claim) -> None:
    """The rows of runs that died, were held or lost their place."""
    arms = arms_table(schema)
    unpublished = sa.select(schema.runs.c.run_id).where(schema.runs.c.status != PUBLISHED)
    claim.delete_in_batches(arms, arms.c.run_id.in_(unpublished))


def record_results(schema: Schema, experiment: str, run_id: int, results: Iterable[Mapping[str, Any]]) -> None:
    """They replace the experiment's earlier ones, unless a later run has already done so."""
    table = _results_table(schema)
    with schema.database.writing() as connection:
        latest = connection.scalar(sa.select(sa.func.max(table.c.run_id)).filter_by(experiment=experiment))
        if (latest or 0) <= run_id:
            connection.execute(table.delete().filter_by(experiment=experiment))
            connection.execute(table.insert(), [{**row, "experiment": experiment, "run_id": run_id} for row in results])


def results(schema: Schema) -> list[dict[str, Any]]:
    """Of every experiment, the latest first."""
    if not exist(schema):
        return []
    table = _results_table(schema)
    with schema.database.engine.connect() as connection:
        rows = connection.execute(sa.select(table).order_by(table.c.run_id.desc(), table.c.metric, table.c.arm))
        return [row._asdict() for row in rows]
