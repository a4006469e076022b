"""What could stand in for an item: one that is alike in taste, in features and in who chose it, and is not stale."""

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.partitioned import in_one_place
from ...linalg.matrices import (
    Array,
    Sparse,
    column_counts,
    entries_where,
    pattern,
    scale_columns,
    scale_rows,
    unit_rows,
)
from ...ranking.evidence import Evidence, Proposer
from ...ranking.scores import Scores
from ...ranking.top_n import Limits, as_entries
from ...resources import blocks, parallel, serial_blas
from .. import recency
from ..fitted import Fitted
from ..links import by_root_of_size, inverse_power, strongest_links

_CANDIDATES = 50
_ITEMS_AT_ONCE = 1000
# The weights of the three cosines. That of shared users is first divided by the item's best.
_TASTE, _FEATURES, _SHARED_USERS = 0.4, 0.3, 0.3
_FAINTEST = 1e-4  # below this, likeness is rounding error
_STALENESS_POWER = 0.5


def freshness(data: AnyDataset) -> Array | None:
    """At most 1: lower for an item whose best days lie further back than those of what is chosen now."""
    if data.timeline is None:
        return None
    trend = recency.trend(data, None)
    typical = np.average(trend, weights=recency.recent_counts(data, None) + 1e-30)
    return np.where(data.item_counts > 0, (trend / typical).clip(max=1) ** _STALENESS_POWER, 1).astype(np.float32)


def fit_substitutes(model: Fitted, wanted: Array, boost: Array | None) -> Sparse:
    """items x items, with rows for the `wanted` items that have users."""
    data = model.data
    count = len(data.items)
    wanted = wanted & (data.item_counts > 0)
    worth = model.item_trust if boost is None else model.item_trust * boost
    shared = in_one_place(data, shared_users, wanted, _CANDIDATES)
    shared = scale_rows(shared, inverse_power(shared.max(axis=1).toarray(), 1))
    content = model.ridge_start.item_design[:, :-1]  # without the intercept

    proposers = [Proposer(Scores.of_entries(shared, worth))]
    weighted = [(_SHARED_USERS, Scores.of_entries(shared)), (_FEATURES, Scores.of(content, content))]
    if not model.similar_items_follow_events:
        positions = scale_rows(unit_rows(model.item_positions()), model.is_trained)
        proposers.append(Proposer(Scores.of(positions, positions, worth)))
        weighted.append((_TASTE, Scores.of(positions, positions)))

    rows = np.flatnonzero(wanted)
    candidates = np.full((count, _CANDIDATES), -1, np.int32)
    limits = Limits(worth > 0, as_entries(rows[:, None], count))
    voters = [Proposer(proposer.scores.take(rows)) for proposer in proposers]
    candidates[rows] = Evidence(voters, {}).candidates(_CANDIDATES, limits)

    def blend(block: slice) -> Array:
        return np.sum([weight * scores.at(block, candidates[block]) for weight, scores in weighted], axis=0)

    with serial_blas():
        likeness = np.concatenate(parallel(blend, blocks(count, _ITEMS_AT_ONCE)))
    return as_entries(np.where(likeness > _FAINTEST, candidates, -1), count, likeness * worth[candidates])


def shared_users(data: Dataset, wanted: Array, count: int) -> Sparse:
    """For the `wanted` items, the largest cosines between columns of R, in which a long history counts less."""
    liked = by_root_of_size(pattern(data.liked))
    normal = scale_columns(liked, inverse_power(column_counts(liked, liked.data**2), 0.5))
    return strongest_links(entries_where(normal, wanted[normal.indices]), normal, count)
