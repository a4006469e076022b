"""Finished lists, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..linalg.matrices import Array
from ..ranking.top_n import Ranked
from ..resources import require_memory
from ..storage import storable

BYTES_PER_PLACE = 13  # a column, a score, a source and a reason


@storable
@dataclass(frozen=True, eq=False)
class Lists:
    """One list for each of `rows`. A short list ends in column -1."""

    rows: Array
    columns: Array
    scores: Array
    sources: Array  # places in SOURCES
    because: Array  # items, or -1

    @classmethod
    def empty(cls, rows: Array, n: int) -> "Lists":
        require_places(len(rows) * n)
        ranked = Ranked.empty(len(rows), n)
        return cls(rows, ranked.columns, ranked.scores, np.zeros((len(rows), n), np.int8), ranked.columns.copy())

    def take(self, places: Array | slice) -> "Lists":
        return Lists(*(array[places] for array in vars(self).values()))

    def put(self, places: Array | slice, ranked: Ranked, sources: Array) -> None:
        self.columns[places], self.scores[places], self.sources[places] = ranked.columns, ranked.scores, sources


def require_places(places: int, remedy: str = "Ask for shorter or fewer lists") -> None:
    require_memory(BYTES_PER_PLACE * places, f"Keeping {places:,} list places", remedy)


def concatenated(pieces: Sequence[Lists]) -> Lists:
    if len(pieces) == 1:
        return pieces[0]
    return Lists(*(np.concatenate(arrays) for arrays in zip(*(vars(piece).values() for piece in pieces), strict=True)))


def best_of(pieces: Sequence[Lists], firsts: Sequence[int]) -> Lists:
    """One set of lists from several for the same rows, whose columns count from `firsts`."""
    if len(pieces) == 1:
        return pieces[0]
    shifted = [
        replace(piece, columns=np.where(piece.columns < 0, -1, piece.columns + first))
        for piece, first in zip(pieces, firsts, strict=True)
    ]
    wide = {name: np.hstack([getattr(piece, name) for piece in shifted]) for name in vars(pieces[0]) if name != "rows"}
    order = np.lexsort((-wide["scores"], wide["sources"], wide["columns"] < 0))[:, : pieces[0].columns.shape[1]]
    return Lists(pieces[0].rows, **{name: np.take_along_axis(array, order, 1) for name, array in wide.items()})
