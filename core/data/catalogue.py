"""Building the users or the items of a dataset from the tables that describe them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..linalg.matrices import Array, Sparse
from ..settings import CatalogueColumns, Clock, Feature, fold
from .encoders import Cells, encode
from .event_log import EventIds, Horizon
from .parsing.columns import Column, as_text, distinct, flags, numbers, positions, present
from .parsing.ids import clean_ids, made_up_ids, overlap, require_overlap, same_type
from .parsing.times import NEVER, UNKNOWN, instants
from .placeholders import find_placeholders, placeholder_note
from .products import product_leads
from .side import Side, as_sparse, symmetric_links

# The keys of `dropped` that the gate reads.
FORGOTTEN = "forgotten user"
PLACEHOLDER = "placeholder user"


@dataclass(frozen=True)
class TagTable:
    """A row for each tag of each user or item."""

    name: str
    feature: Feature
    ids: Column
    tags: Column


@dataclass(frozen=True)
class LinkTable:
    """A supplied similarity: a row for each pair of ids."""

    left: Column
    right: Column
    weights: Column | None = None
    normalize: bool = True


@dataclass(frozen=True)
class Catalogue:
    """All that describes the users, or the items. Any part may be absent."""

    names: CatalogueColumns = field(default_factory=CatalogueColumns)
    table: pa.Table | None = None
    tags: tuple[TagTable, ...] = ()
    links: LinkTable | None = None
    are_items: bool = False  # of users: the items are the same table, by the same key


@dataclass(frozen=True)
class Reading:
    """One reading of a source: what it may see, and what it has to report."""

    clock: Clock
    horizon: Horizon
    drops_placeholders: bool = False
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by reason
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Rows:
    """Rows of a catalogue's table."""

    table: pa.Table
    ids: Column
    created: Array

    def filter(self, mask: Array) -> _Rows:
        return _Rows(self.table.filter(mask), self.ids.filter(mask), self.created[mask])


def build_side(
    role: str,
    catalogue: Catalogue,
    events: EventIds,
    reading: Reading,
    like: Side | None,
    guests: EventIds | None = None,
) -> tuple[Side, Array]:
    """The users or items, and the position among them of each of the events' ids, or -1 if its events must go.

    The positions of the guests follow, last first, so that their negative codes find them.
    """
    names = catalogue.names
    section = f"[{role}s]"
    table_ids = _table_ids(role, catalogue)
    forgotten = _forgotten(role, [events.known, table_ids], reading.horizon)
    rows = _existing_rows(role, catalogue, table_ids, events.known, forgotten, reading)

    listed = events.known[:0] if rows is None else rows.ids
    earlier = like.ids if like else listed[:0]
    earlier, listed, event_ids = same_type([earlier, listed, events.known], f"The {role} ids")
    is_remembered = ~_is_among(event_ids, forgotten, role)
    active = event_ids.filter(is_remembered)
    # The forgotten may be all that two tables share. They count towards a join, but no error names them.
    joins_with_forgotten = len(forgotten) > 0 and _overlap(role, event_ids, table_ids)
    if not joins_with_forgotten:
        require_overlap(active, listed, "the events", section, role)

    guest_ids = made_up_ids(guests.known.to_numpy(), like=earlier) if guests else earlier[:0]
    ids, (row_positions, active_positions) = _extended(earlier, [listed, active])
    ids, (guest_positions,) = _extended(ids, [guest_ids])
    event_positions = np.full(len(event_ids), -1, np.int32)
    event_positions[is_remembered] = active_positions
    reading.dropped[FORGOTTEN] += int(events.counts[~is_remembered].sum())
    is_placeholder = None
    if role == "user" and reading.drops_placeholders:
        is_placeholder = _placeholders(events, event_positions, len(ids), reading, like)
    if is_placeholder is not None:
        event_positions[is_placeholder[event_positions]] = -1

    exists = np.zeros(len(ids), bool)
    # An event is enough for a user. An item must also be in the catalogue, if there is one.
    exists[active_positions] = rows is None or role == "user"
    available = np.ones(len(ids), bool)
    since = np.full(len(ids), NEVER)
    labels = leads = None
    cells = []
    if rows is not None:
        exists[row_positions] = True
        since[row_positions] = rows.created
        if names.available:
            available[row_positions] = flags(rows.table[names.available], f"{section} '{names.available}'")
        is_unlisted = np.append(since == NEVER, False)  # the extra place answers for position -1
        unlisted_events = int(events.counts[is_unlisted[event_positions]].sum())
        outcome = "never recommended" if role == "item" else "kept"
        reading.dropped[f"{role} not in {section} ({outcome})"] += unlisted_events
        cells = [Cells(name, feature, rows.table[name], row_positions) for name, feature in names.features.items()]
        if names.variant_of:
            parents, what = rows.table[names.variant_of], f"{section} '{names.variant_of}'"
            leads = product_leads(listed, parents, row_positions, len(ids), like.leads if like else None, what)
            np.minimum.at(since, leads, since.copy())  # a product is as old as its oldest variant
        if names.label:
            row_of_id = positions(ids, listed)
            labels = as_text(rows.table[names.label], f"{section} label").take(pa.array(row_of_id, mask=row_of_id < 0))

    cells += [_tag_cells(tags, ids, forgotten, role, reading) for tags in catalogue.tags]
    features = encode(cells, len(ids), names.clock(reading.clock), like.features if like else None)
    for source in cells:
        if source.name not in features.names:
            reading.notes.append(f"The {role} feature '{source.name}' is constant or empty, and was ignored.")
    links = None if catalogue.links is None else _links(catalogue.links, ids, forgotten, role, reading)
    side = Side(
        ids,
        features,
        exists,
        exists & available,
        since,
        links,
        labels,
        has_table=rows is not None,
        are_items=catalogue.are_items,
        is_placeholder=is_placeholder,
        is_guest=np.isin(np.arange(len(ids)), guest_positions) if len(guest_ids) else None,
        leads=leads,
    )
    return side.with_available(side.eligible), np.append(event_positions, guest_positions[::-1])


