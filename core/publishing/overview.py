"""A small picture of one run's lists, for its report."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from ..data.any_dataset import AnyDataset
from ..linalg.matrices import Array
from ..recommend.lists import Lists
from ..recommend.recommender import SOURCES

_CURVE_STEPS = 100
_HISTORY_SHOWN = 8
_LIST_SHOWN = 10
_SAMPLED_QUANTILES = np.array([0.2, 0.5, 0.8, 0.95])  # of the length of users' histories


class SampleEntry(TypedDict):
    item: str
    source: str
    because: str | None


class SampleUser(TypedDict):
    user: int | str
    liked: int
    history: Sequence[str]  # the latest first
    list: Sequence[SampleEntry]


class Overview(TypedDict):
    """The state folder stores these keys."""

    sources: dict[str, int]  # how many places each filled
    coverage: list[float]  # the share of the available items that some list has in its first 1, 2, ... places
    share_of_likes: list[float]  # that the most liked 0%, 1%, ... of the available items have
    share_of_places: list[float]  # likewise
    samples: list[SampleUser]


def overview(data: AnyDataset, lists: Lists) -> Overview:
    available = np.flatnonzero(data.items.eligible)
    by_popularity = available[np.argsort(-data.item_counts[available], kind="stable")]
    is_filled = lists.is_filled
    places_by_item = np.bincount(lists.columns[is_filled], minlength=len(data.items))
    places_by_source = np.bincount(lists.sources[is_filled], minlength=len(SOURCES))
    coverage = _items_reached(lists, len(data.items)) / max(len(available), 1)
    return Overview(
        sources=dict(zip(SOURCES, places_by_source.tolist(), strict=True)),
        coverage=coverage.tolist(),
        share_of_likes=_cumulative_shares(data.item_counts[by_popularity]),
        share_of_places=_cumulative_shares(places_by_item[by_popularity]),
        samples=[_sample_user(data, lists, row) for row in _sampled_rows(data, lists)],
    )


def _cumulative_shares(counts: Array) -> list[float]:
    """From 0 to 1, at even steps along the counts."""
    totals = np.append(0, np.cumsum(counts))
    shares = totals / max(totals[-1], 1)
    steps = np.linspace(0, len(counts), _CURVE_STEPS + 1)
    return np.interp(steps, np.arange(len(totals)), shares).round(4).tolist()


def _items_reached(lists: Lists, item_count: int) -> Array:
    """How many distinct items the lists hold in their first 1, 2, ... places."""
    is_reached = np.zeros(item_count, bool)
    counts = []
    for items in lists.columns.T:
        is_reached[items[items >= 0]] = True
        counts.append(np.count_nonzero(is_reached))
    return np.array(counts)


def _sampled_rows(data: AnyDataset, lists: Lists) -> list[int]:
    """Users from light to heavy, then a newcomer if there is one."""
    counts = data.user_counts[lists.rows]
    by_activity = np.argsort(counts, kind="stable")
    active = by_activity[counts[by_activity] > 0]
    newcomers = by_activity[counts[by_activity] == 0]
    rows = []
    if len(active):
        rows += active[(_SAMPLED_QUANTILES * len(active)).astype(int)].tolist()
    rows += newcomers[:1].tolist()
    return list(dict.fromkeys(rows))


def _sample_user(data: AnyDataset, lists: Lists, row: int) -> SampleUser:
    user = int(lists.rows[row])
    user_id = data.users.ids[user].as_py()
    history = data.of_users(np.array([user]))
    latest_first = history.liked.indices[np.argsort(history.liked_at, kind="stable")[::-1]]
    entries = []
    for place in np.flatnonzero(lists.columns[row, :_LIST_SHOWN] >= 0):
        because = lists.because[row, place]
        entry = SampleEntry(
            item=data.items.name(lists.columns[row, place]),
            source=SOURCES[lists.sources[row, place]],
            because=data.items.name(because) if because >= 0 else None,
        )
        entries.append(entry)
    return SampleUser(
        user=user_id.hex() if isinstance(user_id, bytes) else user_id,
        liked=len(latest_first),
        history=[data.items.name(item) for item in latest_first[:_HISTORY_SHOWN]],
        list=entries,
    )
