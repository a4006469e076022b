"""A 64-bit hash of all that each user's and each item's lists depend on. A refresh rescores only where one changed.

Editions store these, so the inputs and their order are a format.
"""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from ..data.partitioned import map_partitions
from ..data.steps import Steps
from ..distributed.row_blocks import stacked
from ..kernels.fingerprints import add_dense, add_sparse
from ..linalg.matrices import Array, Matrix, csr, csr_arrays, entries_where, entry_rows, with_values
from ..recommend.given_lists import GivenLists
from ..recommend.list_rules import ListRules
from ..recommend.recommender import Recommender
from ..recommend.variants import own_variants


def row_fingerprints(rows: int, matrices: Iterable[Matrix | None], begun: Array | None = None) -> Array:
    """A hash of each row across the matrices, going on from those `begun` on others. None counts as zeros."""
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
    users = recommender.data.users
    rules = recommender.rules
    histories = stacked(map_partitions(recommender, _history_fingerprints, np.arange(len(users))))
    segments = None if rules.segments is None else rules.segments + 2  # from 1, since zeros add nothing
    variety_cap = np.full(len(users), rules.cap)
    inputs = [users.features.matrix, users.features.missing, users.links, rules.excluded, segments, variety_cap]
    if rules.arms:
        # By name, since a new arm moves the others' places. The last is for users in none.
        codes = np.array([1 + zlib.crc32(name.encode()) % 2**23 for name in rules.arms.names] + [0])
        inputs.append(codes[rules.arms.of])
        for name, lists in rules.arms.given.items():
            if name in rules.arms.names:
                inputs.append(_given_fingerprints(lists, len(users)) * (rules.arms.of == rules.arms.names.index(name)))
    return row_fingerprints(len(users), inputs, histories)


def _given_fingerprints(lists: GivenLists, users: int) -> Array:
    """Small enough to be exact as float32."""
    return np.broadcast_to(row_fingerprints(lists.entries.shape[0], [lists.entries]) % 2**24, users)


def _history_fingerprints(recommender: Recommender, everyone: Array) -> Array:
    data = recommender.data
    inputs = [data.seen]
    for model in recommender.models:
        inputs += model.user_inputs()
    if recommender.options.repeat_items:
        inputs.append(data.frequencies)
    # Unavailable items may not be given as reasons, so a withdrawal changes the lists of those who liked it.
    inputs.append(entries_where(data.liked, ~data.items.eligible[data.liked.indices]))
    if data.events.is_consumed is not None or data.users.are_items:  # otherwise `seen` says what is barred
        inputs.append(data.barred(repeats=False))
    if recommender.list_models.repeats:
        inputs.append(Steps(data).fingerprints)
    if data.items.leads is not None:
        had = own_variants(data, everyone, entry_rows(data.seen), data.seen.indices)
        inputs.append(with_values(data.seen, np.where(data.items.available[had], 1 + had, -1)))
    return row_fingerprints(len(everyone), inputs)


def item_fingerprints(recommender: Recommender) -> Array:
    data = recommender.data
    rules = recommender.rules
    inputs = [data.items.eligible, data.item_counts > 0, data.item_has_events]
    inputs += [data.items.features.matrix, data.items.links]
    inputs += recommender.warm.item_inputs()
    no_users = np.empty(0, int)  # the items' side of the scores is the same for all
    for tier in recommender.tiers(no_users, repeats=False):
        inputs += tier.column_inputs()
    for name, model in recommender.arm_models.items():
        inputs += model.item_inputs()
        for tier in recommender.for_arm(name).tiers(no_users, repeats=False):
            inputs += tier.column_inputs()
    inputs.append(rules.groups)
    inputs.append(None if rules.allowed is None else csr(rules.allowed.T))
    if recommender.options.new_item_slots:
        inputs.append(recommender.scope.is_new_item)
    if rules.groups is not None or rules.boost is not None:  # which similar items obey too
        inputs.append(np.full(len(data.items), 1 + rules.cap))
    if rules.variants:
        inputs += [data.items.available, rules.variants.leads, rules.variants.ranks]
    return row_fingerprints(len(data.items), inputs)


def list_fingerprint(rules: ListRules) -> str:
    """Of all that a named list's own rules say of items."""
    renewed_at = rules.memory and rules.memory.renewed_at
    digest = hashlib.sha256(f"{rules.settings.model_dump_json()} {rules.cap} {renewed_at}".encode())
    item_groups = rules.item_groups and rules.item_groups.of
    for values in (
        rules.items,
        rules.pins,
        item_groups,
        rules.boost,
        rules.groups,
        rules.variants and rules.variants.ranks,
    ):
        digest.update(b"none" if values is None else values.tobytes())
    return digest.hexdigest()[:32]
