"""What an edition's list holds for one owner, and why it lacks an item."""

from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from ..data.side import Side
from ..errors import InputError, suggestion
from ..linalg.matrices import Array
from ..recommend import named_lists
from ..recommend.explanation import why_barred, why_crowded_out
from ..recommend.list_kinds import FOR_EVERYONE, FOR_USERS, OF_USERS
from ..recommend.list_rules import ListRules
from ..recommend.recommender import Recommender
from ..recommend.sources import SOURCES
from ..settings import fold
from .edition import Edition

_BY_KIND = {
    "buy_again": "from how often and how lately they had it",
    "audience": "from the items that they have had",
    "popular": "from recent sales",
    "trending": "from the rise in its sales",
    "new_arrivals": "from its first sales, and those of items like it",
}
_BY_SOURCE = {
    "history": "from their history",
    "user_features": "from their attributes",
    "popular": "from popularity",
    "item_features": "from its features, or those of the item asked about",
    "baskets": "from shared baskets",
    "likeness": "from likeness in users and features",
}


class ExplainedEntry(TypedDict):
    item_group: str
    position: int
    item: str  # in an audience, a user
    score: float
    source: str
    because: str | None


class ListExplanation(TypedDict):
    """`explain --list --json` prints these keys."""

    list: str
    owner: str
    items: list[ExplainedEntry]
    absent: NotRequired[str]


def explain_list(
    recommender: Recommender, edition: Edition, name: str, owner_id: str, item_id: str | None
) -> ListExplanation:
    known = [each for each in recommender.rules.lists if each in edition.named]
    if name not in known:
        raise InputError(f"The live run has no list '{name}' of [lists]. {suggestion(name, known)}")
    rules = recommender.rules.lists[name]
    data = recommender.data
    members = data.users if rules.settings.layout == OF_USERS else data.items
    owner, owner_name = _owner(recommender, edition, name, owner_id)
    asked = None if item_id is None else int(members.require([item_id], rules.settings.layout.member.role)[0])
    explanation = ListExplanation(list=name, owner=owner_name, items=_entries(edition, name, owner, members, asked))
    if owner not in edition.lists[name].rows:
        explanation["absent"] = "This owner gets no list: it is unavailable, or outside the rules."
    elif asked is not None and not explanation["items"]:
        explanation["absent"] = _why_absent(recommender, edition, name, owner, asked)
    return explanation


def _owner(recommender: Recommender, edition: Edition, name: str, owner_id: str) -> tuple[int, str]:
    layout = edition.layout(name)
    if layout == FOR_EVERYONE:
        groups = edition.named[name].user_groups.to_pylist()
        for group, spelled in enumerate(groups):
            if fold(spelled) == fold(owner_id):
                return group, spelled
        advice = suggestion(owner_id, groups) if groups != [""] else "It has no owner, so name none."
        raise InputError(f"lists.{name} has no group '{owner_id}'. {advice}")
    role, side = ("user", recommender.data.users) if layout == FOR_USERS else ("item", recommender.data.items)
    owner = int(side.require([owner_id], role)[0])
    return owner, side.name(owner)


def _entries(edition: Edition, name: str, owner: int, members: Side, asked: int | None) -> list[ExplainedEntry]:
    named = edition.named[name]
    lists = edition.lists[name]
    own = lists.take(lists.rows == owner)
    entries = []
    for cell in zip(*np.nonzero(own.is_filled if asked is None else own.columns == asked), strict=True):
        group, place = divmod(int(cell[1]), own.length // len(named.item_groups))
        source = SOURCES[own.sources[cell]]
        entry = ExplainedEntry(
            item_group=named.item_groups[group].as_py(),
            position=place + 1,
            item=members.name(own.columns[cell]),
            score=float(own.scores[cell]),
            source=source if source == "pinned" else _BY_KIND.get(named.settings.kind, _BY_SOURCE[source]),
            because=members.name(own.because[cell]) if own.because[cell] >= 0 else None,
        )
        entries.append(entry)
    return entries


def _why_absent(recommender: Recommender, edition: Edition, name: str, owner: int, item: int) -> str:
    rules = recommender.rules.lists[name]
    settings = rules.settings
    owners = np.array([owner])
    data = recommender.data
    if settings.layout == OF_USERS:
        if item not in recommender.scope.audience_users:
            return "They may stand in no audience: they are unavailable, or outside [users] or the rules."
        return _why_barred_to_user(recommender, item, owner, recommender.options.repeat_items) or "Others score higher."

    if barred := _why_barred(recommender, rules, owners, item):
        return barred
    product = data.items.products(np.array([item]))
    if settings.kind == "buy_again" and product[0] not in data.of_users(owners).liked.indices:
        return "The user has not had it."
    if not rules.may_hold(len(data.items))[item]:
        return "It is not among the list's `items`, or has no value for `per`."
    for other in settings.not_in:
        if other in edition.lists and product[0] in data.items.products(_held(edition, other, name, owner)):
            return f"It is in {other}, which `not_in` names."
    shown = edition.named[name].shown
    if shown is not None and product[0] in data.items.products(shown[owners].indices):
        return "It was in this list within `no_repeat_days`."
    listed = _held(edition, name, name, owner)
    if rules.item_groups:
        listed = listed[rules.item_groups.of[listed] == rules.item_groups.of[item]]
    if crowded_out := why_crowded_out(data.items, rules.groups, rules.cap, item, listed):
        return crowded_out
    if settings.kind == "new_arrivals" and not named_lists.chart_of(recommender, rules).scores(owners)[0, product[0]]:
        return "It is not new."
    return "Others scored higher when the list was last renewed." if settings.is_held else "Others score higher."


def _why_barred(recommender: Recommender, rules: ListRules, owners: Array, item: int) -> str | None:
    layout = rules.settings.layout
    if layout == FOR_USERS:
        return _why_barred_to_user(recommender, owners[0], item, repeats=rules.settings.kind == "buy_again")
    if layout == FOR_EVERYONE:
        return why_barred(recommender, named_lists.group_limits(recommender, rules, owners), item, "")
    return why_barred(recommender, recommender.item_limits(owners), item, "It is the same product.")


def _why_barred_to_user(recommender: Recommender, user: int, item: int, repeats: bool) -> str | None:
    """The user's events are fetched, since they may lie on a cluster."""
    users = np.array([user])
    own = replace(recommender, data=recommender.data.of_users(users), rules=recommender.rules.of_users(users))
    first = np.arange(1)
    limits = replace(own.limits(first), excluded=own.excluded(first, repeats))
    return why_barred(own, limits, item, "The user has had it, or returned it, or rules.exclude lists this pair.")


def _held(edition: Edition, name: str, asking: str, owner: int) -> Array:
    """The items of a list that has this owner of the `asking` list, or no owner."""
    lists = edition.lists[name]
    has_owners = edition.layout(name).owner == edition.layout(asking).owner and len(lists.rows) > 1
    columns = lists.columns[lists.rows == owner] if has_owners else lists.columns
    return columns[columns >= 0]
