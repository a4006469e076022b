"""The first stage of a learned ranking: candidates for each row, and the inputs that describe them."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ..kernels.inputs import root_and_ratio
from ..kernels.sparse_scores import cells_of_entries
from ..linalg.matrices import Array, Sparse, csr_rows
from .network import RATIO
from .scores import Scores
from .top_n import Limits, top_n, unsorted_entries

_RANK_OFFSET = 10  # of reciprocal rank fusion: the higher, the more a scorer's lower places count beside its first


@dataclass(frozen=True)
class Proposer:
    """Scores whose best columns get votes."""

    scores: Scores
    weight: float = 1.0
    among: Array | None = None  # the only columns that it may propose
    share: float = 1.0  # how many it proposes, as a share of the candidates


@dataclass(frozen=True)
class Evidence:
    """All that is known about a block of rows. The first word of an input's name is the scorer that it comes from."""

    proposers: list[Proposer]
    signals: dict[str, Scores]  # each gives its signed root, and with `has_ratios`, that over the row's largest
    row_facts: dict[str, Array] = field(default_factory=dict)
    column_facts: dict[str, Array] = field(default_factory=dict)
    pair_facts: dict[str, Sparse] = field(default_factory=dict)  # 0 where there is no entry
    has_ratios: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        """Of the inputs, in order."""
        forms = ("", RATIO) if self.has_ratios else ("",)
        of_signals = [name + form for name in self.signals for form in forms]
        return (*of_signals, *self.row_facts, *self.column_facts, *self.pair_facts)

    def candidates(self, count: int, limits: Limits, boost: Array | None = None) -> Array:
        """rows x count: the columns with the most votes. A short row ends in -1."""
        proposals = []
        votes = []
        for proposer in self.proposers:
            own_limits = limits if proposer.among is None else limits.only(proposer.among)
            places = max(int(count * proposer.share), 1)
            proposals.append(top_n(proposer.scores.boosted(boost), places, own_limits).columns)
            votes.append(_votes(proposer.weight, places))
        columns = np.hstack(proposals)
        # A column with several votes has several entries, which the top-N's product adds up.
        ballots = unsorted_entries(columns, len(limits.allowed), np.broadcast_to(np.concatenate(votes), columns.shape))
        return top_n(Scores.of_entries(ballots), count, limits).columns

    def inputs(self, candidates: Array, rows: slice) -> Array:
        """rows x inputs x candidates, for some of the rows."""
        columns = candidates[rows]
        inputs = np.empty((len(columns), len(self.names), columns.shape[1]), np.float32)
        planes = iter(inputs.transpose(1, 0, 2))
        for scores in self.signals.values():
            roots = next(planes)
            ratios = next(planes) if self.has_ratios else np.empty_like(roots)
            root_and_ratio(scores.at(rows, columns), roots, ratios)
        for values in self.row_facts.values():
            next(planes)[:] = values[rows, None]
        for values in self.column_facts.values():
            next(planes)[:] = values[columns]
        for entries in self.pair_facts.values():
            next(planes)[:] = entries_at(entries, rows, columns)
        return inputs


@lru_cache(maxsize=64)
def _votes(weight: float, places: int) -> Array:
    return weight / (_RANK_OFFSET + np.arange(places, dtype=np.float32))


def entries_at(entries: Sparse, rows: slice, columns: Array) -> Array:
    out = np.zeros(columns.shape, np.float32)
    cells_of_entries(csr_rows(entries, rows), entries.shape[1], columns, out)
    return out
