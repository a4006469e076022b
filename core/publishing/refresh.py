"""Bringing an edition up to date. The result is that of rescoring everyone, for the work that a change can reach.

Skipping a list is exact because a score depends only on its owner's and its member's inputs. If the owner and all
members are unchanged, so are their scores and their order, and only a changed item could displace one of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..linalg.matrices import Array
from ..models.baselines.popular import FittedPopular
from ..recommend.list_kinds import AUDIENCES, POPULAR, RECOMMENDATIONS, SEGMENT_POPULAR, SIMILAR_ITEMS
from ..recommend.lists import Lists, concatenated
from ..recommend.recommender import HISTORY, ITEM_FEATURES, Recommender
from .edition import Edition
from .fingerprints import changed

# float32 sums differ by about a tenth of this when the same products are blocked in another way.
_SAME_SCORE = 1e-4
_NEAR_SCORE = 1e-3


@dataclass(frozen=True)
class Change:
    retired: Array | None  # the owners whose old lists end; None for all of them
    lists: Lists  # the lists that begin


def whole_edition(edition: Edition) -> dict[str, Change]:
    """The changes that replace every stored list, whatever it holds."""
    return {name: Change(None, lists) for name, lists in edition.lists.items()}


def next_edition(recommender: Recommender, old: Edition) -> tuple[Edition, dict[str, Change]]:
    """`recommender` is the old edition's, `on` newer data."""
    new = Edition.of(recommender, {})
    changed_users = changed(new.user_prints, old.user_prints)
    changed_items = changed(new.item_prints, old.item_prints)
    entrants = _offering_only(recommender, changed_items)

    def stale(name: str, owners: Array, changed_owners: Array, best_entrant: Callable[[Array, int], Lists]) -> Array:
        lists = old.lists[name]
        has_changed_member = (changed_items[lists.columns] & (lists.columns >= 0)).any(axis=1)
        untouched = lists.take(np.isin(lists.rows, owners) & ~changed_owners[lists.rows] & ~has_changed_member)
        if len(untouched.rows) and entrants.data.items.eligible.any():
            untouched = untouched.take(~_enters(best_entrant(untouched.rows, 1), untouched))
        return np.setdiff1d(owners, untouched.rows, assume_unique=True)

    users = recommender.users
    if not (_items_can_reorder(recommender) and changed_items.any()):
        users = stale(RECOMMENDATIONS.name, users, changed_users, entrants.recommendations)
    items = recommender.similar_item_rows
    # Without factors, similarity comes from the items' users, so any user's events can move it.
    if recommender.warm.IS_LATENT or not (changed_users.any() or changed_items.any()):
        items = stale(SIMILAR_ITEMS.name, items, changed_items, entrants.similar_items)

    popular, segment_popular = recommender.popular(), recommender.segment_popular()
    rescored = {  # each kind's fresh lists, and all who should have one
        RECOMMENDATIONS.name: (recommender.recommendations(users, reasons=True), recommender.users),
        SIMILAR_ITEMS.name: (recommender.similar_items(items), recommender.similar_item_rows),
        AUDIENCES.name: (recommender.audiences(recommender.audience_items), recommender.audience_items),
        POPULAR.name: (popular, popular.rows),
        SEGMENT_POPULAR.name: (segment_popular, segment_popular.rows),
    }
    comparable = dict(old.lists)
    if not new.segment_names.equals(old.segment_names):  # unlike users and items, segments are numbered anew
        comparable.pop(SEGMENT_POPULAR.name, None)
    lists, changes = {}, {}
    for name, (fresh, owners) in rescored.items():
        if name in comparable:
            lists[name], changes[name] = _merged(comparable[name], fresh, owners)
        else:
            lists[name], changes[name] = fresh, Change(None, fresh)
    return replace(new, lists=lists), changes


def _offering_only(recommender: Recommender, items: Array) -> Recommender:
    data = recommender.data
    narrowed = data.with_sides(data.users, replace(data.items, eligible=data.items.eligible & items))
    return replace(recommender, data=narrowed, options=recommender.options.but(new_item_slots=0))


def _items_can_reorder(recommender: Recommender) -> bool:
    """Whether an item can change a user's list without outscoring its last entry."""
    options = recommender.options
    return options.repeat_items or options.new_item_slots > 0 or isinstance(recommender.warm, FittedPopular)


def _enters(entrant: Lists, lists: Lists) -> Array:
    """Whether each owner's best changed item might make its list."""
    tier = _tier(entrant.sources[:, 0])
    last_tier = _tier(lists.sources[:, -1])
    last_score = lists.scores[:, -1]
    has_room = lists.columns[:, -1] < 0
    outscores = (tier == last_tier) & (entrant.scores[:, 0] >= last_score - _NEAR_SCORE * np.abs(last_score))
    return (entrant.columns[:, 0] >= 0) & (has_room | (tier < last_tier) | outscores)


def _tier(sources: Array) -> Array:
    return np.where(sources == ITEM_FEATURES, HISTORY, sources)  # the two are ranked together


def _merged(old: Lists, fresh: Lists, owners: Array) -> tuple[Lists, Change]:
    """A fresh list that equals the old one in every column is not written again."""
    _, old_places, fresh_places = np.intersect1d(old.rows, fresh.rows, assume_unique=True, return_indices=True)
    before, after = old.take(old_places), fresh.take(fresh_places)
    same = (before.columns == after.columns) & (before.sources == after.sources) & (before.because == after.because)
    same &= np.isclose(before.scores, after.scores, rtol=_SAME_SCORE, atol=0)
    begun = fresh.take(~np.isin(fresh.rows, after.rows[same.all(axis=1)]))
    stays = np.isin(old.rows, owners) & ~np.isin(old.rows, begun.rows)
    whole = concatenated([old.take(stays), begun])
    return whole.take(np.argsort(whole.rows, kind="stable")), Change(old.rows[~stays], begun)