def _extended(ids: Column, columns: list[Column]) -> tuple[Column, list[Array]]:
    """`ids`, then those that only the columns have, sorted; and each column's positions in that."""
    wanted = pa.concat_arrays(columns)
    places = positions(wanted, ids).astype(np.int32) if len(wanted) else np.empty(0, np.int32)
    is_new = places < 0
    new = distinct(wanted.filter(is_new))
    places[is_new] = len(ids) + positions(wanted.filter(is_new), new)
    return pa.concat_arrays([ids, new]), np.split(
        places, np.cumsum([len(column) for column in columns[:-1]], dtype=int)
    )


def _placeholders(
    events: EventIds, event_positions: Array, users: int, reading: Reading, like: Side | None
) -> Array | None:
    """Finds and reports them."""
    is_remembered = event_positions >= 0
    user_events = np.bincount(event_positions[is_remembered], events.counts[is_remembered], users)
    is_placeholder = find_placeholders(user_events, like)
    if is_placeholder is not None and user_events[is_placeholder].any():
        reading.dropped[PLACEHOLDER] = int(user_events[is_placeholder].sum())
        reading.notes.append(placeholder_note(is_placeholder, user_events))
    return is_placeholder


def _table_ids(role: str, catalogue: Catalogue) -> Column:
    """One for each row of the catalogue's table."""
    if catalogue.table is None:
        return pa.array([], pa.int64())
    return clean_ids(catalogue.table[catalogue.names.id], f"[{role}s] '{catalogue.names.id}'")


def _forgotten(role: str, columns: list[Column], horizon: Horizon) -> Column:
    """The forgotten users that any of the columns still names."""
    no_ids = columns[0][:0]
    if role != "user" or not horizon.forgotten:
        return no_ids
    filled = [column for column in columns if len(column)]  # an empty one may have any type
    if not filled:
        return no_ids
    ids = pa.concat_arrays(same_type(filled, "The user ids")).unique().drop_null()
    return ids.filter(horizon.is_forgotten(ids))


def _is_among(ids: Column, others: Column, role: str) -> Array:
    if not len(others):
        return np.zeros(len(ids), bool)
    ids, others = same_type([ids, others], f"The {role} ids")
    return positions(ids, others) >= 0


def _overlap(role: str, left: Column, right: Column) -> bool:
    left, right = same_type([distinct(left), distinct(right)], f"The {role} ids")
    return overlap(left, right)


