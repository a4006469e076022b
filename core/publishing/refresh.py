"""Bringing an edition up to date. The result is that of rescoring everyone, for the work that a change can reach.

Skipping a list is exact because a score depends only on its owner's and its member's inputs. If the owner and all
members are unchanged, so are their scores and their order, and only a changed item could displace one of them.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..linalg.matrices import Array
from ..recommend import named_lists
from ..recommend.list_kinds import FOR_USERS, LISTS, RECOMMENDATIONS, SEGMENT, SIMILAR_ITEMS, ListKind
from ..recommend.lists import Lists, concatenated
from ..recommend.recommender import Recommender
from ..recommend.sources import HISTORY, ITEM_FEATURES
from .edition import Edition, named_lists_of_no_user, scored
from .fingerprints import changed

# float32 sums differ by about a tenth of this when the same products are blocked in another way.
_SAME_SCORE = 1e-4
_NEAR_SCORE = 1e-3  # an item this close to a list's last score is taken to enter it


@dataclass(frozen=True)
class Change:
    retired: Array | None  # the owners whose old lists end; None for all of them
    lists: Lists  # the lists that begin


def whole_edition(edition: Edition) -> dict[str, Change]:
    """The changes that replace every stored list, whatever it holds."""
    return {name: Change(None, lists) for name, lists in edition.lists.items()}


def next_edition(recommender: Recommender, old: Edition) -> tuple[Edition, dict[str, Change]]:
    """The new edition, and what to write of each kind. `recommender` is the old edition's, `on` newer data."""
    new = Edition.of(recommender, {})
    changed_users = changed(new.user_prints, old.user_prints)
    changed_items = changed(new.item_prints, old.item_prints)
    scope = recommender.scope

    def stale(kind: ListKind) -> Array:
        owners = kind.owners(scope)
        if not _has_same_shape(kind.name, new, old):
            return owners
        unaffected = _unaffected_owners(kind, recommender, old.lists[kind.name], owners, changed_users, changed_items)
        return np.setdiff1d(owners, unaffected, assume_unique=True)

    lists = {}
    changes = {}

    def merge(fresh: dict[str, Lists]) -> None:
        for name, rescored in fresh.items():
            if _has_same_shape(name, new, old):
                lists[name], changes[name] = _merged(old.lists[name], rescored, scope.owners(name))
            else:
                lists[name], changes[name] = rescored, Change(None, rescored)

    merge({name: scored(kind, recommender, stale(kind)) for name, kind in LISTS.items() if kind != RECOMMENDATIONS})
    merge(named_lists_of_no_user(recommender, lists))

    # All of a user's lists are made together, since one may leave out what another holds.
    named = named_lists.names_with(recommender, FOR_USERS)
    common = named_lists.common_columns(recommender, lists)
    changed_common = {name for name in common if changes[name].retired is None or len(changes[name].retired)}
    if named and (changed_items.any() or any(_has_new_rules(name, new, old, changed_common) for name in named)):
        users = scope.users
    else:
        users = stale(RECOMMENDATIONS)
        for name in named:
            users = np.union1d(
                users, scope.users[changed_users[scope.users] | ~np.isin(scope.users, old.lists[name].rows)]
            )
    merge(named_lists.user_lists(recommender, users, common))
    return replace(new, lists=lists), changes


def _has_same_shape(name: str, new: Edition, old: Edition) -> bool:
    """Whether the old lists can be compared with new ones. Unlike users and items, groups are numbered anew."""
    if name in new.named:
        return new.named[name].has_shape_of(old.named.get(name))
    return name in old.lists and (LISTS[name].owner != SEGMENT or new.segment_names.equals(old.segment_names))


def _has_new_rules(name: str, new: Edition, old: Edition, changed_common: set[str]) -> bool:
    if not _has_same_shape(name, new, old) or new.named[name].fingerprint != old.named[name].fingerprint:
        return True
    others = set(new.named[name].settings.not_in)
    return bool(others & (changed_common | (old.named.keys() - new.named.keys())))


