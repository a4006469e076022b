"""Writing, reading back and removing list rows. Whoever changes them holds the publishing lock, or a ticket from
the holder.

New rows carry a run that the pointer has not reached, so they stay unseen, over any number of transactions, until
`Ledger.finish` switches to it.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import exc

from ..core.errors import RecmillError
from .ledger import PUBLISHED, Ledger, Run
from .schema import KEPT, LISTS, PARTIAL, valid_at

if TYPE_CHECKING:
    import pyarrow as pa

    from ..core.workers import Workers
    from .id_types import IdType

_KEYS_AT_ONCE, _WRITERS = 5000, 2


@dataclass(frozen=True)
class Shards:
    """Writes pieces of one run's lists, from any process, without the publishing lock."""

    ledger: Ledger
    run_id: int
    generation: int
    ticket: str  # what the run's `storage` says for as long as this writer may write
    id_types: Mapping[str, "IdType"]

    def write(self, name: str, number: int, rows: "pa.Table") -> int:
        """Safe to repeat, even while an earlier try is still going."""
        import pyarrow as pa

        ledger, database, schema = self.ledger, self.ledger.database, self.ledger.schema
        table, runs, pieces = schema.list_table(name), schema.runs, schema.pieces
        columns = {
            column: self.id_types[side].convert(rows[column]) if side else rows[column]
            for column, side in LISTS[name].items()
        }
        stamps = {"generation": self.generation, "valid_from": self.run_id}
        rows = pa.table(
            columns | {column: pa.repeat(pa.scalar(value, pa.int32()), len(rows)) for column, value in stamps.items()}
        )
        # The row stays locked until the commit, so neither the switch nor a clean-up can pass a write under way.
        allowed = sa.select(runs.c.run_id).filter_by(run_id=self.run_id, storage=self.ticket).with_for_update(read=True)
        for start in range(0, len(rows), database.WRITE_ROWS):
            # The primary key lets only one try at a piece commit.
            with ledger.guarded(), suppress(exc.IntegrityError), database.writing() as connection:
                if not connection.scalar(allowed):
                    raise RecmillError("Another recmill process has taken over the output tables. Run again.")
                connection.execute(pieces.insert().values(piece=f"{self.ticket} {name} {number} {start}"))
                database.insert(connection, table, rows.slice(start, database.WRITE_ROWS))
        return len(rows)


class ListWriter:
    def __init__(self, ledger: Ledger, run_id: int, generation: int, id_types: Mapping[str, "IdType"]) -> None:
        self._ledger, self._run_id, self._generation, self._id_types = ledger, run_id, generation, id_types
        # The copy has connections of its own.
        self._shards, self.rows = Shards(deepcopy(ledger), run_id, generation, secrets.token_hex(4), id_types), 0
        ledger.schema.create_lists(ledger.state(), {side: found.sql for side, found in id_types.items()})
        clear_debris(ledger)
        ledger.update(run_id, generation=generation, storage=self._shards.ticket)

    def add(self, name: str, shards: Sequence[Callable[[], "pa.Table"]], workers: "Workers") -> None:
        """A server takes several at once, from the workers or from threads here."""
        from ..core.workers import HERE

        def write(number: int) -> int:
            return self._shards.write(name, number, shards[number]())

        if workers is HERE or not self._ledger.database.IS_SERVER:
            with ThreadPoolExecutor(_WRITERS if self._ledger.database.IS_SERVER else 1) as writers:
                counts = list(writers.map(write, range(len(shards))))
        else:
            counts = workers.results(
                workers.run(self._shards.write, name, slot, workers.place(shard, slot), slot=slot)
                for slot, shard in enumerate(shards)
            )
        self.rows += sum(counts)

    def retire(self, name: str, owners: Any) -> None:
        """End the lists of these users or items with this run."""
        table, (key, side) = self._ledger.schema.list_table(name), next(iter(LISTS[name].items()))
        ending = table.update().where(table.c.generation == self._generation, table.c.valid_until.is_(None))
        ending = ending.values(valid_until=self._run_id)
        statements = (
            [ending.where(found) for found in _among(table.c[key], self._id_types[side].convert(owners).to_pylist())]
            if side
            else [ending]
        )
        for statement in statements if len(owners) else ():
            with self._ledger.database.writing() as connection:
                connection.execute(statement)

    def loaded(self) -> None:
        for name in LISTS:
            self._ledger.database.after_load(self._ledger.schema.list_table(name))


