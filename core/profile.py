"""What a dataset holds, and what a run on it will take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .data.columns import folded, is_text, positions
from .data.dataset import Dataset, Side
from .data.times import NEVER
from .linalg.matrices import row_counts
from .models.base import Model
from .models.hybrid_svd import HybridSVD
from .settings import ListOptions

_PROCESS_BYTES, _BYTES_PER_EVENT, _BYTES_PER_PLACE = 0.5 * 2**30, 75, 30


def profile(data: Dataset, options: ListOptions, models: Sequence[Model]) -> dict[str, Any]:
    sides = {
        "users": (data.users, row_counts(data.seen) > 0, data.events.user),
        "items": (data.items, data.item_has_events, data.events.item),
    }
    users, items, new_items = (
        data.users.eligible.sum(),
        data.items.eligible.sum(),
        (data.items.eligible & ~data.item_has_events).sum(),
    )
    audiences = {"all": items, "new": new_items, "none": 0}[options.audiences]
    similar = options.top_n if options.similar_items is None else options.similar_items
    rows = {
        "recommendations": int(users * min(options.top_n, items)),
        "similar_items": int((data.items.listed.sum() if options.substitutes else items) * min(similar, items)),
        "audiences": int(audiences * min(options.audience or options.top_n, users)),
    }
    largest = max(model.memory(data) for model in models or [HybridSVD(rank=256)])
    memory = _PROCESS_BYTES + _BYTES_PER_EVENT * len(data.events.user) + _BYTES_PER_PLACE * sum(rows.values()) + largest
    return {
        "events": len(data.events.user),
        "pairs": data.seen.nnz,
        "liked_pairs": data.liked.nnz,
        **{role: _side(*side) for role, side in sides.items()},
        "dropped": dict(data.dropped),
        "notes": [
            *data.notes,
            *(note for role, (side, _, _) in sides.items() if (note := _near_duplicates(side, role))),
        ],
        "output_rows": rows,
        "memory_gb": round(memory / 2**30, 1),
    }


def _side(side: Side, has_events: np.ndarray, members: np.ndarray) -> dict[str, Any]:
    catalogued = side.since != NEVER
    return {
        "with_events": int((side.eligible & has_events).sum()),
        "features_only": int((side.eligible & ~has_events & side.features.described).sum()),
        "with_neither": int((side.eligible & ~has_events & ~side.features.described).sum()),
        "unavailable": int((side.listed & ~side.eligible).sum()),
        "join_rate": float(catalogued[members].mean()) if catalogued.any() else None,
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