def _unaffected_owners(
    kind: ListKind, recommender: Recommender, old: Lists, owners: Array, changed_users: Array, changed_items: Array
) -> Array:
    """Those of `owners` whose old list is sure to be what rescoring would give."""
    if not _may_skip_lists(kind, recommender, changed_users, changed_items):
        return np.empty(0, int)
    assert kind.owner is not None
    changed_owners = changed_users if kind.owner.role == "user" else changed_items
    has_changed_member = (changed_items[old.columns] & old.is_filled).any(axis=1)
    untouched = old.take(np.isin(old.rows, owners) & ~changed_owners[old.rows] & ~has_changed_member)

    entrants = _offering_only(recommender, changed_items)
    if not len(untouched.rows) or not entrants.data.items.eligible.any():
        return untouched.rows
    best_entrant = kind.score(entrants, untouched.rows, n=1, reasons=False)
    return untouched.rows[~_might_enter(best_entrant, untouched, kind)]


def _may_skip_lists(kind: ListKind, recommender: Recommender, changed_users: Array, changed_items: Array) -> bool:
    """Whether the argument at the top of this file holds. Kinds that are not named here are always rescored whole."""
    model = recommender.warm
    options = recommender.options
    if recommender.rules.variants and changed_items.any():  # one variant may take another's place
        return False
    if kind == RECOMMENDATIONS:
        # Repeats are scaled by the user's best score, and reserved places are filled apart from the rest.
        items_can_reorder = options.repeat_items or options.new_item_slots > 0 or model.items_can_reorder
        items_can_reorder |= recommender.rules.arms is not None  # entrants are tried with one model only
        return not (items_can_reorder and changed_items.any())
    if kind == SIMILAR_ITEMS:
        has_any_change = changed_users.any() or changed_items.any()
        return not (model.similar_items_follow_events and has_any_change)
    return False


def _offering_only(recommender: Recommender, items: Array) -> Recommender:
    """As if only the flagged items were available."""
    data = recommender.data
    narrowed = data.with_sides(data.users, replace(data.items, eligible=data.items.eligible & items))
    return replace(recommender, data=narrowed, options=recommender.options.but(new_item_slots=0))


def _might_enter(entrant: Lists, lists: Lists, kind: ListKind) -> Array:
    """Whether each owner's best changed item might make its list."""
    tier = _tier(entrant.sources[:, 0], kind)
    last_tier = _tier(lists.sources[:, -1], kind)
    last_score = lists.scores[:, -1]
    has_room = lists.columns[:, -1] < 0
    outscores = (tier == last_tier) & (entrant.scores[:, 0] >= last_score - _NEAR_SCORE * np.abs(last_score))
    return (entrant.columns[:, 0] >= 0) & (has_room | (tier < last_tier) | outscores)


def _tier(sources: Array, kind: ListKind) -> Array:
    """Only a list that publishes its sources has anything but the tier's number there."""
    return np.where(sources == ITEM_FEATURES, HISTORY, sources) if kind.has_reasons else sources  # ranked together


def _merged(old: Lists, fresh: Lists, owners: Array) -> tuple[Lists, Change]:
    """The lists of all `owners`, and the change from `old`. A fresh list that equals the old one is not written."""
    begun = fresh.take(~np.isin(fresh.rows, _owners_of_equal_lists(old, fresh)))
    stays = np.isin(old.rows, owners) & ~np.isin(old.rows, begun.rows)
    merged = concatenated([old.take(stays), begun])
    by_owner = np.argsort(merged.rows, kind="stable")
    return merged.take(by_owner), Change(old.rows[~stays], begun)


def _owners_of_equal_lists(old: Lists, fresh: Lists) -> Array:
    owners, old_places, fresh_places = np.intersect1d(old.rows, fresh.rows, assume_unique=True, return_indices=True)
    before = old.take(old_places)
    after = fresh.take(fresh_places)
    same = before.columns == after.columns
    same &= before.sources == after.sources
    same &= before.because == after.because
    same &= np.isclose(before.scores, after.scores, rtol=_SAME_SCORE, atol=0)
    return owners[same.all(axis=1)]
