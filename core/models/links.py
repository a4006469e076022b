"""What the sparse models share: a matrix of links from each source to its strongest target items."""

from dataclasses import dataclass

import numpy as np

from ..data.any_dataset import AnyDataset
from ..distributed.row_blocks import stacked
from ..linalg.matrices import Array, Sparse, csr, entries_where, row_counts, scale_rows
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, as_entries, top_n
from ..resources import blocks
from .fitted import Fitted, item_property

MOST_LINKS = 2000
# A row this long would cost its square in products, and links next to nothing.
_LONGEST_ROW = 10_000
_PLACES_AT_ONCE = 2**23
_NEAREST = 10
_GUESS_SHARE = 0.5  # a guess must not outshout the items that people really chose
_LINK_BYTES = 24  # a column and a weight: as ranked, by source and by target
_EVENT_BYTES = 40  # the scaled copies of the likes, and their transposes


def strongest_links(sources: Sparse, targets: Sparse, count: int, to_itself: bool = False) -> Sparse:
    """The `count` largest entries in each row of sources' @ targets, which is made a block of rows at a time."""
    is_usable = row_counts(targets) <= _LONGEST_ROW
    left = csr(entries_where(sources, np.repeat(is_usable, row_counts(sources))).T)
    scores = Scores.of(left, targets.T)
    height, width = scores.shape
    excluded = csr((height, width)) if to_itself else csr((np.ones(height), np.arange(height), np.arange(height + 1)))
    limits = Limits(np.ones(width, bool), excluded)
    pieces = [csr((0, width))]
    for block in blocks(height, _PLACES_AT_ONCE // count):
        rows = np.arange(block.start, block.stop)
        best = top_n(scores.take(rows), min(count, width), limits.take(rows))
        pieces.append(as_entries(best.columns, width, best.scores))
    return stacked(pieces)


def inverse_power(counts: Array, power: float) -> Array:
    """counts^-power, with 1 for a count of 0."""
    return np.where(counts > 0, counts, 1).astype(np.float32) ** np.float32(-power)


def by_root_of_size(matrix: Sparse) -> Sparse:
    """So that a long history or a large basket counts for less in each of its pairs."""
    return scale_rows(matrix, inverse_power(row_counts(matrix), 0.5))


def links_memory(data: AnyDataset, count: int) -> float:
    pairs = float(np.square(data.user_counts, dtype=float).sum())
    most_links = min(len(data.items) * min(count, len(data.items)), pairs)
    return _LINK_BYTES * most_links + _EVENT_BYTES * data.event_count


@dataclass(frozen=True, eq=False)
class FittedLinks(Fitted):
    """`factors` is targets x sources, and a user's factors are their history."""

    IS_LATENT = False

    def fold_in(self, users: Array, history: Sparse) -> Sparse:
        return history

    def with_new_items(self, factors: Sparse) -> Sparse:
        """An item with features but no links gets a share of those of the items most like it."""
        content = self.ridge_start.item_design[:, :-1]  # without the intercept
        cold = np.flatnonzero(~self.is_trained & (row_counts(content) > 0))
        if not len(cold) or not self.is_trained.any():
            return factors
        items = len(self.is_trained)
        nearest = top_n(Scores.of(content[cold], content), _NEAREST, Limits(self.is_trained, csr((len(cold), items))))
        mixes = as_entries(nearest.columns, items, nearest.scores.clip(0) * _GUESS_SHARE / _NEAREST)
        guesses = strongest_links(csr(mixes.T), factors, self.settings.neighbours, to_itself=True)
        places = csr((np.ones(len(cold)), (cold, np.arange(len(cold)))), (items, len(cold)))
        return csr(factors + places @ guesses)

    def item_weights(self) -> Sparse:
        return self._by_source

    @item_property
    def _by_source(self) -> Sparse:
        return csr(self.item_factors.T)

    def paper_audiences(self, items: Array) -> Scores:
        return Scores.of(self.item_factors[items], self.history_factors(np.arange(len(self.data.users))))
