"""Why a user's list holds an item, or why it does not."""

from typing import Any

import numpy as np

from ..data.features import idf
from ..data.partitioned import map_partitions
from ..linalg.matrices import Array, contains, dense, scale_columns, unit_rows
from ..ranking.top_n import Scores
from . import reasons
from .recommender import HISTORY, ITEM_FEATURES, SOURCES, Recommender

_SHOWN = 3


def explain(recommender: Recommender, user_id: str, item_id: str | None = None) -> dict[str, Any]:
    return map_partitions(recommender, _explained, recommender.data.users.require([user_id], "user"), item_id)[0]


def _explained(recommender: Recommender, users: Array, item_id: str | None) -> dict[str, Any]:
    data = recommender.data
    lists, history = recommender.recommendations(users), data.liked[users].indices
    features = data.users.features
    found: dict[str, Any] = {
        "user": data.users.name(users[0]),
        "liked": len(history),
        "user_features": list(dict.fromkeys(map(features.column_label, features.matrix[users].indices)))[:20],
    }
    if users[0] not in recommender.users:
        return found | {
            "items": [],
            "absent": "This user gets no list: they are unavailable, or not in rules.score_users.",
        }
    wanted = None if item_id is None else int(data.items.require([item_id], "item")[0])
    entries = [
        {"position": place + 1, "score": float(lists.scores[0, place]), "source": SOURCES[source]}
        | _grounds(recommender, users, item, source in (HISTORY, ITEM_FEATURES))
        for place, (item, source) in enumerate(zip(lists.columns[0], lists.sources[0], strict=True))
        if item >= 0 and wanted in (None, item)
    ]
    if wanted is None or entries:
        return found | {"items": entries}
    return found | {
        "items": [_grounds(recommender, users, wanted, True)],
        "absent": _absence(recommender, users, wanted, lists.columns[0]),
    }


def _grounds(recommender: Recommender, users: Array, item: int, personal: bool) -> dict[str, Any]:
    data, model = recommender.data, recommender.warm
    history, features = reasons.liked_history(model, data.liked, users), data.items.features
    out: dict[str, Any] = {"item": data.items.name(item), "because": [], "shared_features": []}
    if not personal or not history.nnz:
        return out
    if (effects := reasons.effects(model, history, item)) is not None:
        shown = (effects > 0) & data.items.eligible[history.indices]
        best = [at for at in np.argsort(-effects, kind="stable") if shown[at]][:_SHOWN]
        share = effects / effects.clip(0).sum() if best else effects
        out["because"] = [{"item": data.items.name(history.indices[at]), "share": float(share[at])} for at in best]
    rows = unit_rows(scale_columns(features.matrix[[item, *history.indices]], idf(features.matrix)))
    overlap = dense(rows[[0]])[0] * rows[1:].sum(axis=0)
    labels = (
        features.column_label(column)
        for column in np.argsort(-overlap, kind="stable")[: 2 * _SHOWN]
        if overlap[column] > 0
    )
    return out | {"shared_features": list(dict.fromkeys(labels))[:_SHOWN]}


def _absence(recommender: Recommender, users: Array, item: int, listed: Array) -> str:
    data, rules = recommender.data, recommender.rules
    limits, column = recommender.limits(users), np.array([item])
    allowed = limits.allowed.copy()
    if limits.permitted:
        allowed &= dense(limits.permitted.cells(slice(None)))[0] > 0
    if not data.items.listed[item]:
        return "It is not in the catalogue."
    if not data.items.eligible[item]:
        return "It is unavailable."
    if not allowed[item]:
        return "rules.segment_items does not allow it for this user's segment."
    if rules.excluded is not None and contains(rules.excluded, users, column)[0]:
        return "rules.exclude lists this pair."
    if item in limits.excluded.indices:
        return "The user has already seen it."
    remaining, ahead = allowed, 0
    remaining[limits.excluded.indices] = False
    tiers: list[Scores] = recommender.tiers(users)
    for tier in tiers:
        ranked = remaining & (True if tier is tiers[-1] else tier.known(0)[0] & tier.known(1))
        if ranked[item]:
            scores = tier.row(0)
            ahead += int(
                (
                    ranked & ((scores > scores[item]) | ((scores == scores[item]) & (np.arange(len(scores)) < item)))
                ).sum()
            )
            break
        ahead, remaining = ahead + int(ranked.sum()), remaining & ~ranked
    reason = f"It ranks number {ahead + 1:,} for this user, and the list holds {len(listed)}."
    if (
        rules.groups is not None
        and rules.groups[item] >= 0
        and (rules.groups[listed[listed >= 0]] == rules.groups[item]).sum() >= rules.cap
    ):
        reason += f" rules.variety allows only {rules.cap} of its group, and better ones took those places."
    elif ahead < len(listed):
        reason += " Its place is reserved for a new item."
    return reason
