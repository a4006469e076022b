"""From the rows of the rules' tables to arrays. Unknown ids are ignored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from ..data.any_dataset import AnyDataset
from ..data.parsing.columns import Column, as_text, distinct, folded, numbers, positions, whole_numbers
from ..data.side import Side, as_sparse
from ..errors import InputError
from ..linalg.matrices import Array, Sparse, column_counts, csr, pattern, row_counts
from .list_rules import Grouping, ListRules
from .list_settings import ListSettings
from .rules import Rules
from .variants import Variants

_FEWEST_UNKNOWN_IDS = 20  # a shorter table may hold no known id by chance
_LONGEST_GROUP_NAME = 200  # characters; two of them must fit a database's index

type Tables = Mapping[str, list[Column]]  # by the key in the config, with columns in the reference's order


@dataclass(frozen=True)
class ListTables:
    """What was read for one named list."""

    settings: ListSettings
    tables: Tables = field(default_factory=dict)
    cap: int = 0  # of its own `variety`
    turned_off: tuple[str, ...] = ()  # of "boosts" and "variety"


def build_rules(data: AnyDataset, tables: Tables, cap: int, lists: Mapping[str, ListTables] | None = None) -> Rules:
    boost = _boosts(data, tables["boosts"], "rules.boosts") if "boosts" in tables else None
    rules = Rules(boost=_by_product(data, boost), variants=Variants.of(data, boost))
    if "exclude" in tables:
        rules = replace(rules, excluded=_excluded(data, *tables["exclude"]))
    if "score_users" in tables:
        rules = replace(rules, scored=_flags(data, data.users, tables["score_users"], "rules.score_users"))
    if "variety" in tables:
        rules = replace(rules, groups=_groups(data, tables["variety"], "rules.variety"), cap=cap)
    if "user_segments" in tables:
        rules = _with_segments(rules, data, tables["user_segments"], tables["segment_items"])
    named = {name: _list_rules(data, rules, read, f"lists.{name}") for name, read in (lists or {}).items()}
    return replace(rules, lists=named)


def _list_rules(data: AnyDataset, general: Rules, read: ListTables, where: str) -> ListRules:
    tables = read.tables
    rules = general.for_list(read.settings)
    if "boosts" in tables or "boosts" in read.turned_off:
        boost = _boosts(data, tables["boosts"], f"{where}.boosts") if "boosts" in tables else None
        rules = replace(rules, boost=_by_product(data, boost), variants=Variants.of(data, boost))
    if "variety" in tables or "variety" in read.turned_off:
        groups = _groups(data, tables["variety"], f"{where}.variety") if "variety" in tables else None
        rules = replace(rules, groups=groups, cap=read.cap)
    if "items" in tables:
        rules = replace(rules, items=_flags(data, data.items, tables["items"], f"{where}.items"))
    if "pins" in tables:
        rules = replace(rules, pins=_pins(data, tables["pins"], read.settings, f"{where}.pins"))
    if "per" in tables:
        rules = replace(rules, item_groups=_grouping(data, data.items, tables["per"], f"{where}.per"))
    if "among" in tables:
        grouping = _grouping(data, data.users, tables["among"], f"{where}.among")
        rules = replace(rules, user_groups=grouping, group_segments=_group_segments(grouping, general))
    return rules


def _flags(data: AnyDataset, side: Side, table: list[Column], where: str) -> Array:
    (ids,) = table
    return np.isin(np.arange(len(side)), _positions(data, side, ids, where))


def _by_product(data: AnyDataset, boost: Array | None) -> Array | None:
    """A product has the largest boost of its available variants."""
    items = data.items
    if boost is None or items.leads is None:
        return boost
    largest = np.zeros(len(boost), np.float32)
    np.maximum.at(largest, items.leads, boost * items.available)
    return items.of_products(np.where(largest > 0, largest, 1))


def _pins(data: AnyDataset, table: list[Column], settings: ListSettings, where: str) -> Array:
    item_ids, places = table
    given = whole_numbers(places, where, missing=0)
    if ((given < 1) | (given > settings.top_n)).any():
        raise InputError(f"{where} must give positions from 1 to the list's length, {settings.top_n}. Correct it.")
    return _value_for_each(data, data.items, item_ids, given, default=0, where=where)


def _grouping(data: AnyDataset, side: Side, table: list[Column], where: str) -> Grouping:
    """Values that differ only in case or spaces are one group, under its commonest spelling."""
    ids, values = table
    spelled = pc.utf8_trim_whitespace(as_text(values, where))
    keys = folded(spelled, where)
    groups = _value_for_each(data, side, ids, positions(keys, distinct(keys)), default=-1, where=where)
    counts = (
        pa.table({"key": keys, "name": spelled}).drop_null().group_by(["key", "name"]).aggregate([([], "count_all")])
    )
    counts = counts.sort_by([("count_all", "descending"), ("name", "ascending")])
    names = counts["name"].combine_chunks().take(positions(distinct(keys), counts["key"].combine_chunks()))
    if not len(names):
        raise InputError(f"{where}: the column is empty, so there would be no lists. Name another.")
    if pc.max(pc.utf8_length(names)).as_py() > _LONGEST_GROUP_NAME:
        raise InputError(f"{where}: a value has over {_LONGEST_GROUP_NAME} characters. Name a column of categories.")
    return Grouping(names, groups)


def _group_segments(grouping: Grouping, rules: Rules) -> Sparse | None:
    """A group with no users is taken to be in no segment."""
    if rules.segments is None or rules.allowed is None:
        return None
    shape = len(grouping.names), rules.allowed.shape[0]
    members = grouping.of >= 0
    empty = np.setdiff1d(np.arange(shape[0]), grouping.of)
    groups = np.append(grouping.of[members], empty)
    segments = np.append(rules.segments[members], np.full(len(empty), -1)) % shape[1]
    return pattern(csr((np.ones(len(groups)), (groups, segments)), shape))


def _excluded(data: AnyDataset, user_ids: Column, item_ids: Column) -> Sparse:
    users = _positions(data, data.users, user_ids, "rules.exclude")
    items = _positions(data, data.items, item_ids, "rules.exclude")
    known = (users >= 0) & (items >= 0)
    return as_sparse(users[known], items[known], np.ones(known.sum()), data.shape)


def _boosts(data: AnyDataset, table: list[Column], where: str) -> Array:
    item_ids, factors = table
    boosts = np.nan_to_num(numbers(factors, where), nan=1.0)
    if (boosts <= 0).any() or (boosts > 1e6).any():
        raise InputError(f"{where} multiply scores, so they must be above 0 and at most 1e6. Correct the table.")
    return _value_for_each(data, data.items, item_ids, boosts.astype(np.float32), default=1, where=where)


def _groups(data: AnyDataset, table: list[Column], where: str) -> Array:
    item_ids, group_names = table
    names = folded(group_names, where)
    groups = positions(names, distinct(names))
    return _value_for_each(data, data.items, item_ids, groups, default=-1, where=where)


def _with_segments(rules: Rules, data: AnyDataset, user_segments: list[Column], segment_items: list[Column]) -> Rules:
    """Names that differ only in case or spaces are one segment."""
    user_ids, segment_of_user = user_segments
    segment_of_item, item_ids = segment_items
    segment_of_user = as_text(segment_of_user, "rules.user_segments")
    segment_of_item = as_text(segment_of_item, "rules.segment_items")
    spellings = distinct(pa.concat_arrays([segment_of_user, segment_of_item]))
    names = distinct(folded(spellings, "A segment"))

    def rows(spelled: Column) -> Array:
        return positions(folded(spelled, "A segment"), names)

    segments = rows(segment_of_item)
    items = _positions(data, data.items, item_ids, "rules.segment_items")
    known = (segments >= 0) & (items >= 0)
    shape = len(names), len(data.items)
    allowed = pattern(csr((np.ones(known.sum()), (segments[known], items[known])), shape))
    # A segment with no items at all does not empty the lists of users in no segment.
    segments_with_items = np.count_nonzero(row_counts(allowed))
    allowed_everywhere = column_counts(allowed) == max(segments_with_items, 1)
    spellings = spellings.filter(rows(spellings) >= 0)  # a blank name is no segment
    return replace(
        rules,
        allowed=csr(sp.vstack([allowed, csr(allowed_everywhere[None, :])])),
        segments=_value_for_each(
            data, data.users, user_ids, rows(segment_of_user), default=-1, where="rules.user_segments"
        ),
        segment_names=spellings,
        segment_rows=rows(spellings),
    )


def _positions(data: AnyDataset, side: Side, ids: Column, where: str) -> Array:
    """-1 for an unknown id. A table with nothing but those is refused."""
    places = side.find(ids, where)
    if len(places) >= _FEWEST_UNKNOWN_IDS and places.max() < 0:
        given = str(ids[:3].to_pylist())
        known = str(side.ids[:3].to_pylist())
        raise InputError(
            f"None of the ids in {where} (such as {given}) is known (such as {known}), "
            "so the rule would do nothing. Check its columns.",
            user_ids=[given, known] if side is data.users else [given],  # swapped columns put users' ids here
        )
    return places


def _value_for_each(data: AnyDataset, side: Side, ids: Column, values: Array, default: int, where: str) -> Array:
    """A table of (id, value) as one value for each user, or each item."""
    places = _positions(data, side, ids, where)
    known = places >= 0
    places = places[known]
    values = values[known]
    by_position = np.full(len(side), default, values.dtype)
    by_position[places] = values
    overwritten = places[by_position[places] != values]
    if len(overwritten):
        named = f"id {side.name(overwritten[0])}"
        raise InputError(
            f"{where} gives {named} two different values. Return one row for each id.",
            user_ids=[named] if side is data.users else [],
        )
    return by_position
