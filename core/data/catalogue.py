"""Building the users or the items of a dataset from the tables that describe them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..linalg.matrices import Array, Sparse
from ..settings import CatalogueColumns, Clock, Feature
from .dataset import Side, as_sparse, symmetric_links
from .encoders import Cells, encode
from .event_log import EventIds, Horizon
from .parsing.columns import Column, as_text, distinct, flags, fold, numbers, positions, present
from .parsing.ids import clean_ids, overlap, require_overlap, same_type
from .parsing.times import NEVER, UNKNOWN, instants


@dataclass(frozen=True)
class TagTable:
    name: str
    feature: Feature
    ids: Column
    tags: Column


@dataclass(frozen=True)
class LinkTable:
    left: Column
    right: Column
    weights: Column | None = None
    normalize: bool = True


@dataclass(frozen=True)
class Catalogue:
    """All that describes one side. Any part may be absent."""

    names: CatalogueColumns = field(default_factory=CatalogueColumns)
    table: pa.Table | None = None
    tags: tuple[TagTable, ...] = ()
    links: LinkTable | None = None


@dataclass(frozen=True)
class Reading:
    clock: Clock
    horizon: Horizon
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def build_side(
    role: str, catalogue: Catalogue, events: EventIds, reading: Reading, like: Side | None
) -> tuple[Side, Array]:
    """The side, and the position in it of each of the events' ids, or -1 for a forgotten user."""
    names, section, spelled = catalogue.names, f"[{role}s]", events.known
    forgotten = _forgotten(role, [spelled, _listed_ids(role, catalogue)], reading.horizon)
    table, listed, created = _rows(role, catalogue, forgotten, reading)
    if table is None or listed is None:
        listed = spelled[:0]
    elif reading.horizon.strict:
        # In a backfill, a row with no creation time is known to have existed only if it has an earlier event.
        existed = (created != UNKNOWN) | _among(listed, spelled, role)
        table, listed, created = table.filter(existed), listed.filter(existed), created[existed]
    known, listed, spelled = same_type([like.ids if like else listed[:0], listed, spelled], f"The {role} ids")
    is_remembered = ~_among(spelled, forgotten, role)
    active = distinct(spelled.filter(is_remembered))
    # The forgotten may be all that two tables share. They count towards a join, but no error names them.
    if not (len(forgotten) and _overlap(role, spelled, _listed_ids(role, catalogue))):
        require_overlap(active, listed, "the events", section, role)
    ids = distinct(pa.concat_arrays([listed, active]))
    ids = pa.concat_arrays([known, ids.filter(positions(ids, known) < 0)])
    rows = positions(listed, ids)
    members = np.where(is_remembered, positions(spelled, ids), -1).astype(np.int32)

    exists, available = np.zeros(len(ids), bool), np.ones(len(ids), bool)
    exists[positions(active, ids)] = table is None or role == "user"
    since, labels, cells = np.full(len(ids), NEVER), None, []
    if table is not None:
        since[rows], exists[rows] = created, True
        if names.available:
            available[rows] = flags(table[names.available], f"{section} '{names.available}'")
        outcome = "never recommended" if role == "item" else "kept"
        reading.dropped[f"{role} not in {section} ({outcome})"] += int(
            events.counts[np.append(since == NEVER, False)[members]].sum()
        )
        cells = [Cells(name, feature, table[name], rows) for name, feature in names.features.items()]
        if names.label:
            places = positions(ids, listed)
            labels = as_text(table[names.label], f"{section} label").take(pa.array(places, mask=places < 0))
    for tags in catalogue.tags:
        (owners,), found = _located([tags.ids], ids, forgotten, f"tag table '{tags.name}'", role, reading)
        cells.append(Cells(tags.name, tags.feature, tags.tags.filter(found), owners, long=True))
    features = encode(cells, len(ids), names.clock(reading.clock), like.features if like else None)
    for ignored in (source.name for source in cells if source.name not in features.names):
        reading.notes.append(f"The {role} feature '{ignored}' is constant or empty, and was ignored.")
    links = catalogue.links and _links(catalogue.links, ids, forgotten, role, reading)
    return Side(ids, features, exists, exists & available, since, links, labels), members


def _listed_ids(role: str, catalogue: Catalogue) -> Column:
    """One for each row of the catalogue's table."""
    if catalogue.table is None:
        return pa.array([], pa.int64())
    return clean_ids(catalogue.table[catalogue.names.id], f"[{role}s] '{catalogue.names.id}'")


