"""A small picture of one run's lists, for its report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from ..data.any_dataset import AnyDataset
from ..linalg.matrices import Array
from ..recommend.list_kinds import FOR_EVERYONE, FOR_ITEMS, FOR_USERS, POPULAR, RECOMMENDATIONS, SIMILAR_ITEMS, Layout
from ..recommend.lists import Lists
from ..recommend.sources import ITEM_FEATURES, SOURCES
from ..recommend.variants import own_variants
from .edition import Edition

_CURVE_STEPS = 100
_HISTORY_SHOWN = 8
_LIST_SHOWN = 10
_SHELF_SHOWN = 6
_GROUPS_SHOWN = 2  # of one list
_ITEM_QUANTILES = np.array([0.995, 0.9, 0.6])  # of items' popularity
_SAMPLED_QUANTILES = np.array([0.2, 0.5, 0.8, 0.95])  # of the length of users' histories


class SampleEntry(TypedDict):
    item: str
    source: str
    because: str | None


class Shelf(TypedDict):
    name: str  # of the list, and of its groups
    titles: Sequence[str]


class SampleItem(TypedDict):
    title: str
    shelves: Sequence[Shelf]


class SampleUser(TypedDict):
    user: int | str
    liked: int
    history: Sequence[str]  # the latest first
    list: Sequence[SampleEntry]
    shelves: NotRequired[Sequence[Shelf]]  # their named lists


class Overview(TypedDict):
    """The state folder stores these keys."""

    sources: dict[str, int]  # how many places each filled
    coverage: list[float]  # the share of the available items that some list has in its first 1, 2, ... places
    share_of_likes: list[float]  # that the most liked 0%, 1%, ... of the available items have
    share_of_places: list[float]  # likewise
    samples: list[SampleUser]
    products: NotRequired[list[SampleItem]]
    shelves: NotRequired[list[Shelf]]  # those with no owner


def overview(data: AnyDataset, edition: Edition) -> Overview:
    lists = edition.lists[RECOMMENDATIONS.name]
    users = max([lists.rows, *(edition.lists[name].rows for name in _names(edition, FOR_USERS))], key=len)
    lists = replace(lists, columns=data.items.products(lists.columns))  # so that a product counts once
    available = np.flatnonzero(data.items.eligible)
    by_popularity = available[np.argsort(-data.item_counts[available], kind="stable")]
    is_filled = lists.is_filled
    places_by_item = np.bincount(lists.columns[is_filled], minlength=len(data.items))
    sources = SOURCES[: ITEM_FEATURES + 1]  # the rest are those of other lists
    places_by_source = np.bincount(lists.sources[is_filled], minlength=len(sources))
    coverage = _items_reached(lists, len(data.items)) / max(len(available), 1)
    return Overview(
        sources=dict(zip(sources, places_by_source.tolist(), strict=True)),
        coverage=coverage.tolist(),
        share_of_likes=_cumulative_shares(data.item_counts[by_popularity]),
        share_of_places=_cumulative_shares(places_by_item[by_popularity]),
        samples=[_sample_user(data, edition, user) for user in _sampled_users(data, users)],
        products=_sample_items(data, edition),
        shelves=_shelves(data, edition, [POPULAR.name, *_names(edition, FOR_EVERYONE)], owner=None),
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


def _sampled_users(data: AnyDataset, users: Array) -> list[int]:
    """From light to heavy, then a newcomer if there is one."""
    by_activity = users[np.argsort(data.user_counts[users], kind="stable")]
    is_active = data.user_counts[by_activity] > 0
    return [*_at_quantiles(by_activity[is_active], _SAMPLED_QUANTILES), *by_activity[~is_active][:1].tolist()]


def _at_quantiles(ordered: Array, quantiles: Array) -> list[int]:
    return list(dict.fromkeys(ordered[(quantiles * len(ordered)).astype(int)].tolist())) if len(ordered) else []


def _sample_user(data: AnyDataset, edition: Edition, user: int) -> SampleUser:
    user_id = data.users.ids[user].as_py()
    history = data.of_users(np.array([user]))
    latest_first = history.liked.indices[np.argsort(history.liked_at, kind="stable")[::-1]]
    had = own_variants(history, np.arange(1), np.zeros(len(latest_first), int), latest_first)
    recommendations = edition.lists[RECOMMENDATIONS.name]
    own = recommendations.take(recommendations.rows == user)
    entries = []
    for cell in zip(*np.nonzero(own.is_filled[:, :_LIST_SHOWN]), strict=True):
        entry = SampleEntry(
            item=data.items.title(own.columns[cell]),
            source=SOURCES[own.sources[cell]],
            because=data.items.title(own.because[cell]) if own.because[cell] >= 0 else None,
        )
        entries.append(entry)
    return SampleUser(
        user=user_id.hex() if isinstance(user_id, bytes) else user_id,
        liked=len(latest_first),
        history=[data.items.title(item) for item in had[:_HISTORY_SHOWN]],
        list=entries,
        shelves=_shelves(data, edition, _names(edition, FOR_USERS), user),
    )


def _sample_items(data: AnyDataset, edition: Edition) -> list[SampleItem]:
    """From a best seller to a middling one."""
    names = [name for name in (SIMILAR_ITEMS.name, *_names(edition, FOR_ITEMS)) if name in edition.lists]
    items = max([np.empty(0, int), *(edition.lists[name].rows for name in names)], key=len)
    by_popularity = items[np.argsort(data.items.of_products(data.item_counts)[items], kind="stable")]
    sampled = _at_quantiles(by_popularity, _ITEM_QUANTILES)
    return [SampleItem(title=data.items.title(item), shelves=_shelves(data, edition, names, item)) for item in sampled]


def _names(edition: Edition, layout: Layout) -> list[str]:
    return [name for name in edition.named if edition.layout(name) == layout]


def _shelves(data: AnyDataset, edition: Edition, names: list[str], owner: int | None) -> list[Shelf]:
    """Of a list with groups, a few. With no `owner`, those of any group of users."""
    shelves = []
    for name in names:
        lists = edition.lists[name]
        named = edition.named.get(name)
        item_groups = named.item_groups.to_pylist() if named else [""]
        rows = np.arange(len(lists.rows))[:_GROUPS_SHOWN] if owner is None else np.flatnonzero(lists.rows == owner)
        for row in rows:
            user_group = named.user_groups[row].as_py() if named and owner is None else ""
            by_group = lists.columns[row].reshape(len(item_groups), -1)[:, :_SHELF_SHOWN]
            for group in np.flatnonzero(by_group[:, 0] >= 0)[:_GROUPS_SHOWN]:
                titles = [data.items.title(item) for item in by_group[group] if item >= 0]
                shelves.append(
                    Shelf(name=", ".join(filter(None, [name, user_group, item_groups[group]])), titles=titles)
                )
    return shelves
