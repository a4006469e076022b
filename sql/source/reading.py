"""Reading every source in one snapshot."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from ...core.data.assemble import EventStore, assemble, validate
from ...core.data.catalogue import Catalogue, LinkTable, TagTable
from ...core.data.dataset import Dataset
from ...core.data.event_log import Horizon, read_events
from ...core.data.parsing.columns import Column, concatenated
from ...core.data.parsing.ids import clean_ids
from ...core.data.parsing.times import microseconds, moment
from ...core.data.side import Side
from ...core.errors import InputError, suggestion
from ...core.recommend.rule_tables import ListTables, build_rules
from ...core.recommend.rules import Rules
from ...core.settings import Clock, Feature
from ..dialects.connect import translating
from ..dialects.database import QUOTED_OR_COMMENT, Database, Relation
from ..dialects.id_types import IdType
from ..dialects.interrupts import cancelled_by_signals
from .settings import Described, Interactions, Source, Sources, UserRule

_AS_OF = re.compile(rf"{QUOTED_OR_COMMENT}|(?<![:\w])(:as_of)\b", re.DOTALL)
EVENTS = "[interactions]"  # in errors, and among the counts of rows
_REMEDY = "Correct the table's name or the query."


class SourceColumn(NamedTuple):
    name: str  # as the database spells it
    declared_type: str | None


class Reader:
    """Its methods take `where`, the source's name in the config, for their errors."""

    def __init__(self, database: Database, snapshot: Any, local_as_of: datetime) -> None:
        self.database = database
        self._snapshot = snapshot
        self._as_of = local_as_of
        self.rows: Counter[str] = Counter()  # read so far, by `where`

    def relation(self, source: Source) -> Relation:
        if source.table:
            return self.database.relation(source.table)

        def with_time(match: re.Match[str]) -> str:
            return self.database.time_literal(self._as_of) if match[1] else match[0]

        query = _AS_OF.sub(with_time, str(source.query))
        return Relation(f"(\n{query.strip().rstrip(';')}\n)")  # the line break ends a comment on the last line

    def describe(self, where: str, source: Source) -> dict[str, str | None]:
        try:
            with translating(self.database, f"read {where}", _REMEDY):
                return self.database.describe(self._snapshot, self.relation(source))
        except InputError:
            if source.table and "." not in source.table:
                self._require_table(where, source.table)
            raise

    def _require_table(self, where: str, table: str) -> None:
        known = self.database.table_names()
        if table not in known:
            raise InputError(f"{where}: there is no table '{table}'. {suggestion(table, known)}") from None

    def columns(self, where: str, source: Source, wanted: Sequence[str]) -> list[SourceColumn]:
        """Case and outer spaces in a name matter only where they tell two columns apart."""
        described = self.describe(where, source)
        columns = []
        problems = []
        for name in wanted:
            # The described name is the one to keep: SQLAlchemy's may carry how it is to be quoted.
            exact = [real for real in described if real == name]
            matches = exact or [real for real in described if str(real).strip().lower() == name.strip().lower()]
            if len(matches) == 1:
                columns.append(SourceColumn(matches[0], described[matches[0]]))
            else:
                problems.append(f"{where}: there is no column '{name}'. {suggestion(name, described)}")
        if problems:
            with translating(self.database, f"read {where}", _REMEDY):
                if self.database.withholds_columns(self._snapshot, self.relation(source)):
                    problems.append(f"{where}: the user may read only some columns. Grant SELECT on those it needs.")
            raise InputError("\n".join(problems))
        return columns

    def batches(
        self, where: str, source: Source, wanted: Sequence[str], limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        real_names = [column.name for column in self.columns(where, source, wanted)]
        self.rows[where] += 0  # an empty source is counted too
        with translating(self.database, f"read {where}", "Correct the query or the rows.", reads_rows=True):
            for batch in self.database.batches(self._snapshot, self.relation(source), real_names, limit):
                self.rows[where] += len(batch)
                yield batch.rename_columns(list(wanted))

    def read(self, where: str, source: Source, wanted: Sequence[str], limit: int | None = None) -> list[Column]:
        batches = list(self.batches(where, source, wanted, limit))
        return [concatenated([batch[index] for batch in batches]) for index in range(len(wanted))]


def uses_as_of(source: Source) -> bool:
    return any(match[1] for match in _AS_OF.finditer(source.query or ""))


@contextmanager
def reading(database: Database, as_of: datetime, clock: Clock) -> Iterator[Reader]:
    zone = clock.time_zone or "UTC"
    local_as_of = as_of.astimezone(ZoneInfo(zone))
    # Closed, so that a process that runs many flows leaves no idle connections behind.
    with translating(database, "open the source database"), closing(database), database.snapshot(zone) as snapshot:
        database.align_clock(snapshot, local_as_of)
        with cancelled_by_signals(lambda: database.cancel(snapshot)):
            yield Reader(database, snapshot, local_as_of)


def missing_columns(database: Database, sources: Sources, as_of: datetime) -> list[str]:
    """Every table, query or column that cannot be read."""
    problems = []
    with reading(database, as_of, sources.event_clock) as reader:
        for where, source, columns in sources.wanted():
            try:
                reader.columns(where, source, columns)
            except InputError as error:
                problems.append(str(error))
    return problems


def unreadable_values(database: Database, sources: Sources, as_of: datetime) -> list[str]:
    """Tries each column by itself, so that one fault does not hide the next."""
    horizon = Horizon(microseconds(as_of))
    clock = sources.event_clock
    problems = []
    without_values = sources.interactions.but(value=None, feedback="implicit")
    without_times = sources.interactions.but(time=None, order=None)
    # Each try has a snapshot of its own, since a database's error may end the transaction.
    for events in (without_values, without_times):
        try:
            with reading(database, as_of, clock) as reader:
                batches = reader.batches(EVENTS, events, events.columns())
                log = read_events(batches, events, clock, horizon, lambda _: None)
                log.require_events()
                log.rating_scale(events)
        except InputError as error:
            problems.append(str(error))
    for role, side in (("user", sources.users), ("item", sources.items)):
        for narrowed in _one_column_at_a_time(side):
            try:
                with reading(database, as_of, clock) as reader:
                    validate(role, _catalogue(reader, f"{role}s", narrowed), sources.clock, horizon)
            except InputError as error:
                problems.append(str(error))
    return problems


def _one_column_at_a_time(side: Described) -> Iterator[Described]:
    """The catalogue with its ids and one other column, for each column whose values may be refused."""
    if not side.is_given:
        return
    only_ids = side.but(
        available=None, created=None, label=None, variant_of=None, features={}, tag_tables=(), similarity=None
    )
    yield only_ids.but(available=side.available)
    yield only_ids.but(created=side.created)
    for name, feature in side.features.items():
        yield only_ids.but(features={name: feature})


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
    event_batches: Callable[[Reader], Iterable[pa.RecordBatch]] | None = None,
) -> Ingested:
    """Reads every source. With `like`, the data is laid out as that one is, with new ids appended.

    `event_batches` stands in for reading all of the events' rows.
    """
    events = sources.interactions
    with reading(database, moment(horizon.as_of), sources.event_clock) as reader:
        users = replace(_catalogue(reader, "users", sources.users), are_items=sources.users_are_items)
        items = _catalogue(reader, "items", sources.items)
        rule_rows = {
            name: _rule(reader, f"rules.{name}", source, columns, horizon)
            for name, (source, columns) in sources.rules.given().items()
        }
        lists = {name: _list_tables(reader, name, sources, horizon) for name in sources.lists}
        declared_user = _declared_id_type(reader, "[users]", sources.users, events, events.user)
        declared_item = _declared_id_type(reader, "[items]", sources.items, events, events.item)
        batches = event_batches(reader) if event_batches else reader.batches(EVENTS, events, events.columns())
        data = assemble(batches, events, users, items, sources.clock, horizon, like, store)
    with translating(output, "open the output database"):
        id_types = {
            "user": IdType.of(declared_user, data.users.ids.filter(~data.users.guests), database, output),
            "item": IdType.of(declared_item, data.items.ids, database, output),
        }
    data = _publishable(data, id_types)
    variety_cap = sources.rules.variety.at_most if sources.rules.variety else 0
    return Ingested(data, build_rules(data, rule_rows, variety_cap, lists), id_types, dict(reader.rows))


