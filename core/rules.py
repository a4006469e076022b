"""Business rules, as arrays. They apply before lists are cut to length, and to fallbacks too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from .data.columns import Column, distinct, folded, numbers, positions
from .data.dataset import Dataset, Side, as_sparse
from .errors import InputError
from .linalg.matrices import Array, Sparse
from .storage import storable


@storable
@dataclass(frozen=True, eq=False)
class Rules:
    excluded: Sparse | None = None  # users x items
    scored: Array | None = None  # which users get lists
    segments: Array | None = None  # each user's row of `allowed`; -1 is the last
    allowed: Array | None = None  # segments x items; the last row, for users in none, is what all segments allow
    boost: Array | None = None
    groups: Array | None = None  # each item's brand or category, or -1
    cap: int = 0

    def of_users(self, users: slice) -> "Rules":
        cut = {name: getattr(self, name) for name in ("excluded", "scored", "segments")}
        return replace(self, **{name: rows[users] for name, rows in cut.items() if rows is not None})

    def by_segment(self, users: Array) -> Iterator[tuple[Array, Array | bool]]:
        """Places in `users` whose users may get the same items, and those items."""
        if self.segments is None or self.allowed is None:
            yield np.arange(len(users)), True
            return
        for segment in np.unique(self.segments[users]):
            yield np.flatnonzero(self.segments[users] == segment), self.allowed[segment]

    def by_audience(self, items: Array) -> Iterator[tuple[Array, Array | bool]]:
        """Places in `items` whose items may go to the same users, and those users."""
        if self.segments is None or self.allowed is None:
            yield np.arange(len(items)), True
            return
        patterns, members = np.unique(self.allowed[:, items].T, axis=0, return_inverse=True)
        for number, segments in enumerate(patterns):
            yield np.flatnonzero(members == number), segments[self.segments]


def build_rules(data: Dataset, tables: dict[str, list[Column]], cap: int) -> Rules:
    """From the columns of each rule's table, in the order that the reference lists them. Unknown ids are ignored."""
    users, items, found = data.users, data.items, {}
    if "exclude" in tables:
        user, item = (_found(side, ids, "exclude") for side, ids in zip((users, items), tables["exclude"], strict=True))
        known = (user >= 0) & (item >= 0)
        found["excluded"] = as_sparse(user[known], item[known], np.ones(known.sum()), data.shape)
    if "score_users" in tables:
        found["scored"] = np.isin(np.arange(len(users)), _found(users, tables["score_users"][0], "score_users"))
    if "boosts" in tables:
        boosts = np.nan_to_num(numbers(tables["boosts"][1], "rules.boosts"), nan=1.0)
        if (boosts <= 0).any() or (boosts > 1e6).any():
            raise InputError(
                "rules.boosts multiply scores, so they must be above 0 and at most 1e6. Correct the table."
            )
        found["boost"] = _one_each(items, tables["boosts"][0], boosts.astype(np.float32), 1, "boosts")
    if "variety" in tables:
        names = folded(tables["variety"][1], "rules.variety")
        found["groups"] = _one_each(items, tables["variety"][0], positions(names, distinct(names)), -1, "variety")
    if "user_segments" in tables:
        (user, of_user), (of_item, item) = tables["user_segments"], tables["segment_items"]
        of_user, of_item = folded(of_user, "rules.user_segments"), folded(of_item, "rules.segment_items")
        names, item = distinct(pa.concat_arrays([of_user, of_item])), _found(items, item, "segment_items")
        segment, allowed = positions(of_item, names), np.zeros((len(names) + 1, len(items)), bool)
        known = (segment >= 0) & (item >= 0)
        allowed[segment[known], item[known]] = True
        allowed[-1] = known.any() and allowed[np.unique(segment[known])].all(axis=0)
        segments = _one_each(users, user, positions(of_user, names), -1, "user_segments")
        found |= {"allowed": allowed, "segments": segments}
    return Rules(**found, cap=cap if "groups" in found else 0)


def _found(side: Side, ids: Column, rule: str) -> Array:
    places = side.find(ids, f"rules.{rule}")
    if len(places) >= 20 and places.max() < 0:
        raise InputError(
            f"None of the ids in rules.{rule} (such as {ids[:3].to_pylist()}) is known (such as "
            f"{side.ids[:3].to_pylist()}), so the rule would do nothing. Check its columns."
        )
    return places


def _one_each(side: Side, ids: Column, values: Array, default: int, rule: str) -> Array:
    places, out = _found(side, ids, rule), np.full(len(side), default, values.dtype)
    places, values = places[places >= 0], values[places >= 0]
    out[places] = values
    if len(clash := places[out[places] != values]):
        raise InputError(f"rules.{rule} gives {side.name(clash[0])} two different values. Return one row for each id.")
    return out
