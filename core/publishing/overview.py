"""A small picture of one run's lists, for its report."""

from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..recommend.lists import Lists
from ..recommend.recommender import SOURCES

_POINTS, _HISTORY_SHOWN = 100, 8


def overview(data: Dataset, lists: Lists) -> dict[str, Any]:
    listed = lists.columns >= 0
    exposure = np.bincount(lists.columns[listed], minlength=len(data.items))
    by_popularity = np.flatnonzero(data.items.eligible)[
        np.argsort(-data.item_counts[data.items.eligible], kind="stable")
    ]

    def curve(counts: np.ndarray) -> list[float]:
        total = np.append(0, np.cumsum(counts[by_popularity]))
        return (
            np.interp(np.linspace(0, len(total) - 1, _POINTS + 1), np.arange(len(total)), total / max(total[-1], 1))
            .round(4)
            .tolist()
        )

    first_place = np.full(len(data.items), lists.columns.shape[1])
    for place in reversed(range(lists.columns.shape[1])):
        first_place[lists.columns[listed[:, place], place]] = place
    reached = np.cumsum(np.bincount(first_place, minlength=lists.columns.shape[1] + 1))[:-1]
    return {
        "sources": dict(zip(SOURCES, np.bincount(lists.sources[listed], minlength=len(SOURCES)).tolist(), strict=True)),
        "coverage": (reached / max(len(by_popularity), 1)).tolist(),
        "share_of_likes": curve(data.item_counts),
        "share_of_places": curve(exposure),
        "samples": [_sample(data, lists, place) for place in _sampled(data, lists)],
    }


def _sampled(data: Dataset, lists: Lists) -> list[int]:
    """A newcomer if there is one, then users from light to heavy."""
    counts = data.user_counts[lists.rows]
    order = np.argsort(counts, kind="stable")
    active = order[counts[order] > 0]
    spread = active[(np.array([0.2, 0.5, 0.8, 0.95]) * len(active)).astype(int)] if len(active) else active
    return list(dict.fromkeys([*spread.tolist(), *order[counts[order] == 0][:1].tolist()]))


def _sample(data: Dataset, lists: Lists, place: int) -> dict[str, Any]:
    user, items = int(lists.rows[place]), data.items
    own = data.of_users(np.array([user]))
    latest = own.liked.indices[np.argsort(own.liked_at, kind="stable")[::-1]]
    key = data.users.ids[user].as_py()
    return {
        "user": key.hex() if isinstance(key, bytes) else key,
        "liked": len(latest),
        "history": [items.name(item) for item in latest[:_HISTORY_SHOWN]],
        "list": [
            {
                "item": items.name(item),
                "source": SOURCES[source],
                "because": items.name(because) if because >= 0 else None,
            }
            for item, source, because in zip(
                lists.columns[place, :10], lists.sources[place], lists.because[place], strict=False
            )
            if item >= 0
        ],
    }
