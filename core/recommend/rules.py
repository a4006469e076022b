"""Business rules, as arrays. They apply before lists are cut to length, and to fallbacks too."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..data.dataset import Dataset, Side, as_sparse
from ..data.parsing.columns import Column, as_text, distinct, folded, numbers, positions
from ..errors import InputError
from ..linalg.matrices import Array, Sparse, column_counts, csr, dense, pattern, row_counts, sparse_hstack
from ..ranking.permitted import Permitted
from ..storage import storable


@storable
@dataclass(frozen=True, eq=False)
class Rules:
    excluded: Sparse | None = None  # users x items
    scored: Array | None = None  # which users get lists
    segments: Array | None = None  # each user's row of `allowed`; -1 is the last
    allowed: Sparse | None = None  # segments x items; the last row, for users in none, is what all segments allow
    boost: Array | None = None
    groups: Array | None = None  # each item's brand or category, or -1
    cap: int = 0
    segment_names: Column = field(default_factory=lambda: pa.array([], pa.large_string()))  # in every spelling
    segment_rows: Array = field(default_factory=lambda: np.empty(0, np.int32))  # each name's row of `allowed`

    @property
    def are_given(self) -> bool:
        return any(rule is not None for rule in (self.excluded, self.scored, self.allowed, self.boost, self.groups))

    def of_users(self, users: slice | Array) -> "Rules":
        cut = {name: getattr(self, name) for name in ("excluded", "scored", "segments")}
        return replace(self, **{name: rows[users] for name, rows in cut.items() if rows is not None})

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
        count, users = self.allowed.shape[0], np.arange(len(self.segments))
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


def build_rules(data: Dataset, tables: dict[str, list[Column]], cap: int) -> Rules:
    """From the columns of each rule's table, in the order that the reference lists them. Unknown ids are ignored."""
    users, items, found = data.users, data.items, {}
    if "exclude" in tables:
        user, item = (
            _found(data, side, ids, "exclude") for side, ids in zip((users, items), tables["exclude"], strict=True)
        )
        known = (user >= 0) & (item >= 0)
        found["excluded"] = as_sparse(user[known], item[known], np.ones(known.sum()), data.shape)
    if "score_users" in tables:
        found["scored"] = np.isin(np.arange(len(users)), _found(data, users, tables["score_users"][0], "score_users"))
    if "boosts" in tables:
        boosts = np.nan_to_num(numbers(tables["boosts"][1], "rules.boosts"), nan=1.0)
        if (boosts <= 0).any() or (boosts > 1e6).any():
            raise InputError(
                "rules.boosts multiply scores, so they must be above 0 and at most 1e6. Correct the table."
            )
        found["boost"] = _one_each(data, items, tables["boosts"][0], boosts.astype(np.float32), 1, "boosts")
    if "variety" in tables:
        names = folded(tables["variety"][1], "rules.variety")
        found["groups"] = _one_each(data, items, tables["variety"][0], positions(names, distinct(names)), -1, "variety")
    if "user_segments" in tables:
        found |= _segments(data, tables["user_segments"], tables["segment_items"])
    return Rules(**found, cap=cap if "groups" in found else 0)


def _segments(data: Dataset, user_segments: list[Column], segment_items: list[Column]) -> dict[str, Any]:
    """Names that differ only in case or spaces are one segment."""
    user_ids, of_user = user_segments
    of_item, item_ids = segment_items
    of_user = as_text(of_user, "rules.user_segments")
    of_item = as_text(of_item, "rules.segment_items")
    spellings = distinct(pa.concat_arrays([of_user, of_item]))
    names = distinct(folded(spellings, "A segment"))

    def rows(spelled: Column) -> Array:
        return positions(folded(spelled, "A segment"), names)

    segment = rows(of_item)
    item = _found(data, data.items, item_ids, "segment_items")
    known = (segment >= 0) & (item >= 0)
    allowed = pattern(csr((np.ones(known.sum()), (segment[known], item[known])), (len(names), len(data.items))))
    stocked = np.count_nonzero(row_counts(allowed))
    everywhere = column_counts(allowed) == max(stocked, 1)
    spellings = spellings.filter(rows(spellings) >= 0)  # a blank name is no segment
    return {
        "allowed": csr(sp.vstack([allowed, csr(everywhere[None, :])])),
        "segments": _one_each(data, data.users, user_ids, rows(of_user), -1, "user_segments"),
        "segment_names": spellings,
        "segment_rows": rows(spellings),
    }


def _found(data: Dataset, side: Side, ids: Column, rule: str) -> Array:
    places = side.find(ids, f"rules.{rule}")
    if len(places) >= 20 and places.max() < 0:
        given, known = str(ids[:3].to_pylist()), str(side.ids[:3].to_pylist())
        raise InputError(
            f"None of the ids in rules.{rule} (such as {given}) is known (such as {known}), "
            "so the rule would do nothing. Check its columns.",
            user_ids=[given, known] if side is data.users else [given],  # swapped columns put users' ids here
        )
    return places


def _one_each(data: Dataset, side: Side, ids: Column, values: Array, default: int, rule: str) -> Array:
    places, out = _found(data, side, ids, rule), np.full(len(side), default, values.dtype)
    places, values = places[places >= 0], values[places >= 0]
    out[places] = values
    if len(clash := places[out[places] != values]):
        named = f"id {side.name(clash[0])}"
        raise InputError(
            f"rules.{rule} gives {named} two different values. Return one row for each id.",
            user_ids=[named] if side is data.users else [],
        )
    return out
