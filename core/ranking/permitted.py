"""Which cells of a score matrix the segments permit. They are worked out for a few rows at a time, never whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from ..linalg.matrices import Array, Matrix, Sparse, csr, dense, entries_where, entry_rows, pattern, row_counts


@dataclass(frozen=True)
class Permitted:
    """A row may list the columns that are in one of its segments, or with `every`, in all of them.

    Rows with the same segments are of one kind, and share a row of `segments`.
    """

    kinds: Array  # for each row, its row of `segments`
    segments: Sparse  # kinds x segments
    members: Matrix  # segments x columns, of ones
    every: bool = False

    @classmethod
    def of(cls, segments: Sparse, members: Matrix, every: bool = False) -> Permitted:
        """From rows x segments."""
        kind_of: dict[bytes, int] = {}
        kinds = np.empty(segments.shape[0], int)
        for row, (start, stop) in enumerate(pairwise(segments.indptr)):
            row_segments = segments.indices[start:stop].tobytes()
            kinds[row] = kind_of.setdefault(row_segments, len(kind_of))
        _, first_rows = np.unique(kinds, return_index=True)
        return cls(kinds, segments[first_rows], members, every)

    def take(self, rows: Array | slice) -> Permitted:
        return replace(self, kinds=self.kinds[rows])

    def among(self, columns: Array | slice) -> Permitted:
        return replace(self, members=self.members[:, columns])

    def cells(self, rows: Array | slice) -> Sparse:
        """Ones where these rows may list a column."""
        segments = self.segments[self.kinds[rows]]
        # segments @ members counts the segments that a row and a column share.
        needed = row_counts(segments) if self.every else np.ones(segments.shape[0], int)
        if not sp.issparse(self.members):
            return csr(dense(segments) @ self.members >= needed[:, None])
        shared = segments @ self.members
        has_enough = shared.data >= needed[entry_rows(shared)]
        return csr(pattern(entries_where(shared, has_enough)))

    def large_kinds(self, fewest_cells: int) -> Iterator[tuple[Array, Array]]:
        """The rows and the columns of each kind that has at least so many permitted cells."""
        counts = np.bincount(self.kinds)
        rows_by_kind = np.argsort(self.kinds, kind="stable")
        stops = np.cumsum(counts)
        most_cells = counts * self.members.shape[1]  # if every column were permitted
        for kind in np.flatnonzero(most_cells >= fewest_cells):
            rows = rows_by_kind[stops[kind] - counts[kind] : stops[kind]]
            columns = self.cells(rows[:1]).indices
            if len(rows) * len(columns) >= fewest_cells:
                yield rows, columns