def _forgotten(role: str, columns: list[Column], horizon: Horizon) -> Column:
    """The forgotten users that any of the columns still names."""
    if role != "user":
        return columns[0][:0]
    filled = [column for column in columns if len(column)] or columns[:1]  # an empty one may have any type
    ids = pa.concat_arrays(same_type(filled, "The user ids")).unique().drop_null()
    return ids.filter(horizon.is_forgotten(ids))


def _among(ids: Column, others: Column, role: str) -> Array:
    if not len(others):
        return np.zeros(len(ids), bool)
    return positions(*same_type([ids, others], f"The {role} ids")) >= 0


def _overlap(role: str, left: Column, right: Column) -> bool:
    return overlap(*same_type([distinct(left), distinct(right)], f"The {role} ids"))


def _rows(
    role: str, catalogue: Catalogue, forgotten: Column, reading: Reading
) -> tuple[pa.Table | None, Column | None, Array]:
    """The catalogue's rows that exist, once each, with their ids and creation times."""
    table, names, section = catalogue.table, catalogue.names, f"[{role}s]"
    if table is None:
        return None, None, np.empty(0, np.int64)
    if not len(table) and role == "item":
        raise InputError("[items] is empty, so nothing can be recommended. Load the catalogue, or remove the section.")
    ids = _listed_ids(role, catalogue)
    if (gone := _among(ids, forgotten, role)).any():
        table, ids = table.filter(~gone), ids.filter(~gone)
    created = np.full(len(ids), UNKNOWN)
    if names.created:
        created = instants(table[names.created], names.clock(reading.clock), f"{section} '{names.created}'")
    usable = present(ids) & (created < reading.horizon.as_of)
    reading.dropped[f"{section} row with no id"] += ids.null_count
    reading.dropped[f"{section} row created after as-of"] += int((~usable).sum()) - ids.null_count
    table, ids, created = table.filter(usable), ids.filter(usable), created[usable]
    first = positions(ids, ids)
    repeats = np.flatnonzero(first != np.arange(len(ids)))
    for name in names.columns():
        for row, again, before in zip(
            repeats, table[name].take(repeats), table[name].take(first[repeats]), strict=True
        ):
            if _comparable(again.as_py()) != _comparable(before.as_py()):
                repeated = f"id {ids[int(row)].as_py()!r}"
                raise InputError(
                    f"{section} has {repeated} twice, with different '{name}'. "
                    "Return one row for each id; a feature with many values belongs in `tag_tables`.",
                    user_ids=[repeated] if role == "user" else (),
                )
    reading.dropped[f"repeated {section} row (merged)"] += len(repeats)
    once = first == np.arange(len(ids))
    return table.filter(once), ids.filter(once), created[once]


def _comparable(value: object) -> str:
    return "" if value is None else fold(str(value))


def _located(
    columns: list[Column], ids: Column, forgotten: Column, name: str, role: str, reading: Reading
) -> tuple[list[Array], Array]:
    """Positions for the rows whose ids are all known, and which rows those are."""
    ids, *columns = same_type([ids, *(clean_ids(column, f"The {name}") for column in columns)], f"The {role} ids")
    named = distinct(pa.concat_arrays(columns))
    if not overlap(ids, named) and not _among(named, forgotten, role).any():
        # A forgotten user may be left in this table alone.
        gone = _forgotten(role, [ids, named], reading.horizon)
        left, right = (side.filter(~_among(side, gone, role)) for side in (ids, named))
        require_overlap(left, right, f"the {role}s", f"the {name}", role)
    places = [np.where(_among(column, forgotten, role), -1, positions(column, ids)) for column in columns]
    found = np.all([place >= 0 for place in places], axis=0)
    reading.dropped[f"unknown {role} in the {name}"] += int((~found).sum())
    return [place[found] for place in places], found


def _links(table: LinkTable, ids: Column, forgotten: Column, role: str, reading: Reading) -> Sparse | None:
    (left, right), found = _located([table.left, table.right], ids, forgotten, f"{role} similarity", role, reading)
    weights = np.ones(len(found)) if table.weights is None else numbers(table.weights, f"The {role} similarity")
    links = as_sparse(left, right, np.nan_to_num(weights[found], nan=1.0), (len(ids), len(ids)))
    links = symmetric_links(links, table.normalize)
    return links if links.nnz else None
