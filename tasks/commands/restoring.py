"""An earlier run's lists, less all that has been withdrawn since, as a new run in its generation."""

from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from ...core.data.parsing.columns import as_text, positions
from ...core.data.parsing.ids import clean_ids
from ...core.errors import RefusedError
from ...core.publishing.offer import Offer
from ...core.recommend.list_kinds import POPULAR, RECOMMENDATIONS, TABLES
from ...core.settings import Clock
from ...sql.output import offers
from ...sql.output.claim import Claim
from ...sql.output.lists import published_by
from ...sql.output.records import PUBLISHED, Details, KeptRun
from ...sql.output.runs import RunStore
from ...sql.output.writer import ListWriter
from ...sql.source.reading import reading
from ...sql.source.settings import Source
from ..runtime.offers import packed, unpacked

_INHERITED = ("model", "model_key", "settings", "trained_as_of", "events", "items")


class Restoration:
    def __init__(self, store: RunStore, live: KeptRun, target: KeptRun) -> None:
        self._store = store
        self._target = target
        self.notes: list[str] = []
        self.inferred_offer: offers.PackedOffer | None = None

        stored = _stored_lists(store, target)
        if recorded := offers.load(store):
            offer = unpacked(recorded)
        else:
            offer = Offer.seen_in(_stored_lists(store, live), stored)
            self.inferred_offer = packed(offer)
            self.notes.append(
                f"Run {live.run_id} did not record its rules, so pairs that it excluded may show until a refresh."
            )
        self._lists = {name: offer.applied(kind, stored[name]) for name, kind in TABLES.items()}
        self.rows_left_out = sum(len(stored[name]) - len(rows) for name, (rows, _) in self._lists.items())
        self.changes_anything = any(len(owners) for _, owners in self._lists.values())
        for name in (RECOMMENDATIONS.name, POPULAR.name):
            if len(stored[name]) and not len(self._lists[name][0]):
                raise RefusedError(
                    f"All that run {target.run_id} has in its {name} view has been withdrawn since, so nothing was "
                    "changed. If the withdrawal was the mistake, pass --exact."
                )

    def publish(self, claim: Claim, run_id: int) -> None:
        store, target = self._store, self._target
        # The generation's open rows are those of its head. Only if that is the target can most of them stay.
        is_head = store.head(target.generation).run_id == target.run_id
        id_types = store.state().id_types
        writer = ListWriter(store, claim, run_id, target.generation, target.model_key, id_types)
        for name, (rows, changed_owners) in self._lists.items():
            kind = TABLES[name]
            if is_head and kind.owner and len(rows):
                writer.retire(kind, changed_owners)
                rows = rows.filter(positions(rows[kind.owner.name], changed_owners) >= 0)
            else:
                writer.retire(kind, None)
            writer.add(kind, [partial(pa.table, rows)])
        recommendations, _ = self._lists[RECOMMENDATIONS.name]
        notes = [f"Run {target.run_id}, less {self.rows_left_out:,} rows that were withdrawn since.", *self.notes]
        writer.finish(
            PUBLISHED,
            self.inferred_offer,
            pin=True,
            users=len(recommendations["user_id"].unique()),
            recommendations=len(recommendations),
            details=Details(notes=notes, facts=target.details.facts, meaning=target.details.meaning).stored(),
            **{column: getattr(target, column) for column in _INHERITED},
        )


def _stored_lists(store: RunStore, run: KeptRun) -> dict[str, pa.Table]:
    """Read as a source is, so that ids are spelled as ingest spells them."""
    tables = {}
    with reading(store.database, datetime.now(UTC), Clock()) as reader:
        for name, kind in TABLES.items():
            select = published_by(store.schema, kind, run)
            query = str(select.compile(store.database.engine, compile_kwargs={"literal_binds": True}))
            columns = dict(zip(kind.columns, reader.read(name, Source(query=query), kind.columns), strict=True))
            for column in kind.id_columns:
                read = columns[column.name]  # a group's name may be empty, where an id would then be missing
                columns[column.name] = (as_text if column.role == "group" else clean_ids)(read, column.name)
            tables[name] = pa.table(columns)
    return tables
