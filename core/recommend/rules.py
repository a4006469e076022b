"""Business rules, as arrays. They apply before lists are cut to length, and to fallbacks too."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..data.any_dataset import AnyDataset
from ..data.parsing.columns import Column, as_text, distinct, folded, numbers, positions
from ..data.side import Side, as_sparse
from ..errors import InputError
from ..linalg.matrices import Array, Sparse, column_counts, csr, dense, pattern, row_counts, sparse_hstack
from ..ranking.permitted import Permitted
from ..storage import storable

_FEWEST_UNKNOWN_IDS = 20  # a shorter table may hold no known id by chance


@storable
@dataclass(frozen=True, eq=False)
class Rules:
    excluded: Sparse | None = None  # users x items
    scored: Array | None = None  # which users get lists
    segments: Array | None = None  # each user's row of `allowed`; -1 is the last
    allowed: Sparse | None = None  # segments x items; the last row, for users in none, is what all segments allow
    boost: Array | None = None  # multiplies each item's positive scores
    groups: Array | None = None  # each item's brand or category, or -1
    cap: int = 0  # the most items of one group in a list
    segment_names: Column = field(default_factory=lambda: pa.array([], pa.large_string()))  # in every spelling
    segment_rows: Array = field(default_factory=lambda: np.empty(0, np.int32))  # each name's row of `allowed`

    @property
    def are_given(self) -> bool:
        return any(rule is not None for rule in (self.excluded, self.scored, self.allowed, self.boost, self.groups))

    def of_users(self, users: slice | Array) -> Rules:
        """The same rules over only these users."""
        return replace(
            self,
            excluded=None if self.excluded is None else self.excluded[users],
            scored=None if self.scored is None else self.scored[users],
            segments=None if self.segments is None else self.segments[users],
        )

    def for_segments(self, segments: Array) -> Permitted | None:
        """The items of each of these rows of `allowed`."""
        if self.allowed is None:
            return None
        count = self.allowed.shape[0]
        return Permitted(segments % count, csr(sp.eye_array(count)), self.allowed)

    def for_users(self, users: Array) -> Permitted | None:
        """The items that each user may get."""
        return None if self.segments is None else self.for_segments(self.segments[users])

    def for_audiences(self, items: Array) -> Permitted | None:
        """The users who may get each item."""
        if self.segments is None or self.allowed is None:
            return None
        count = self.allowed.shape[0]
        users = np.arange(len(self.segments))
        members = csr((np.ones(len(users)), (self.segments % count, users)), (count, len(users)))
        return Permitted.of(csr(self.allowed.T)[items], members)

    def for_similar_items(self, items: Array) -> Permitted | None:
        """The items that everyone who may see each item may see too."""
        if self.allowed is None:
            return None
        segments = csr(self.allowed[:-1].T)[items]
        in_none = row_counts(segments) == 0
        # Segments that overlap much are intersected faster by BLAS, for at most four times the memory.
        is_full = 8 * self.allowed.nnz > self.allowed.shape[0] * self.allowed.shape[1]
        members = dense(self.allowed) if is_full else self.allowed
        return Permitted.of(sparse_hstack([segments, in_none[:, None]]), members, every=True)


def build_rules(data: AnyDataset, tables: dict[str, list[Column]], cap: int) -> Rules:
    """From the columns of each rule's table, in the order that the reference lists them. Unknown ids are ignored."""
    rules = Rules()
    if "exclude" in tables:
        rules = replace(rules, excluded=_excluded(data, *tables["exclude"]))
    if "score_users" in tables:
        users = _positions(data, data.users, tables["score_users"][0], "score_users")
        rules = replace(rules, scored=np.isin(np.arange(len(data.users)), users))
    if "boosts" in tables:
        rules = replace(rules, boost=_boosts(data, *tables["boosts"]))
    if "variety" in tables:
        rules = replace(rules, groups=_groups(data, *tables["variety"]), cap=cap)
    if "user_segments" in tables:
        rules = _with_segments(rules, data, tables["user_segments"], tables["segment_items"])
    return rules


def _excluded(data: AnyDataset, user_ids: Column, item_ids: Column) -> Sparse:
    users = _positions(data, data.users, user_ids, "exclude")
    items = _positions(data, data.items, item_ids, "exclude")
    known = (users >= 0) & (items >= 0)
    return as_sparse(users[known], items[known], np.ones(known.sum()), data.shape)


def _boosts(data: AnyDataset, item_ids: Column, factors: Column) -> Array:
    boosts = np.nan_to_num(numbers(factors, "rules.boosts"), nan=1.0)
    if (boosts <= 0).any() or (boosts > 1e6).any():
        raise InputError("rules.boosts multiply scores, so they must be above 0 and at most 1e6. Correct the table.")
    return _value_for_each(data, data.items, item_ids, boosts.astype(np.float32), default=1, rule="boosts")


def _groups(data: AnyDataset, item_ids: Column, group_names: Column) -> Array:
    names = folded(group_names, "rules.variety")
    groups = positions(names, distinct(names))
    return _value_for_each(data, data.items, item_ids, groups, default=-1, rule="variety")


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
    items = _positions(data, data.items, item_ids, "segment_items")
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
        segments=_value_for_each(data, data.users, user_ids, rows(segment_of_user), default=-1, rule="user_segments"),
        segment_names=spellings,
        segment_rows=rows(spellings),
    )


def _positions(data: AnyDataset, side: Side, ids: Column, rule: str) -> Array:
    """-1 for an unknown id. A table with nothing but those is refused."""
    places = side.find(ids, f"rules.{rule}")
    if len(places) >= _FEWEST_UNKNOWN_IDS and places.max() < 0:
        given = str(ids[:3].to_pylist())
        known = str(side.ids[:3].to_pylist())
        raise InputError(
            f"None of the ids in rules.{rule} (such as {given}) is known (such as {known}), "
            "so the rule would do nothing. Check its columns.",
            user_ids=[given, known] if side is data.users else [given],  # swapped columns put users' ids here
        )
    return places


def _value_for_each(data: AnyDataset, side: Side, ids: Column, values: Array, default: int, rule: str) -> Array:
    """A table of (id, value) as one value for each user, or each item."""
    places = _positions(data, side, ids, rule)
    known = places >= 0
    places = places[known]
    values = values[known]
    by_position = np.full(len(side), default, values.dtype)
    by_position[places] = values
    overwritten = places[by_position[places] != values]
    if len(overwritten):
        named = f"id {side.name(overwritten[0])}"
        raise InputError(
            f"rules.{rule} gives {named} two different values. Return one row for each id.",
            user_ids=[named] if side is data.users else [],
        )
    return by_position
