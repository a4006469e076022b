"""Why a user's list holds an item, or why it does not."""

from typing import NotRequired, TypedDict

import numpy as np

from ..data.features import Features, idf
from ..data.partitioned import map_partitions
from ..data.side import Side
from ..linalg.matrices import Array, Sparse, dense, scale_columns, unit_rows
from ..ranking.top_n import Limits, Shortlisting
from . import reasons
from .recommender import Recommender
from .sources import HISTORY, ITEM_FEATURES, SOURCES
from .variants import own_variants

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
    arm: NotRequired[str]  # in the experiment
    absent: NotRequired[str]  # why there is no list, or why it lacks the item asked about


def explain(recommender: Recommender, user_id: str, item_id: str | None = None) -> Explanation:
    """Of the user's whole list, or of one item whether it is listed or not."""
    users = recommender.data.users.require([user_id], "user")
    ((served, _),) = recommender.by_arm(users)
    (explanation,) = map_partitions(served, _explained, users, item_id)
    if (arms := recommender.rules.arms) and arms.of[users[0]] >= 0:
        explanation["arm"] = arms.names[arms.of[users[0]]]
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
    if users[0] not in recommender.scope.recommended_users:
        explanation["absent"] = (
            "This user gets no list: see `available`, rules.score_users, `top_n` and the arm `none`."
        )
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
    if is_personal and history.nnz and not recommender.rules.given:
        grounds["because"] = _strongest_reasons(recommender, users, history, item)
        grounds["shared_features"] = _shared_features(data.items.features, history.indices, item)
    return grounds


def _strongest_reasons(recommender: Recommender, users: Array, history: Sparse, item: int) -> list[Reason]:
    """The liked items that add most to the score. An unavailable one is never named."""
    items = recommender.data.items
    effects = reasons.effects(recommender.warm, history, items.products(np.array([item]))[0])
    if effects is None:
        return []
    had = own_variants(recommender.data, users, np.zeros(history.nnz, int), history.indices)
    may_be_named = (effects > 0) & items.available[had]
    by_effect = np.argsort(-effects, kind="stable")
    strongest = by_effect[may_be_named[by_effect]][:_GROUNDS_SHOWN]
    total = effects.clip(0).sum()
    return [Reason(item=items.name(had[at]), share=float(effects[at] / total)) for at in strongest]


def _shared_features(features: Features, liked: Array, item: int) -> list[str]:
    """The feature values that add most to the item's IDF-weighted cosines with the liked items."""
    rows = unit_rows(scale_columns(features.matrix[[item, *liked]], idf(features.matrix)))
    overlap = dense(rows[[0]])[0] * rows[1:].sum(axis=0)
    strongest = np.argsort(-overlap, kind="stable")[: 2 * _GROUNDS_SHOWN]  # several columns may share a label
    return _distinct_labels(features, strongest[overlap[strongest] > 0])[:_GROUNDS_SHOWN]


def _distinct_labels(features: Features, columns: Array) -> list[str]:
    return list(dict.fromkeys(features.column_label(column) for column in columns))


def why_barred(recommender: Recommender, limits: Limits, item: int, if_excluded: str) -> str | None:
    """Why the one row of these limits may not list the item, if it may not."""
    items = recommender.data.items
    if not items.listed[item]:
        return "It is not in the catalogue."
    if not items.available[item]:
        return "It is unavailable."
    if limits.permitted and item not in limits.permitted.cells(slice(None)).indices:
        return "rules.segment_items does not allow it for this user's segment."
    return if_excluded if _holds_product(items, limits.excluded.indices, item) else None


def why_crowded_out(items: Side, groups: Array | None, cap: int, item: int, listed: Array) -> str | None:
    if _holds_product(items, listed, item):
        return "Another variant of its product is in the list."
    if groups is not None and groups[item] >= 0 and np.count_nonzero(groups[listed] == groups[item]) >= cap:
        return f"rules.variety allows only {cap} of its group, and better ones took those places."
    return None


def _holds_product(items: Side, held: Array, item: int) -> bool:
    return items.products(np.array([item]))[0] in items.products(held)


def _why_absent(recommender: Recommender, users: Array, item: int, listed: Array) -> str:
    data = recommender.data
    rules = recommender.rules
    limits = recommender.limits(users)
    if rules.excluded is not None and _holds_product(data.items, rules.excluded[users].indices, item):
        if_excluded = "rules.exclude lists this pair."
    elif data.users.are_items and data.items.find(data.users.ids.take(users), "user")[0] == item:
        if_excluded = "It is the user themselves."
    else:
        if_excluded = "The user has already seen it."
    if barred := why_barred(recommender, limits, item, if_excluded):
        return barred
    crowded_out = why_crowded_out(data.items, rules.groups, rules.cap, item, listed[listed >= 0])
    if crowded_out and _holds_product(data.items, listed, item):
        return crowded_out

    ahead = _items_ahead(recommender, users, item, _open_items(recommender.narrowed(limits)))
    if ahead is None:
        return "No scorer puts it high enough to be one of this user's candidates."
    reason = f"It ranks number {ahead + 1:,} for this user, and the list holds {len(listed)}."
    if crowded_out:
        return f"{reason} {crowded_out}"
    if ahead < len(listed):
        return f"{reason} Its place is reserved for a new item."
    return reason


def _open_items(limits: Limits) -> Array:
    """Flags for the one row of these limits."""
    allowed = limits.allowed.copy()
    if limits.permitted:
        allowed &= dense(limits.permitted.cells(slice(None)))[0] > 0
    allowed[limits.excluded.indices] = False
    return allowed


def _items_ahead(recommender: Recommender, users: Array, item: int, rivals: Array) -> int | None:
    """How many rivals outrank the item. Each is ranked in the first tier that knows both it and the user.

    None if that tier is a ranker that never considered the item.
    """
    product = recommender.data.items.products(np.array([item]))[0]
    drawn = [
        scores.boosted(recommender.rules.boost)
        for scores, *_ in recommender.drawn_tiers(users, recommender.options.length)
    ]
    ahead = 0
    for tier, plain in zip(recommender.tiers(users), drawn, strict=True):
        scores = plain.row(0)
        in_tier = np.ones(len(scores), bool)
        if plain is not drawn[-1]:  # which takes all that are left
            if isinstance(tier, Shortlisting) and plain.known(0)[0] and tier.known(1)[product] and not scores[item]:
                return None
            in_tier = plain.known(0)[0] & plain.known(1)
            if recommender.lists_positive_scores_only or isinstance(tier, Shortlisting):
                in_tier &= scores > plain.rounding_errors()[0]
        if in_tier[item]:
            wins_tie = (scores == scores[item]) & (np.arange(len(scores)) < item)
            outranks = (scores > scores[item]) | wins_tie
            return ahead + int((rivals & in_tier & outranks).sum())
        ahead += int((rivals & in_tier).sum())
        rivals = rivals & ~in_tier
    return ahead
