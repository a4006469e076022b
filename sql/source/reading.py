"""Reading every source in one snapshot."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from ...core.data.assemble import Catalogue, EventStore, LinkTable, TagTable, assemble, validate
from ...core.data.dataset import Dataset, Side
from ...core.data.event_log import Horizon, read_events
from ...core.data.parsing.columns import Column, concatenated, distinct, positions
from ...core.data.parsing.ids import clean_ids
from ...core.data.parsing.times import microseconds, moment
from ...core.errors import InputError, suggestion
from ...core.recommend.rules import Rules, build_rules
from ...core.settings import Clock, Feature
from ..dialects.connect import translating
from ..dialects.database import Database, Relation
from ..dialects.id_types import IdType
from ..dialects.interrupts import cancelled_by_signals
from .settings import Described, Interactions, Source, Sources, UserRule

# Quoted text and comments are matched first, so that a :as_of inside them is left alone.
_AS_OF = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?<![:\w])(:as_of)\b""", re.DOTALL)
_REMEDY = "Correct the table's name or the query."


class Reader:
    def __init__(self, database: Database, snapshot: Any, local_as_of: datetime) -> None:
        self._database, self._snapshot, self._as_of = database, snapshot, local_as_of
        self.rows: Counter[str] = Counter()  # read so far, by the source's name in the config

    def relation(self, source: Source) -> Relation:
        if source.table:
            return self._database.relation(source.table)
        query = _AS_OF.sub(
            lambda found: self._database.time_literal(self._as_of) if found[1] else found[0], str(source.query)
        )
        return Relation(f"(\n{query.strip().rstrip(';')}\n)")

    def describe(self, where: str, source: Source) -> dict[str, str | None]:
        try:
            with translating(self._database, f"read {where}", _REMEDY):
                return self._database.describe(self._snapshot, self.relation(source))
        except InputError as error:
            if source.table and "." not in source.table and source.table not in (known := self._database.table_names()):
                raise InputError(
                    f"{where}: there is no table '{source.table}'. {suggestion(source.table, known)}"
                ) from None
            raise error from None

    def columns(self, where: str, source: Source, wanted: Sequence[str]) -> list[tuple[str, str | None]]:
        """The real name and the declared type of each. Case and outer spaces matter only where they tell two apart."""
        described, found, problems = self.describe(where, source), [], []
        for name in wanted:
            # The described name is the one to keep: SQLAlchemy's may carry how it is to be quoted.
            exact = [real for real in described if real == name]
            alike = exact or [real for real in described if str(real).strip().lower() == name.strip().lower()]
            if len(alike) == 1:
                found.append((alike[0], described[alike[0]]))
            else:
                problems.append(f"{where}: there is no column '{name}'. {suggestion(name, described)}")
        if problems:
            with translating(self._database, f"read {where}", _REMEDY):
                if self._database.withholds_columns(self._snapshot, self.relation(source)):
                    problems.append(f"{where}: the user may read only some columns. Grant SELECT on those it needs.")
            raise InputError("\n".join(problems))
        return found

    def batches(
        self, where: str, source: Source, wanted: Sequence[str], limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        real = [name for name, _ in self.columns(where, source, wanted)]
        self.rows[where] += 0  # an empty source is counted too
        with translating(self._database, f"read {where}", "Correct the query or the rows.", reads_rows=True):
            for batch in self._database.batches(self._snapshot, self.relation(source), real, limit):
                self.rows[where] += len(batch)
                yield batch.rename_columns(list(wanted))

    def read(self, where: str, source: Source, wanted: Sequence[str], limit: int | None = None) -> list[Column]:
        batches = list(self.batches(where, source, wanted, limit))
        return [concatenated([batch[at] for batch in batches]) for at in range(len(wanted))]


@contextmanager
def reading(database: Database, as_of: datetime, clock: Clock) -> Iterator[Reader]:
    zone = clock.time_zone or "UTC"
    local_as_of = as_of.astimezone(ZoneInfo(zone))
    with translating(database, "open the source database"), database.snapshot(zone) as snapshot:
        database.align_clock(snapshot, local_as_of)
        with cancelled_by_signals(lambda: database.cancel(snapshot)):
            yield Reader(database, snapshot, local_as_of)


def missing_columns(database: Database, sources: Sources, as_of: datetime) -> list[str]:
    """Every table, query or column that cannot be read."""
    problems = []
    with reading(database, as_of, sources.event_clock) as reader:
        for wanted in sources.wanted():
            try:
                reader.columns(*wanted)
            except InputError as error:
                problems.append(str(error))
    return problems


def unreadable_values(database: Database, sources: Sources, as_of: datetime) -> list[str]:
    """Tries each column by itself, so that one fault does not hide the next."""
    problems, events, horizon = [], sources.interactions, Horizon(microseconds(as_of))

    def attempt(work: Callable[..., object], *arguments: Any) -> None:
        try:
            with reading(database, as_of, sources.event_clock) as reader:
                work(reader, *arguments)
        except InputError as error:
            problems.append(str(error))

    def log(reader: Reader, names: Interactions) -> None:
        read_events(
            reader.batches("[interactions]", names, names.columns()),
            names,
            sources.event_clock,
            horizon,
            Counter(),
            lambda _: None,
        )

    def catalogue(reader: Reader, role: str, side: Described) -> None:
        validate(role, _catalogue(reader, f"{role}s", side), sources.clock, horizon)

    attempt(log, events.but(value=None, feedback="implicit"))
    attempt(log, events.but(time=None))
    for role, side in (("user", sources.users), ("item", sources.items)):
        if not side.is_given:
            continue
        bare = side.but(available=None, created=None, label=None, features={}, tag_tables=(), similarity=None)
        parts = [
            {"available": side.available},
            {"created": side.created},
            *({"features": {k: v}} for k, v in side.features.items()),
        ]
        for part in parts:
            attempt(catalogue, role, bare.but(**part))
    return problems


@dataclass(frozen=True)
class Ingested:
    data: Dataset
    rules: Rules
    id_types: dict[str, IdType]  # of "user" and "item"
    source_rows: dict[str, int]  # before any is dropped, by the source's name in the config


def ingest(
    database: Database,
    output: Database,
    sources: Sources,
    horizon: Horizon,
    like: Dataset | None = None,
    store: EventStore | None = None,
) -> Ingested:
    events = sources.interactions
    with reading(database, moment(horizon.as_of), sources.event_clock) as reader:
        users = _catalogue(reader, "users", sources.users)
        items = _catalogue(reader, "items", sources.items)
        rules = {name: _rule(reader, name, *rule, horizon) for name, rule in sources.rules.given().items()}
        declared = {
            role: reader.columns(f"[{role}s]", side, [str(side.id)])
            if side.is_given
            else reader.columns("[interactions]", events, [column])
            for role, side, column in (("user", sources.users, events.user), ("item", sources.items, events.item))
        }
        data = assemble(
            reader.batches("[interactions]", events, events.columns()),
            events,
            users,
            items,
            sources.clock,
            horizon,
            like,
            store,
        )
    types, sides = {}, []
    dropped = dict(data.dropped)
    for role, side in (("user", data.users), ("item", data.items)):
        with translating(output, "open the output database"):
            types[role] = IdType.of(declared[role][0][1], side.ids, database, output)
        sides.append(_publishable(side, types[role], role, dropped))
    data = data.with_sides(*sides)
    vars(data)["dropped"] = dropped
    cap = sources.rules.variety.at_most if sources.rules.variety else 0
    return Ingested(data, build_rules(data, rules, cap), types, dict(reader.rows))


def _rule(reader: Reader, name: str, source: Source, wanted: list[str], horizon: Horizon) -> list[Column]:
    """Without the rows of forgotten users, whose ids would look like a mistake in the table."""
    columns = reader.read(f"rules.{name}", source, wanted)
    if not isinstance(source, UserRule):
        return columns
    users = clean_ids(columns[wanted.index(source.user)], f"rules.{name}")
    known = distinct(users)
    forgotten = known.filter(horizon.is_forgotten(known))
    kept = positions(users, forgotten) < 0
    return [column.filter(kept) for column in columns]


def _publishable(side: Side, id_type: IdType, role: str, dropped: dict[str, int]) -> Side:
    fits = id_type.fits(side.ids)
    if unfit := int((side.listed & ~fits).sum()):
        dropped[f"{role} whose id does not fit {id_type.sql} (not published)"] = unfit
    return replace(side, listed=side.listed & fits, eligible=side.eligible & fits)


def _catalogue(reader: Reader, section: str, side: Described) -> Catalogue:
    table = pa.table(reader.read(f"[{section}]", side, side.columns()), side.columns()) if side.is_given else None
    tags, links = [], None
    for name, source in side.named_tags().items():
        feature = Feature(kind="tags", weight=source.weight, components=source.components)
        columns = reader.read(f"{section}.tag_tables.{name}", source, [source.id, source.tag])
        tags.append(TagTable(name, feature, *columns))
    if source := side.similarity:
        links = LinkTable(*reader.read(f"{section}.similarity", source, source.columns()), normalize=source.normalize)
    return Catalogue(side, table, tuple(tags), links)
