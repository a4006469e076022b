"""What a dataset holds, and what a run on it will write."""

from typing import Any

import numpy as np

from ..data.dataset import Dataset, Side
from ..data.parsing.columns import folded, is_text, positions
from ..data.parsing.times import NEVER
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array
from ..settings import ListOptions
from .rules import Rules
from .scope import Scope


def profile(data: Dataset, rules: Rules, options: ListOptions) -> dict[str, Any]:
    by_user, by_item, pairs = zip(*data.partitions.each(_event_counts), strict=True)
    sides = {"users": (data.users, np.concatenate(by_user)), "items": (data.items, sum(by_item))}
    scope = Scope(data, rules, options)
    items = int(data.items.eligible.sum())
    candidates = {"recommendations": items, "similar_items": items, "audiences": len(scope.audience_users)}
    rows = {
        name: count * min(length, candidates[name])
        for name, (count, length) in scope.shapes().items()
        if name in candidates
    }
    return {
        "events": data.event_count,
        "pairs": sum(pairs),
        "liked_pairs": data.like_count,
        **{role: _side(*side) for role, side in sides.items()},
        "dropped": dict(data.dropped),
        "notes": [
            *data.notes,
            *scope.notes(),
            *(note for role, (side, _) in sides.items() if (note := _near_duplicates(side, role))),
        ],
        "output_rows": rows,
    }


def _event_counts(part: Dataset) -> tuple[Array, Array, int]:
    return count_keys(part.events.user, len(part.users)), count_keys(part.events.item, len(part.items)), part.seen.nnz


def _side(side: Side, events: Array) -> dict[str, Any]:
    catalogued, has_events = side.since != NEVER, events > 0
    return {
        "with_events": int((side.eligible & has_events).sum()),
        "features_only": int((side.eligible & ~has_events & side.features.described).sum()),
        "with_neither": int((side.eligible & ~has_events & ~side.features.described).sum()),
        "unavailable": int((side.listed & ~side.eligible).sum()),
        "join_rate": float(events[catalogued].sum() / events.sum()) if catalogued.any() else None,
        "features": {name: int((side.features.owner == at).sum()) for at, name in enumerate(side.features.names)},
    }


def _near_duplicates(side: Side, role: str) -> str | None:
    if not is_text(side.ids):
        return None
    plain = folded(side.ids, role)
    first = positions(plain, plain)
    if not len(repeats := np.flatnonzero(first != np.arange(len(first)))):
        return None
    pair = side.ids.take([first[repeats[0]], repeats[0]]).to_pylist()
    return (
        f"{len(repeats):,} {role} differ from another only in case or spaces, such as {pair[0]!r} and "
        f"{pair[1]!r}. They stay distinct."
    )
