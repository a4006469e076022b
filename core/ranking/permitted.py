"""Which cells of a score matrix the segments permit. They are worked out for a few rows at a time, never whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ..linalg.matrices import Array, Matrix, Sparse, csr, dense, entries_where, entry_rows, pattern, row_counts


@dataclass(frozen=True)
class Permitted:
    """A row may list the columns that are in one of its segments, or with `every`, in all of them."""

    kinds: Array  # for each row, its row of `segments`
    segments: Sparse  # kinds x segments
    members: Matrix  # segments x columns, of ones
    every: bool = False

    @classmethod
    def of(cls, segments: Sparse, members: Matrix, every: bool = False) -> "Permitted":
        """From rows x segments. Rows with the same segments are of one kind."""
        numbers: dict[bytes, int] = {}
        bounds = zip(segments.indptr[:-1], segments.indptr[1:], strict=True)
        keys = (segments.indices[start:stop].tobytes() for start, stop in bounds)
        kinds = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
        _, firsts = np.unique(kinds, return_index=True)
        return cls(kinds, segments[firsts], members, every)

    def take(self, rows: Array | slice) -> "Permitted":
        return replace(self, kinds=self.kinds[rows])

    def among(self, columns: slice) -> "Permitted":
        return replace(self, members=self.members[:, columns])

    def cells(self, rows: Array | slice) -> Sparse:
        """Ones where these rows may list a column."""
        segments = self.segments[self.kinds[rows]]
        needed = row_counts(segments) if self.every else np.ones(segments.shape[0], int)
        if not sp.issparse(self.members):
            return csr(dense(segments) @ self.members >= needed[:, None])
        shared = segments @ self.members
        return csr(pattern(entries_where(shared, shared.data >= needed[entry_rows(shared)])))

    def large_kinds(self, fewest_cells: int) -> Iterator[tuple[Array, Array]]:
        """The rows and the columns of each kind that has at least so many permitted cells."""
        counts = np.bincount(self.kinds)
        order = np.argsort(self.kinds, kind="stable")
        stops = np.cumsum(counts)
        for kind in np.flatnonzero(counts * self.members.shape[1] >= fewest_cells):
            rows = order[stops[kind] - counts[kind] : stops[kind]]
            columns = self.cells(rows[:1]).indices
            if len(rows) * len(columns) >= fewest_cells:
                yield rows, columns