def _among(column: sa.Column[Any], ids: Sequence[Any]) -> Iterator[sa.ColumnElement[bool]]:
    return (column.in_(ids[start : start + _KEYS_AT_ONCE]) for start in range(0, len(ids), _KEYS_AT_ONCE))


def clear_debris(ledger: Ledger) -> None:
    """Undo what killed or failed runs half wrote, and finish what was half removed."""
    runs = ledger.schema.runs
    for run in ledger.read(sa.select(runs.c.run_id, runs.c.generation).where(runs.c.storage != KEPT)):
        ledger.update(run.run_id, storage=PARTIAL)  # which voids its ticket
        for table in map(ledger.schema.list_table, LISTS):
            ours = table.c.generation == run.generation
            ledger.database.delete(
                table, ours if run.run_id == run.generation else ours & (table.c.valid_from == run.run_id)
            )
            if run.run_id != run.generation:
                with ledger.database.writing() as connection:
                    connection.execute(
                        table.update().where(ours, table.c.valid_until == run.run_id).values(valid_until=None)
                    )
        ledger.update(run.run_id, storage=None)
    ledger.database.delete(ledger.schema.pieces, sa.true())


def remove(ledger: Ledger, generations: Sequence[int]) -> None:
    runs = ledger.schema.runs
    for generation in generations:
        with ledger.database.writing() as connection:
            connection.execute(runs.update().filter_by(generation=generation).values(storage=None))
            connection.execute(runs.update().filter_by(run_id=generation).values(storage=PARTIAL))
    clear_debris(ledger)


def expire(ledger: Ledger, keep: int) -> None:
    """Keep the live training, the last `keep` published ones, and the last held back by a pin. Backfills stay."""
    trainings, live = ledger.runs(kind="run", storage=KEPT), ledger.state().live_generation
    wanted = {
        live,
        *[run.run_id for run in trainings if run.status == PUBLISHED][:keep],
        *(run.run_id for run in trainings[:1]),
    }
    remove(ledger, [run.run_id for run in trainings if run.run_id not in wanted])


def lists_of(ledger: Ledger, run: Run, users: Sequence[Any]) -> list[Any]:
    """The rows that `run` published for these users."""
    table = ledger.schema.list_table("recommendations")
    return [
        row for found in _among(table.c.user_id, users) for row in ledger.read(_published_by(table, run).where(found))
    ]


def popular_of(ledger: Ledger, run: Run) -> list[Any]:
    table = ledger.schema.list_table("popular")
    return ledger.read(_published_by(table, run))


def _published_by(table: sa.Table, run: Run) -> sa.Select[Any]:
    return (
        sa.select(table)
        .where(table.c.generation == run.generation, valid_at(table, run.run_id))
        .order_by(table.c.position)
    )


def erase_user(ledger: Ledger, user: Any) -> int:
    """From every stored list and audience, closing the gaps in positions. Returns the number of rows."""
    recommendations, audiences = ledger.schema.list_table("recommendations"), ledger.schema.list_table("audiences")
    clear_debris(ledger)
    generations = {run.generation for run in ledger.kept()}
    with ledger.database.writing() as connection:
        theirs = recommendations.delete().where(
            recommendations.c.generation.in_(generations), recommendations.c.user_id == user
        )
        places = connection.execute(sa.select(audiences).where(audiences.c.user_id == user)).all()
        connection.execute(audiences.delete().where(audiences.c.user_id == user))
        for place in places:
            same_list = audiences.update().filter_by(
                generation=place.generation, item_id=place.item_id, valid_from=place.valid_from
            )
            connection.execute(
                same_list.where(audiences.c.position > place.position).values(position=audiences.c.position - 1)
            )
        return connection.execute(theirs).rowcount + len(places)
