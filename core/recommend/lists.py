"""Finished lists, as arrays."""

from collections.abc import Callable, Sequence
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

    rows: Array  # the owners; the other arrays are rows x length, best first
    columns: Array  # the members
    scores: Array
    sources: Array  # places in SOURCES
    because: Array  # items, or -1

    @classmethod
    def empty(cls, rows: Array, n: int) -> Lists:
        require_places(len(rows) * n)
        ranked = Ranked.empty(len(rows), n)
        sources = np.zeros((len(rows), n), np.int8)
        return cls(rows, ranked.columns, ranked.scores, sources, because=ranked.columns.copy())

    @property
    def length(self) -> int:
        """Of a full list."""
        return self.columns.shape[1]

    @property
    def is_filled(self) -> Array:
        """For each place of each list."""
        return self.columns >= 0

    def take(self, places: Array | slice) -> Lists:
        """Only these lists. A slice shares its arrays with the whole, so `put` writes through it."""
        return _combined([self], self.rows[places], lambda arrays: arrays[0][places])

    def cut_to(self, n: int) -> Lists:
        return _combined([self], self.rows, lambda arrays: arrays[0][:, :n])

    def without(self, members: Array) -> Lists:
        """The later entries move up."""
        is_gone = np.isin(self.columns, members)
        blanked = replace(
            self, columns=np.where(is_gone, -1, self.columns), scores=np.where(is_gone, -np.inf, self.scores)
        )
        order = np.argsort(is_gone, axis=1, kind="stable")
        return _combined([blanked], self.rows, lambda arrays: np.take_along_axis(arrays[0], order, axis=1))

    def put(self, places: Array | slice | tuple[slice, slice], ranked: Ranked, sources: Array) -> None:
        self.columns[places] = ranked.columns
        self.scores[places] = ranked.scores
        self.sources[places] = sources

    def put_all(self, other: Lists) -> None:
        self.put(slice(None), Ranked(other.columns, other.scores), other.sources)
        self.because[:] = other.because


def require_places(places: int, remedy: str = "Ask for shorter or fewer lists") -> None:
    require_memory(BYTES_PER_PLACE * places, f"Keeping {places:,} list places", remedy)


def concatenated(pieces: Sequence[Lists]) -> Lists:
    if len(pieces) == 1:
        return pieces[0]
    rows = np.concatenate([piece.rows for piece in pieces])
    return _combined(pieces, rows, np.concatenate)


def best_of(pieces: Sequence[Lists], firsts: Sequence[int]) -> Lists:
    """One set of lists from several for the same rows, whose columns count from `firsts`."""
    if len(pieces) == 1:
        return pieces[0]
    rows = pieces[0].rows
    shifted = [
        replace(piece, columns=np.where(piece.is_filled, piece.columns + first, -1))
        for piece, first in zip(pieces, firsts, strict=True)
    ]
    pooled = _combined(shifted, rows, np.hstack)
    # lexsort's last key leads: filled places first, then by tier, then by falling score.
    order = np.lexsort((-pooled.scores, pooled.sources, ~pooled.is_filled))
    best = order[:, : pieces[0].length]
    return _combined([pooled], rows, lambda arrays: np.take_along_axis(arrays[0], best, axis=1))


def _combined(pieces: Sequence[Lists], rows: Array, combine: Callable[[list[Array]], Array]) -> Lists:
    """Lists for `rows`, each of whose arrays is made from the same array of every piece."""
    return Lists(
        rows,
        combine([piece.columns for piece in pieces]),
        combine([piece.scores for piece in pieces]),
        combine([piece.sources for piece in pieces]),
        combine([piece.because for piece in pieces]),
    )