def _declared_id_type(reader: Reader, where: str, side: Described, events: Interactions, column: str) -> str | None:
    """The catalogue's if there is one, else that of the events' `column`."""
    if side.is_given:
        return reader.columns(where, side, [str(side.id)])[0].declared_type
    return reader.columns(EVENTS, events, [column])[0].declared_type


def _list_tables(reader: Reader, name: str, sources: Sources, horizon: Horizon) -> ListTables:
    section = sources.lists[name]
    given = section.given(sources.users, sources.items)
    tables = {key: _rule(reader, f"lists.{name}.{key}", *source, horizon) for key, source in given.items()}
    turned_off = tuple(key for key in ("boosts", "variety") if getattr(section, key) is False)
    return ListTables(section.settings, tables, section.variety.at_most if section.variety else 0, turned_off)


def _rule(reader: Reader, where: str, source: Source, wanted: list[str], horizon: Horizon) -> list[Column]:
    """Without the rows of forgotten users, whose ids would look like a mistake in the table."""
    columns = reader.read(where, source, wanted)
    if not isinstance(source, UserRule):
        return columns
    users = clean_ids(columns[wanted.index(source.user)], where)
    kept = horizon.is_remembered(users)
    return [column.filter(kept) for column in columns]


def _publishable(data: Dataset, id_types: dict[str, IdType]) -> Dataset:
    """An id that the output's column cannot hold is learned from, but is in no list."""
    dropped = dict(data.dropped)

    def fitting(role: str, side: Side) -> Side:
        fits = id_types[role].fits(side.ids)
        if unfit := int((side.listed & ~fits).sum()):
            dropped[f"{role} whose id does not fit {id_types[role].sql} (not published)"] = unfit
        return replace(side, listed=side.listed & fits).with_available(side.available & fits)

    users = fitting("user", data.users)
    items = fitting("item", data.items)
    return data.with_sides(users, items, dropped)


def _catalogue(reader: Reader, section: str, side: Described) -> Catalogue:
    table = None
    if side.is_given:
        table = pa.table(reader.read(f"[{section}]", side, side.columns()), side.columns())
    tag_tables = []
    for name, tags in side.named_tags().items():
        feature = Feature(kind="tags", weight=tags.weight, components=tags.components)
        columns = reader.read(f"{section}.tag_tables.{name}", tags, tags.columns())
        tag_tables.append(TagTable(name, feature, *columns))
    links = None
    if side.similarity:
        columns = reader.read(f"{section}.similarity", side.similarity, side.similarity.columns())
        links = LinkTable(*columns, normalize=side.similarity.normalize)
    return Catalogue(side, table, tuple(tag_tables), links)
