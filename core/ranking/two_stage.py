"""Scores that exist only for each row's candidates, which are chosen once the limits on its list are known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ..linalg.matrices import Array, Sparse
from ..resources import blocks, parallel, serial_blas
from .evidence import Evidence, entries_at
from .network import Examples, Network
from .scores import Scores, combined_boosts
from .top_n import Limits, Shortlisting, unsorted_entries

_PLACES_AT_ONCE = 2**20
_PLACES_IN_CACHE = 2**14  # candidates whose inputs are made, and used, together
_LARGEST_LOGIT = 30  # so that a score is finite in float32, whatever its boost


@dataclass(frozen=True)
class TwoStage(Shortlisting):
    """It stands in for `Scores` in a top-N. A score is exp(logit), times the column's boost."""

    owners: Array  # the user, or item, of each row
    describe: Callable[[Array], Evidence]  # for some owners
    network: Network | None  # None until it is trained
    count: int  # of candidates; a long list gets more
    known_rows: Array
    known_columns: Array
    boost: Array | None = None
    most_rows: int = 2**31  # to describe at once
    plainer: Callable[[Array], Scores] | None = None  # for some owners; see `beyond`

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.owners), len(self.known_columns)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.describe(self.owners[:0]).names

    def known(self, axis: int) -> Array:
        return self.known_columns if axis else self.known_rows

    def column_inputs(self) -> list[Array | None]:
        return [self.boost, self.known_columns]

    def take(self, rows: Array) -> TwoStage:
        return replace(self, owners=self.owners[rows], known_rows=self.known_rows[rows])

    def boosted(self, boost: Array | None) -> TwoStage:
        return self if boost is None else replace(self, boost=combined_boosts(self.boost, boost))

    def beyond(self) -> list[Scores]:
        return [self.plainer(self.owners)] if self.plainer else []

    def drawn(self, n: int, limits: Limits, boost: Array | None, wanted: Array | bool = True) -> Scores:
        rows = np.flatnonzero(self.known_rows & wanted)
        row_limits = limits.take(rows).only(self.known_columns)
        columns = np.full((len(self.owners), self._count_for(n)), -1, np.int32)
        values = np.zeros(columns.shape, np.float32)
        for block, candidates, chances in self.take(rows).boosted(boost)._ranked(n, row_limits):
            columns[rows[block]] = candidates
            values[rows[block]] = chances
        return Scores.of_entries(unsorted_entries(columns, self.shape[1], values), self.boost)

    def shortlists(self, n: int, limits: Limits) -> Iterator[tuple[slice, Scores]]:
        for block, candidates, chances in self._ranked(n, limits):
            yield block, Scores.of_entries(unsorted_entries(candidates, self.shape[1], chances), self.boost)

    def _ranked(self, n: int, limits: Limits) -> Iterator[tuple[slice, Array, Array]]:
        """For each block of rows, the candidates and their scores."""
        assert self.network is not None
        for block, evidence, candidates in self._candidates(n, limits):
            (logits,) = _logits([self.network], evidence, candidates)
            yield block, candidates, np.exp(logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))

    def _count_for(self, n: int) -> int:
        return max(self.count, 2 * n)

    def examples(self, limits: Limits, truth: Sparse) -> list[Examples]:
        """The rows whose candidates hold any entry of `truth`, whose values say what each is worth."""
        pieces = []
        for block, evidence, candidates in self._candidates(1, limits.only(self.known_columns)):
            targets = entries_at(truth, block, candidates)
            is_useful = targets.any(axis=1)
            candidates[~is_useful] = -1  # which saves working out their inputs
            inputs = _by_cache_block(evidence, candidates, lambda rows, inputs, kept=is_useful: inputs[kept[rows]])
            is_candidate = candidates[is_useful] >= 0
            pieces.append(Examples(evidence.names, np.concatenate(inputs), is_candidate, targets[is_useful]))
        return pieces

    def lists_by_network(self, networks: list[Network], n: int, limits: Limits) -> list[Array]:
        """The n best of the same candidates under each network, before boosts and caps."""
        lists = [np.full((len(self.owners), n), -1, np.int32) for _ in networks]
        for block, evidence, candidates in self._candidates(n, limits):
            for out, logits in zip(lists, _logits(networks, evidence, candidates), strict=True):
                best = np.argsort(np.where(candidates >= 0, -logits, np.inf), axis=1)[:, :n]
                out[block] = np.take_along_axis(candidates, best, axis=1)
        return lists

    def _candidates(self, n: int, limits: Limits) -> Iterator[tuple[slice, Evidence, Array]]:
        """For each block of rows, enough to fill lists of `n` within the limits."""
        count = self._count_for(n)
        # With this cap, the candidates span as many groups as a full list needs.
        limits = replace(limits, cap=limits.cap * (count // n))
        for block in blocks(len(self.owners), min(self.most_rows, _PLACES_AT_ONCE // count)):
            with serial_blas():
                evidence = self.describe(self.owners[block])
            block_limits = limits.take(np.arange(block.start, block.stop))
            yield block, evidence, evidence.candidates(count, block_limits, self.boost)


def _logits(networks: list[Network], evidence: Evidence, candidates: Array) -> list[Array]:
    """rows x candidates, for each network. They must standardize their inputs alike."""
    assert evidence.names == networks[0].names

    def of_block(_: slice, inputs: Array) -> list[Array]:
        standard = networks[0].standardized(inputs)
        return [network.logits(standard) for network in networks]

    return [np.concatenate(pieces) for pieces in zip(*_by_cache_block(evidence, candidates, of_block), strict=True)]


def _by_cache_block[T](evidence: Evidence, candidates: Array, use: Callable[[slice, Array], T]) -> list[T]:
    """use(rows, their inputs), on all threads."""
    row_blocks = blocks(len(candidates), ceil(_PLACES_IN_CACHE / candidates.shape[1]))
    with serial_blas():
        return parallel(lambda rows: use(rows, evidence.inputs(candidates, rows)), row_blocks)
