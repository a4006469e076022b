"""Why a user's list holds an item, or why it does not."""

from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from ..data.features import Features, idf
from ..data.partitioned import map_partitions
from ..linalg.matrices import Array, Sparse, contains, dense, scale_columns, unit_rows
from ..ranking.top_n import Shortlisting
from . import reasons
from .recommender import HISTORY, ITEM_FEATURES, SOURCES, Recommender

_GROUNDS_SHOWN = 3
_USER_FEATURES_SHOWN = 20


class Reason(TypedDict):
    item: str  # one that the user liked
    share: float  # of all that the user's history adds to the score


class ExplainedItem(TypedDict):
    position: NotRequired[int]  # these three only if the list holds it
    score: NotRequired[float]
    source: NotRequired[str]
    item: str
    because: list[Reason]
    shared_features: list[str]  # with the items that the user liked


class Explanation(TypedDict):
    """`explain --json` prints these keys."""

    user: str
    liked: int
    user_features: list[str]
    items: list[ExplainedItem]
    absent: NotRequired[str]  # why there is no list, or why it lacks the item asked about


def explain(recommender: Recommender, user_id: str, item_id: str | None = None) -> Explanation:
    """Of the user's whole list, or of one item whether it is listed or not."""
    users = recommender.data.users.require([user_id], "user")
    (explanation,) = map_partitions(recommender, _explained, users, item_id)
    return explanation


def _explained(recommender: Recommender, users: Array, item_id: str | None) -> Explanation:
    """Here and below, `users` holds the one user."""
    data = recommender.data
    features = data.users.features
    explanation = Explanation(
        user=data.users.name(users[0]),
        liked=data.liked[users].nnz,
        user_features=_distinct_labels(features, features.matrix[users].indices)[:_USER_FEATURES_SHOWN],
        items=[],
    )
    if users[0] not in recommender.users:
        explanation["absent"] = "This user gets no list: they are unavailable, or not in rules.score_users."
        return explanation

    lists = recommender.recommendations(users)
    listed = lists.columns[0]
    asked = None if item_id is None else int(data.items.require([item_id], "item")[0])
    if asked is not None and asked not in listed:
        explanation["items"].append(_grounds(recommender, users, asked, is_personal=True))
        explanation["absent"] = _why_absent(recommender, users, asked, listed)
        return explanation

    is_shown = listed >= 0 if asked is None else listed == asked
    for place in np.flatnonzero(is_shown).tolist():
        source = lists.sources[0, place]
        grounds = _grounds(recommender, users, listed[place], is_personal=source in (HISTORY, ITEM_FEATURES))
        score = float(lists.scores[0, place])
        explanation["items"].append({"position": place + 1, "score": score, "source": SOURCES[source], **grounds})
    return explanation


def _grounds(recommender: Recommender, users: Array, item: int, is_personal: bool) -> ExplainedItem:
    data = recommender.data
    history = reasons.liked_history(recommender.warm, data.liked, users)
    grounds = ExplainedItem(item=data.items.name(item), because=[], shared_features=[])
    if is_personal and history.nnz:
        grounds["because"] = _strongest_reasons(recommender, history, item)
        grounds["shared_features"] = _shared_features(data.items.features, history.indices, item)
    return grounds


def _strongest_reasons(recommender: Recommender, history: Sparse, item: int) -> list[Reason]:
    """The liked items that add most to the score. An unavailable one is never named."""
    items = recommender.data.items
    effects = reasons.effects(recommender.warm, history, item)
    if effects is None:
        return []
    may_be_named = (effects > 0) & items.eligible[history.indices]
    by_effect = np.argsort(-effects, kind="stable")
    strongest = by_effect[may_be_named[by_effect]][:_GROUNDS_SHOWN]
    total = effects.clip(0).sum()
    return [Reason(item=items.name(history.indices[at]), share=float(effects[at] / total)) for at in strongest]


def _shared_features(features: Features, liked: Array, item: int) -> list[str]:
    """The feature values that add most to the item's IDF-weighted cosines with the liked items."""
    rows = unit_rows(scale_columns(features.matrix[[item, *liked]], idf(features.matrix)))
    overlap = dense(rows[[0]])[0] * rows[1:].sum(axis=0)
    strongest = np.argsort(-overlap, kind="stable")[: 2 * _GROUNDS_SHOWN]  # several columns may share a label
    return _distinct_labels(features, strongest[overlap[strongest] > 0])[:_GROUNDS_SHOWN]


def _distinct_labels(features: Features, columns: Array) -> list[str]:
    return list(dict.fromkeys(features.column_label(column) for column in columns))


def _why_absent(recommender: Recommender, users: Array, item: int, listed: Array) -> str:
    data = recommender.data
    items = data.items
    rules = recommender.rules
    limits = recommender.limits(users)
    allowed = limits.allowed.copy()
    if limits.permitted:
        allowed &= dense(limits.permitted.cells(slice(None)))[0] > 0

    if not items.listed[item]:
        return "It is not in the catalogue."
    if not items.eligible[item]:
        return "It is unavailable."
    if not allowed[item]:
        return "rules.segment_items does not allow it for this user's segment."
    if rules.excluded is not None and contains(rules.excluded, users, np.array([item]))[0]:
        return "rules.exclude lists this pair."
    if data.users.are_items and items.find(data.users.ids.take(users), "user")[0] == item:
        return "It is the user themselves."
    if item in limits.excluded.indices:
        return "The user has already seen it."

    allowed[limits.excluded.indices] = False
    ahead = _items_ahead(recommender, users, item, allowed)
    if ahead is None:
        return "No scorer puts it high enough to be one of this user's candidates."
    reason = f"It ranks number {ahead + 1:,} for this user, and the list holds {len(listed)}."
    if _is_group_full(recommender, item, listed):
        return f"{reason} rules.variety allows only {rules.cap} of its group, and better ones took those places."
    if ahead < len(listed):
        return f"{reason} Its place is reserved for a new item."
    return reason


def _items_ahead(recommender: Recommender, users: Array, item: int, candidates: Array) -> int | None:
    """How many candidates outrank the item. Each is ranked in the first tier that knows both it and the user.

    None if that tier is a ranker that never considered the item.
    """
    tiers = recommender.tiers(users)
    ahead = 0
    for tier in tiers:
        is_last = tier is tiers[-1]  # which takes all that are left
        in_tier = candidates if is_last else candidates & tier.known(0)[0] & tier.known(1)
        if isinstance(tier, Shortlisting):
            limits = replace(recommender.limits(users), allowed=in_tier)
            ((_, shortlist),) = tier.shortlists(recommender.options.top_n, limits)
            scores = shortlist.row(0)
            if in_tier[item] and not scores[item]:
                return None
        else:
            scores = tier.row(0)
        if recommender.lists_positive_scores_only and not is_last:
            in_tier = in_tier & (scores > 0)
        if in_tier[item]:
            wins_tie = (scores == scores[item]) & (np.arange(len(scores)) < item)
            outranks = (scores > scores[item]) | wins_tie
            return ahead + int((in_tier & outranks).sum())
        ahead += int(in_tier.sum())
        candidates = candidates & ~in_tier
    return ahead


def _is_group_full(recommender: Recommender, item: int, listed: Array) -> bool:
    groups = recommender.rules.groups
    if groups is None or groups[item] < 0:
        return False
    listed_groups = groups[listed[listed >= 0]]
    return int(np.count_nonzero(listed_groups == groups[item])) >= recommender.rules.cap
