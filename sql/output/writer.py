"""Writing a run's lists, and switching the views to them.

New rows carry a run that the pointer has not reached, so they stay unseen, over any number of transactions, until
the switch.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy import exc

from ...core.data.parsing.columns import Column
from ...core.distributed.executor import LOCAL, Executor
from ...core.recommend.list_kinds import LIST_NAME, TABLES, Layout
from ..dialects.id_types import IdType
from . import ddl, experiments, offers, pointer
from .claim import Claim
from .lists import among
from .records import PUBLISHED, Status
from .retention import remove_partial_writes
from .runs import RunStore
from .schema import KEPT

WRITER_THREADS = 2


@dataclass(frozen=True)
class Shards:
    """Writes pieces of one run's lists, from any process."""

    store: RunStore
    token: str
    run_id: int
    generation: int
    id_types: Mapping[str, IdType]

    def write(self, kind: Layout, number: int, rows: pa.Table) -> int:
        """Safe to repeat, even while an earlier try is still going."""
        database, schema = self.store.database, self.store.schema
        claim = Claim(schema, self.token)
        table = schema.list_table(kind)
        rows = self._as_stored(kind, rows)
        for start in range(0, len(rows), database.WRITE_ROWS):
            # The primary key of `pieces` lets only one try at a piece commit.
            piece = schema.pieces.insert().values(piece=f"{self.token} {kind.name} {number} {start}")
            with self.store.translate_errors(), suppress(exc.IntegrityError), claim.writing() as connection:
                connection.execute(piece)
                database.insert(connection, table, rows.slice(start, database.WRITE_ROWS))
        return len(rows)

    def _as_stored(self, kind: Layout, rows: pa.Table) -> pa.Table:
        columns = {name: rows[name] for name in kind.columns}
        for column in kind.id_columns:
            columns[column.name] = self.id_types[column.role].convert(rows[column.name])
        for name, run_id in (("generation", self.generation), ("valid_from", self.run_id)):
            columns[name] = pa.repeat(pa.scalar(run_id, pa.int32()), len(rows))
        return pa.table(columns)


class ListWriter:
    def __init__(
        self, store: RunStore, claim: Claim, run_id: int, generation: int, model_key: str, id_types: Mapping[str, str]
    ) -> None:
        """`id_types` are the SQL types of "user" and "item"."""
        schema = store.schema
        self._store = store
        self._claim = claim
        self._run_id = run_id
        self._generation = generation
        self._this_run = schema.runs.update().filter_by(run_id=run_id)
        spellings = ddl.with_segment_type(schema, id_types)
        self._id_types = {role: IdType.stored(sql, store.database) for role, sql in spellings.items()}
        self._shards = Shards(store, claim.token, run_id, generation, self._id_types)
        self.rows = 0
        self._shard_count = 0  # lists that share a table must not share the numbers of their shards

        state = store.state()
        self._replaced_run = state.live_run
        ddl.create_lists(schema, state, id_types)
        # Rows that a dead run left in this generation would come into view with ours.
        remove_partial_writes(store, claim)
        claim.write(self._this_run.values(generation=generation, model_key=model_key, storage=claim.token))

    def add(self, kind: Layout, shards: Sequence[Callable[[], pa.Table]], executor: Executor = LOCAL) -> None:
        """A server takes several at once, from the workers or from threads here."""
        is_server = self._store.database.IS_SERVER

        first = self._shard_count
        self._shard_count += len(shards)

        def write(number: int) -> int:
            return self._shards.write(kind, first + number, shards[number]())

        if executor is LOCAL or not is_server:
            with ThreadPoolExecutor(WRITER_THREADS if is_server else 1) as threads:
                counts = list(threads.map(write, range(len(shards))))
        else:
            counts = executor.results(
                executor.run(self._shards.write, kind, first + slot, executor.place(shard, slot), slot=slot)
                for slot, shard in enumerate(shards)
            )
        self.rows += sum(counts)

    def retire(self, kind: Layout, owners: Column | None, name: str | None = None) -> None:
        """End these owners' lists with this run; with None, everyone's. In a shared table, only those of `name`."""
        if owners is not None and not len(owners):
            return
        schema = self._store.schema
        table = schema.list_table(kind)
        current = (table.c.generation == self._generation) & table.c.valid_until.is_(None)
        if kind.is_shared and name:
            current &= table.c[LIST_NAME] == name
        ending = {"valid_until": self._run_id}
        if owners is None or kind.owner is None:
            self._claim.update_in_batches(table, current, ending)
            return
        ids = self._id_types[kind.owner.role].convert(owners).sort().to_pylist()  # in the order of the index

        def end_lists(theirs: sa.ColumnElement[bool]) -> None:
            with self._claim.writing() as connection:
                schema.database.prefer_index(connection)
                connection.execute(table.update().where(current, theirs).values(ending))

        with ThreadPoolExecutor(schema.database.UPDATE_THREADS) as threads:
            list(threads.map(end_lists, among(schema, table.c[kind.owner.name], ids)))

    def assign(self, experiment: str, shares: str, rows: pa.Table, user_type: str) -> None:
        """These rows of user_id and arm count from the switch on."""
        schema = self._store.schema
        experiments.create(schema, user_type)
        experiments.remove_unpublished(schema, self._claim)
        columns = {"user_id": self._id_types["user"].convert(rows["user_id"]), "arm": rows["arm"]}
        same = {"experiment": experiment, "shares": shares, "run_id": pa.scalar(self._run_id, pa.int32())}
        rows = pa.table(columns | {name: pa.repeat(value, len(rows)) for name, value in same.items()})
        for start in range(0, len(rows), schema.database.WRITE_ROWS):
            with self._claim.writing() as connection:
                piece = rows.slice(start, schema.database.WRITE_ROWS)
                schema.database.insert(connection, experiments.arms_table(schema), piece)

    def loaded(self) -> None:
        """After many rows."""
        for kind in TABLES.values():
            self._store.database.after_load(self._store.schema.list_table(kind))

    def finish(self, status: Status, offer: offers.PackedOffer | None, pin: bool = False, **record: Any) -> None:
        """One transaction records the run as whole and, if it is published, switches every view to it."""
        schema = self._store.schema
        ended = {"status": status, "error": None, "finished_at": datetime.now(UTC)}
        with self._claim.writing() as connection:
            connection.execute(self._this_run.values(storage=KEPT, rows_written=self.rows, **ended, **record))
            if offer:
                offers.store(schema, connection, offer)
            if status == PUBLISHED:
                pointer.switch(schema, connection, self._replaced_run, self._run_id, self._generation, pin)