def _existing_rows(
    role: str, catalogue: Catalogue, ids: Column, event_ids: Column, forgotten: Column, reading: Reading
) -> _Rows | None:
    """The rows of the catalogue's table that exist at the as-of time, one for each id."""
    table = catalogue.table
    if table is None:
        return None
    if not len(table) and role == "item":
        raise InputError("[items] is empty, so nothing can be recommended. Load the catalogue, or remove the section.")
    names = catalogue.names
    section = f"[{role}s]"

    is_forgotten = _is_among(ids, forgotten, role)
    if is_forgotten.any():  # first, so that no error can quote their rows
        table = table.filter(~is_forgotten)
        ids = ids.filter(~is_forgotten)
    created = np.full(len(ids), UNKNOWN)
    if names.created:
        created = instants(table[names.created], names.clock(reading.clock), f"{section} '{names.created}'")

    is_usable = present(ids) & (created < reading.horizon.as_of)
    reading.dropped[f"{section} row with no id"] += ids.null_count
    reading.dropped[f"{section} row created after as-of"] += int((~is_usable).sum()) - ids.null_count
    rows = _Rows(table, ids, created).filter(is_usable)
    rows = _without_repeats(rows, names, role, reading)
    if reading.horizon.strict:
        # In a backfill, a row with no creation time is known to have existed only if it has an earlier event.
        rows = rows.filter((rows.created != UNKNOWN) | _is_among(rows.ids, event_ids, role))
    return rows


def _without_repeats(rows: _Rows, names: CatalogueColumns, role: str, reading: Reading) -> _Rows:
    """The first row of each id. Raises if a later one says something else."""
    first_rows = positions(rows.ids, rows.ids)
    is_first = first_rows == np.arange(len(rows.ids))
    repeats = np.flatnonzero(~is_first)
    for name in names.columns():
        later_values = rows.table[name].take(repeats)
        first_values = rows.table[name].take(first_rows[repeats])
        for row, later, first in zip(repeats, later_values, first_values, strict=True):
            if _comparable(later.as_py()) != _comparable(first.as_py()):
                repeated = f"id {rows.ids[int(row)].as_py()!r}"
                raise InputError(
                    f"[{role}s] has {repeated} twice, with different '{name}'. "
                    "Return one row for each id; a feature with many values belongs in `tag_tables`.",
                    user_ids=[repeated] if role == "user" else (),
                )
    reading.dropped[f"repeated [{role}s] row (merged)"] += len(repeats)
    return rows.filter(is_first)


def _comparable(value: object) -> str:
    return "" if value is None else fold(str(value))


def _join(
    columns: list[Column], ids: Column, forgotten: Column, table_name: str, role: str, reading: Reading
) -> tuple[list[Array], Array]:
    """A table's id columns as positions in `ids`, for the rows whose ids are all known; and which rows those are."""
    columns = [clean_ids(column, f"The {table_name}") for column in columns]
    ids, *columns = same_type([ids, *columns], f"The {role} ids")
    named = distinct(pa.concat_arrays(columns))
    if not overlap(ids, named) and not _is_among(named, forgotten, role).any():
        # A forgotten user may be left in this table alone, and the error must not name them.
        all_forgotten = _forgotten(role, [ids, named], reading.horizon)
        remembered_ids = ids.filter(~_is_among(ids, all_forgotten, role))
        remembered_named = named.filter(~_is_among(named, all_forgotten, role))
        require_overlap(remembered_ids, remembered_named, f"the {role}s", f"the {table_name}", role)
    indexes = [np.where(_is_among(column, forgotten, role), -1, positions(column, ids)) for column in columns]
    is_known = np.all([index >= 0 for index in indexes], axis=0)
    reading.dropped[f"unknown {role} in the {table_name}"] += int((~is_known).sum())
    return [index[is_known] for index in indexes], is_known


def _tag_cells(table: TagTable, ids: Column, forgotten: Column, role: str, reading: Reading) -> Cells:
    (rows,), is_known = _join([table.ids], ids, forgotten, f"tag table '{table.name}'", role, reading)
    return Cells(table.name, table.feature, table.tags.filter(is_known), rows, from_tag_table=True)


def _links(table: LinkTable, ids: Column, forgotten: Column, role: str, reading: Reading) -> Sparse | None:
    (left, right), is_known = _join([table.left, table.right], ids, forgotten, f"{role} similarity", role, reading)
    weights = np.ones(len(is_known)) if table.weights is None else numbers(table.weights, f"The {role} similarity")
    weights = np.nan_to_num(weights[is_known], nan=1.0)
    links = symmetric_links(as_sparse(left, right, weights, (len(ids), len(ids))), table.normalize)
    return links if links.nnz else None
