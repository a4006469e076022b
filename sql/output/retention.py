"""Removing list rows: those of expired runs, of runs that died, and of forgotten users."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ...core.recommend.list_kinds import LIST_NAME, TABLES, USER, Layout
from .claim import Claim
from .lists import among
from .records import PUBLISHED
from .runs import RunStore
from .schema import KEPT, PARTIAL, Schema


def remove_partial_writes(store: RunStore, claim: Claim) -> None:
    """Undo what killed or failed runs half wrote, and finish what was half removed."""
    schema = store.schema
    for run in store.stored():
        if run.storage == KEPT:
            continue
        for table in map(schema.list_table, TABLES.values()):
            in_generation = table.c.generation == run.generation
            if run.run_id == run.generation:
                claim.delete_in_batches(table, in_generation)
            else:
                claim.delete_in_batches(table, in_generation & (table.c.valid_from == run.run_id))
                claim.update_in_batches(
                    table, in_generation & (table.c.valid_until == run.run_id), {"valid_until": None}
                )
        claim.write(schema.runs.update().filter_by(run_id=run.run_id).values(storage=None))
    claim.write(schema.pieces.delete())


def remove(store: RunStore, claim: Claim, generations: Sequence[int]) -> None:
    runs = store.schema.runs
    for generation in generations:
        claim.write(
            runs.update().filter_by(generation=generation).values(storage=None),
            runs.update().filter_by(run_id=generation).values(storage=PARTIAL),
        )
    remove_partial_writes(store, claim)


def expire(store: RunStore, claim: Claim, keep: int) -> None:
    """Keep the live training, the last `keep` published ones, and the last held back by a pin. Backfills stay."""
    trainings = store.kept(kind="run")
    published = [run.run_id for run in trainings if run.status == PUBLISHED]
    newest = [run.run_id for run in trainings[:1]]
    wanted = {store.state().live_generation, *published[:keep], *newest}
    remove(store, claim, [run.run_id for run in trainings if run.run_id not in wanted])


def erase_user(schema: Schema, connection: sa.Connection, user: Any) -> int:
    """From every stored list. Returns the number of rows."""
    generations = list(connection.scalars(sa.select(schema.runs.c.generation).filter_by(storage=KEPT).distinct()))
    removed = 0
    for kind in TABLES.values():
        if USER not in kind.id_columns:
            continue
        table = schema.list_table(kind)
        theirs = table.c.generation.in_(generations) & next(among(schema, table.c.user_id, [user]))
        entries = connection.execute(sa.select(table).where(theirs)).all()
        connection.execute(table.delete().where(theirs))
        removed += len(entries)
        if kind.member == USER:
            for entry in entries:
                _close_gap(schema, connection, kind, entry)
    return removed


def _close_gap(schema: Schema, connection: sa.Connection, kind: Layout, gone: Any) -> None:
    assert kind.owner is not None
    table = schema.list_table(kind)
    same_owner = next(among(schema, table.c[kind.owner.name], [getattr(gone, kind.owner.name)]))
    same_list = table.update().filter_by(generation=gone.generation, valid_from=gone.valid_from).where(same_owner)
    if kind.is_shared:
        same_list = same_list.where(table.c[LIST_NAME] == gone.list_name)
    position = table.c.position
    # By way of negative positions, since a primary key is checked row by row.
    connection.execute(same_list.where(position > gone.position).values(position=1 - position))
    connection.execute(same_list.where(position < 0).values(position=-position))
