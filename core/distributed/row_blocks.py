"""Sparse matrices that are held as `Partitions`: blocks of whole rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from ..linalg.matrices import Array, Matrix, Sparse, csr, product
from .executor import Partitions


def even_ranges(loads: Array, count: int) -> list[slice]:
    """Up to `count` ranges of rows with about equal loads."""
    running = np.cumsum(loads)
    inner = np.searchsorted(running, np.arange(1, count) * running[-1] / count) + 1
    return [slice(*edges) for edges in pairwise(np.unique([0, *inner, len(loads)]).tolist())]


def stacked(pieces: Iterable[Matrix]) -> Matrix:
    first, *rest = pieces
    if not rest:
        return first
    return csr(sp.vstack([first, *rest], format="csr")) if sp.issparse(first) else np.concatenate([first, *rest])


def transposed(blocks: Partitions, column_counts: Array) -> Partitions:
    """The transpose, in blocks of its own rows. The pieces pass straight between the workers."""
    executor, turned = blocks.executor, blocks.map(_turned)
    if len(blocks.ranges) == 1:
        return replace(turned, ranges=[slice(0, len(column_counts))])
    ranges = even_ranges(column_counts, len(blocks.ranges))
    handles = [
        executor.run(_side_by_side, *turned.map(_rows, rows).handles, slot=slot) for slot, rows in enumerate(ranges)
    ]
    return Partitions(executor, handles, ranges)


def _turned(block: Sparse) -> Sparse:
    return csr(block.T)


def _rows(block: Sparse, rows: slice) -> Sparse:
    return block[rows]


def _side_by_side(*pieces: Sparse) -> Sparse:
    return csr(sp.hstack(pieces, format="csr"))


@dataclass(frozen=True)
class Operator:
    """Products of dense blocks with a matrix R, or with R' if `is_turned`."""

    both_ways: Partitions  # each block, and its transpose
    is_turned: bool = False

    @classmethod
    def of(cls, blocks: Partitions) -> "Operator":
        return cls(blocks.map(lambda block: (block, _turned(block)), keep=True))

    def turned(self) -> "Operator":
        return replace(self, is_turned=not self.is_turned)

    def times(self, block: Matrix) -> Array:
        if self.is_turned:
            return self.both_ways.total(lambda pair, own: product(pair[1], own), own=lambda rows: block[rows])
        return stacked(self.both_ways.each(lambda pair, shared: product(pair[0], shared), block))

    def gram_times(self, block: Array) -> Array:
        """turned().times(times(block)). For R'R, nothing as tall as R leaves a worker."""
        if self.is_turned:
            return self.turned().times(self.times(block))
        return self.both_ways.total(lambda pair, shared: product(pair[1], product(pair[0], shared)), block)
