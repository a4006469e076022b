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
    cumulative = np.cumsum(loads)
    inner_edges = np.searchsorted(cumulative, np.arange(1, count) * cumulative[-1] / count) + 1
    edges = np.unique([0, *inner_edges, len(loads)]).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def stacked(pieces: Iterable[Matrix]) -> Matrix:
    """One below the other. A single piece is not copied."""
    pieces = list(pieces)
    if len(pieces) == 1:
        return pieces[0]
    return csr(sp.vstack(pieces, format="csr")) if sp.issparse(pieces[0]) else np.concatenate(pieces)


def transposed(blocks: Partitions, column_counts: Array) -> Partitions:
    """The transpose, in blocks of its own rows. The pieces pass straight between the workers."""
    turned = blocks.map(_turned)
    if len(blocks.ranges) == 1:
        return replace(turned, ranges=[slice(0, len(column_counts))])
    ranges = even_ranges(column_counts, len(blocks.ranges))
    handles = []
    for slot, rows in enumerate(ranges):
        pieces = turned.map(_rows, rows)
        handles.append(blocks.executor.run(_side_by_side, *pieces.handles, slot=slot))
    return Partitions(blocks.executor, handles, ranges)


def _turned(block: Sparse) -> Sparse:
    return csr(block.T)


def _rows(block: Sparse, rows: slice) -> Sparse:
    return block[rows]


def _side_by_side(*pieces: Sparse) -> Sparse:
    return csr(sp.hstack(pieces, format="csr"))


@dataclass(frozen=True, eq=False)
class _Block:
    """Some rows of R, held both ways so that each product runs along rows."""

    matrix: Sparse
    transpose: Sparse

    @classmethod
    def of(cls, matrix: Sparse) -> _Block:
        return cls(matrix, _turned(matrix))

    def times(self, vectors: Matrix) -> Array:
        return product(self.matrix, vectors)

    def transposed_times(self, vectors: Matrix) -> Array:
        return product(self.transpose, vectors)

    def gram_times(self, vectors: Array) -> Array:
        return self.transposed_times(self.times(vectors))


@dataclass(frozen=True)
class Operator:
    """Products of dense vectors with a matrix R, or with R' if `is_turned`."""

    blocks: Partitions
    is_turned: bool = False

    @classmethod
    def of(cls, matrices: Partitions) -> Operator:
        return cls(matrices.map(_Block.of, keep=True))

    def turned(self) -> Operator:
        return replace(self, is_turned=not self.is_turned)

    def times(self, vectors: Matrix) -> Array:
        if self.is_turned:
            return self.blocks.total(_Block.transposed_times, own=lambda rows: vectors[rows])
        return stacked(self.blocks.each(_Block.times, vectors))

    def gram_times(self, vectors: Array) -> Array:
        """turned().times(times(vectors)). For R'R, nothing as tall as R leaves a worker."""
        if self.is_turned:
            return self.turned().times(self.times(vectors))
        return self.blocks.total(_Block.gram_times, vectors)
