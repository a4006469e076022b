"""A 64-bit hash of all that each user's and each item's lists depend on. A refresh rescores only where one changed."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from ..data.partitioned import map_partitions
from ..distributed.row_blocks import stacked
from ..kernels.fingerprints import add_dense, add_sparse
from ..linalg.matrices import Array, Matrix, csr, csr_arrays, entries_where, with_values
from ..recommend.recommender import Recommender

_EXACT_IN_FLOAT32 = 2**24 - 3  # a prime, below which float32 holds every whole number


def row_fingerprints(rows: int, matrices: Iterable[Matrix | None], begun: Array | None = None) -> Array:
    """Absent matrices count as zeros. It goes on from the fingerprints `begun` on earlier ones."""
    fingerprints = np.zeros(rows, np.uint64) if begun is None else begun
    for matrix in matrices:
        if matrix is None:
            matrix = np.zeros((rows, 0))
        if sp.issparse(matrix):
            indptr, indices, values = csr_arrays(matrix)
            add_sparse(indptr, indices, values.view(np.uint32), fingerprints)
        else:
            columns = matrix if matrix.ndim == 2 else matrix[:, None]
            add_dense(np.ascontiguousarray(columns, np.float32).view(np.uint32), fingerprints)
    return fingerprints


def changed(fingerprints: Array, old: Array) -> Array:
    """Which rows differ or are new."""
    is_new = np.ones(len(fingerprints) - len(old), bool)
    return np.append(fingerprints[: len(old)] != old, is_new)


def user_fingerprints(recommender: Recommender) -> Array:
    users, rules = recommender.data.users, recommender.rules
    histories = stacked(map_partitions(recommender, _history_fingerprints, np.arange(len(users))))
    segments = None if rules.segments is None else rules.segments + 2  # from 1, since zeros add nothing
    variety_cap = np.full(len(users), rules.cap)
    inputs = [users.features.matrix, users.features.missing, users.links, rules.excluded, segments, variety_cap]
    return row_fingerprints(len(users), inputs, histories)


def _history_fingerprints(recommender: Recommender, everyone: Array) -> Array:
    data = recommender.data
    inputs = [data.seen]
    for model in recommender.models:
        liked = model.data.liked
        inputs.append(liked)
        if model.settings.fade_days:
            seconds = model.data.liked_at // 10**6
            inputs.append(with_values(liked, seconds % _EXACT_IN_FLOAT32))
    if recommender.options.repeat_items:
        inputs.append(data.frequencies)
    # These may not be given as reasons.
    inputs.append(entries_where(data.liked, ~data.items.eligible[data.liked.indices]))
    return row_fingerprints(len(everyone), inputs)


def item_fingerprints(recommender: Recommender) -> Array:
    data, rules = recommender.data, recommender.rules
    inputs = [data.items.eligible, data.item_counts > 0, data.item_has_events]
    inputs += [data.items.features.matrix, data.items.links]
    if recommender.warm.IS_LATENT:
        inputs.append(recommender.warm.item_trust)
    for tier in recommender.tiers(np.empty(0, int), repeats=False):
        inputs += [tier.boost, *(item_side for _, item_side in tier.terms)]
    inputs.append(rules.groups)
    inputs.append(None if rules.allowed is None else csr(rules.allowed.T))
    return row_fingerprints(len(data.items), inputs)
