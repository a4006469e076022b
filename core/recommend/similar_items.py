"""Which items are like which."""

from functools import partial
from operator import attrgetter

import numpy as np
import scipy.sparse as sp

from ..data.dataset import Dataset
from ..distributed.executor import within
from ..distributed.row_blocks import stacked, transposed
from ..linalg.matrices import Array, Sparse, csr, rows_of, scale_rows, sparse_hstack, unit_rows
from ..models.fitted import Fitted
from ..ranking.permitted import Permitted
from ..ranking.top_n import Limits, Scores, as_entries, top_n


def similarity_tiers(model: Fitted, items: Array, n: int, limits: Limits) -> list[Scores]:
    """items x items, in tiers: by behaviour among the trained items, then by features.

    Only what can make a list of `n` within the `limits` is sure to be there.
    """
    content = model.ridge_start.item_design[:, :-1]
    by_features = Scores.of(content[items], content)
    trust = model.item_trust
    if model.similar_items_follow_events:
        shared = _by_shared_users(model.data, items, n + 1, limits, trust)
        return [Scores.of(shared, csr(sp.eye_array(len(trust)))), by_features]
    positions = unit_rows(model.item_positions())
    trained = scale_rows(positions, model.is_trained)
    # Factors break the ties among items with the same features.
    return [Scores.of(trained[items], trained, trust), by_features.plus(Scores.of(positions[items], positions), 0.25)]


def _by_shared_users(data: Dataset, items: Array, n: int, limits: Limits, trust: Array) -> Sparse:
    """The largest cosines between the items' columns, found for each pair of blocks of columns."""
    blocks = transposed(data.partitions.map(attrgetter("liked")), data.item_counts).map(unit_rows, keep=True)
    wanted, places = np.unique(items, return_index=True)
    owners = blocks.map(rows_of, own=partial(within, wanted), keep=True)
    executor, found = blocks.executor, []
    for own, rows in zip(owners.handles, blocks.ranges, strict=True):
        permitted = limits.permitted and limits.permitted.take(places[(wanted >= rows.start) & (wanted < rows.stop)])
        handles = []
        for slot, (block, span) in enumerate(zip(blocks.handles, blocks.ranges, strict=True)):
            narrowed = limits.allowed[span], permitted and permitted.among(span)
            handles.append(executor.run(_nearest, own, block, n, *narrowed, trust[span], slot=slot))
        found.append(sparse_hstack(list(executor.results(handles))))
    return rows_of(stacked(found), np.searchsorted(wanted, items))


def _nearest(own: Sparse, others: Sparse, n: int, eligible: Array, permitted: Permitted | None, trust: Array) -> Sparse:
    scores = Scores.of(own, others, trust)
    best = top_n(scores, n, Limits(eligible, csr(scores.shape), permitted=permitted))
    return as_entries(best.columns, len(trust), best.scores)
