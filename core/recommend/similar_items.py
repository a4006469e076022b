"""Which items are like which."""

from functools import partial
from operator import attrgetter

import numpy as np

from ..data.any_dataset import AnyDataset
from ..distributed.executor import within
from ..distributed.row_blocks import stacked, transposed
from ..linalg.matrices import Array, Sparse, csr, rows_of, scale_rows, sparse_hstack, unit_rows
from ..models.fitted import Fitted
from ..ranking.permitted import Permitted
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, as_entries, top_n

_TIE_BREAK = 0.25  # the weight of the factors' cosine beside the features', for items with the same features


def similarity_tiers(model: Fitted, items: Array, n: int, limits: Limits) -> list[Scores]:
    """items x items, in tiers: by behaviour among the trained items, then by features.

    Only what can make a list of `n` within the `limits` is sure to be there.
    """
    content = model.ridge_start.item_design[:, :-1]  # without the intercept
    by_features = Scores.of(content[items], content)
    trust = model.item_trust
    if model.similar_items_follow_events:
        cosines = _by_shared_users(model.data, items, n + 1, limits, trust)  # one more, for the item itself
        return [Scores.of_entries(cosines), by_features]
    positions = unit_rows(model.item_positions())
    trained = scale_rows(positions, model.is_trained)
    by_behaviour = Scores.of(trained[items], trained, trust)
    return [by_behaviour, by_features.plus(Scores.of(positions[items], positions), _TIE_BREAK)]


def _by_shared_users(data: AnyDataset, items: Array, n: int, limits: Limits, trust: Array) -> Sparse:
    """`items` x all items: the largest cosines between their columns of R.

    The columns lie in blocks. Each block's wanted items are ranked against each block, where the latter lies.
    """
    blocks = transposed(data.partitions.map(attrgetter("liked")), data.item_counts).map(unit_rows, keep=True)
    wanted, places = np.unique(items, return_index=True)
    queries = blocks.map(rows_of, own=partial(within, wanted), keep=True)
    executor = blocks.executor
    row_blocks = []
    for query, rows in zip(queries.handles, blocks.ranges, strict=True):
        query_places = places[(wanted >= rows.start) & (wanted < rows.stop)]
        permitted = None if limits.permitted is None else limits.permitted.take(query_places)
        handles = []
        for slot, (block, span) in enumerate(zip(blocks.handles, blocks.ranges, strict=True)):
            permitted_here = None if permitted is None else permitted.among(span)
            arguments = (query, block, n, limits.allowed[span], permitted_here, trust[span])
            handles.append(executor.run(_nearest, *arguments, slot=slot))
        row_blocks.append(sparse_hstack(list(executor.results(handles))))
    return rows_of(stacked(row_blocks), np.searchsorted(wanted, items))


def _nearest(
    queries: Sparse, candidates: Sparse, n: int, eligible: Array, permitted: Permitted | None, trust: Array
) -> Sparse:
    scores = Scores.of(queries, candidates, trust)
    best = top_n(scores, n, Limits(eligible, csr(scores.shape), permitted=permitted))
    return as_entries(best.columns, len(trust), best.scores)
