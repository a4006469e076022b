"""What a dataset holds, and what a run on it will write."""

from typing import TypedDict

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.parsing.columns import folded, is_text, positions
from ..data.parsing.times import NEVER
from ..data.placeholders import named_placeholders
from ..data.side import Side
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array
from ..settings import ListOptions
from .list_kinds import ITEM, LISTS, USER
from .rules import Rules
from .scope import Scope


class SideProfile(TypedDict):
    """Of the users, or the items. The first three count the available ones."""

    with_events: int
    features_only: int
    with_neither: int
    unavailable: int
    join_rate: float | None  # the share of the events whose id is in the catalogue, if there is one
    features: dict[str, int]  # how many columns each makes


class Profile(TypedDict):
    """`check --json` prints these keys."""

    events: int
    pairs: int
    liked_pairs: int
    users: SideProfile
    items: SideProfile
    dropped: dict[str, int]  # rows, by reason
    notes: list[str]
    output_rows: dict[str, int]  # by view


def profile(data: AnyDataset, rules: Rules, options: ListOptions) -> Profile:
    user_events, item_events, pairs = zip(*data.partitions.each(_event_counts), strict=True)
    scope = Scope(data, rules, options)
    return Profile(
        events=data.event_count,
        pairs=sum(pairs),
        liked_pairs=data.like_count,
        users=_side_profile(data.users, np.concatenate(user_events)),
        items=_side_profile(data.items, np.sum(item_events, axis=0)),
        dropped=dict(data.dropped),
        notes=[
            *data.notes,
            *named_placeholders(data.users),
            *scope.notes(),
            *_near_duplicate_notes(data.users, "users"),
            *_near_duplicate_notes(data.items, "items"),
        ],
        output_rows=_output_rows(scope),
    )


def _event_counts(partition: Dataset) -> tuple[Array, Array, int]:
    """The events of each user and of each item, and the number of distinct pairs."""
    user_events = count_keys(partition.events.user, len(partition.users))
    item_events = count_keys(partition.events.item, len(partition.items))
    return user_events, item_events, partition.seen.nnz


def _output_rows(scope: Scope) -> dict[str, int]:
    """The most rows in each view but the built-in popular ones, which are small."""
    candidates = {"item": int(scope.data.items.eligible.sum()), "user": len(scope.audience_users)}
    rows = {}
    for name, (count, length) in scope.shapes().items():
        if name in scope.rules.lists:
            rows[name] = count * length
        elif LISTS[name].owner in (USER, ITEM):
            rows[name] = count * min(length, candidates[LISTS[name].member.role])
    return rows


def _side_profile(side: Side, event_counts: Array) -> SideProfile:
    features = side.features
    catalogued = side.since != NEVER
    has_events = event_counts > 0
    cold = side.eligible & ~has_events
    return SideProfile(
        with_events=int((side.eligible & has_events).sum()),
        features_only=int((cold & features.described).sum()),
        with_neither=int((cold & ~features.described).sum()),
        unavailable=int((side.listed & ~side.available).sum()),
        join_rate=float(event_counts[catalogued].sum() / event_counts[~side.guests].sum().clip(1))
        if catalogued.any()
        else None,
        features={name: int((features.owner == number).sum()) for number, name in enumerate(features.names)},
    )


def _near_duplicate_notes(side: Side, what: str) -> list[str]:
    if not is_text(side.ids):
        return []
    folded_ids = folded(side.ids, what)
    first_alike = positions(folded_ids, folded_ids)
    repeats = np.flatnonzero(first_alike != np.arange(len(side)))
    if not len(repeats):
        return []
    first, second = side.ids.take([first_alike[repeats[0]], repeats[0]]).to_pylist()
    return [
        f"{len(repeats):,} {what} differ from another only in case or spaces, such as {first!r} and "
        f"{second!r}. They stay distinct."
    ]
