"""What follows what. Scores are p W + feature_weight p F G, for a history p in which older steps fade:

    W = di^-1/2 B' L B di^-scaling,    G = (F'di)^-1/2 F' B' L B di^-scaling

B is steps x items, each row divided by the root of its size, and di counts each item's users. L links a step to the
same user's next `reach`, at 1 / their distance. F is items x features, weighted by IDF, with rows of unit length.
Each row of B' L B is cut to its largest entries before it makes W and G, and so is each row of G.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.parsing.times import DAY
from ..data.steps import Steps
from ..kernels.steps import following_entries
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    csr,
    csr_arrays,
    entries_where,
    entry_rows,
    from_arrays,
    resized,
    scale_columns,
    scale_rows,
    sparse_hstack,
    with_values,
)
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, as_entries, top_n
from ..storage import storable
from .base import Model
from .cold_start import idf_profiles
from .fitted import Fitted, item_property
from .links import MOST_LINKS, FittedLinks, by_root_of_size, inverse_power, links_memory, strongest_links
from .workspace import Workspace

_MOST_FEATURES = 32  # of one item. With more, as in an embedding, G would cost too much, and only the strongest count


@storable
@dataclass(frozen=True, eq=False)
class FittedSequence(FittedLinks):
    """`factors` is [W' G']."""

    profiles: Sparse  # F, of the items at training

    def user_inputs(self) -> list[Matrix]:
        return [*super().user_inputs(), Steps(self.local_data).fingerprints]

    def history(self, users: Array) -> Sparse:
        history = super().history(users)
        return csr(history.multiply(resized(self._step_weights(users), *history.shape)))

    def _step_weights(self, users: Array) -> Sparse:
        steps = Steps(self.data_of(users))
        # The oldest steps keep a trace, so that every liked item can still give a score.
        weights = np.exp2(-np.minimum(steps.pair_ages / self.settings.half_life, 20))
        return with_values(steps.data.seen, weights)

    def fold_in(self, users: Array, history: Sparse) -> Sparse:
        return sparse_hstack([history, history @ self.profiles * np.float32(self.settings.feature_weight)])

    @item_property
    def _by_source(self) -> Sparse:
        """W alone: a reason is an item that this one really followed."""
        return csr(self.item_factors.T)[: self.profiles.shape[0]]


@storable
class Sequence(Model):
    """Items that tend to come after the latest of a history. It needs a `time` or an `order` column."""

    kind: str = "sequence"
    reach: int = Field(default=8, ge=1, le=100)
    """How many later steps count as following one."""
    gap_days: float | None = Field(default=None, gt=0)
    """Two steps this far apart in time count half as much as two close ones. Unset: only their order counts."""
    half_life: float = Field(default=1.5, gt=0)
    """The half-life of a user's history, in steps."""
    feature_weight: float = Field(default=0.2, ge=0)
    """The weight of what follows the features of the history's items. It serves rare and new items."""
    neighbours: int = Field(default=200, ge=1, le=MOST_LINKS)
    """How many links each item, and each feature value, keeps."""
    scaling: float = Field(default=0.2, ge=0, le=1)
    """Scores are divided by the item's number of users^this."""

    def why_unusable(self, data: AnyDataset, workspace: Workspace) -> str | None:
        if not data.has_order:
            return "sequence needs the order of events. Name a `time` or an `order` column."
        if self.gap_days and not data.has_times:
            return "`gap_days` needs event times. Name a `time` column, or remove it."
        return super().why_unusable(data, workspace)

    def memory(self, data: AnyDataset) -> float:
        return links_memory(data, self.neighbours) + 16.0 * self.reach * data.event_count

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedSequence:
        pairs = self.pairs(workspace.steps(data))
        profiles = strongest_features(data) if self.feature_weight else csr((len(data.items), 0))
        sources = scale_columns(profiles, inverse_power(profiles.T @ data.item_counts, 0.5))
        feature_links = strongest_links(sources, pairs, self.neighbours, to_itself=True)
        return FittedSequence(self, data, sparse_hstack([self.links(pairs, data).T, feature_links.T]), profiles)

    def pairs(self, steps: Steps) -> Sparse:
        """B' L B di^-scaling."""
        baskets = by_root_of_size(steps.baskets)
        followers = self._followers(steps, scale_columns(baskets, inverse_power(steps.data.item_counts, self.scaling)))
        return strongest_links(baskets, followers, self.neighbours, to_itself=True)

    def links(self, pairs: Sparse, data: Dataset) -> Sparse:
        """W, with a zero diagonal."""
        others = entries_where(pairs, entry_rows(pairs) != pairs.indices)
        return scale_rows(others, inverse_power(data.item_counts, 0.5))

    def _followers(self, steps: Steps, baskets: Sparse) -> Sparse:
        """L @ `baskets`. An item that is in several of a row's steps has an entry for each, which products add up."""
        count, width = baskets.shape
        ages = np.zeros(count, np.int32)
        ages[steps.of_events] = steps.ages
        days = np.zeros(count)
        if self.gap_days:
            days[steps.of_events] = steps.moments / DAY
        # A user's steps are numbered from the latest, so those that follow a step are the ones just before it.
        reaches = np.minimum(ages, self.reach)
        furthest = np.arange(count) - reaches
        indptr = np.append(0, np.cumsum(baskets.indptr[:-1] - baskets.indptr[furthest]))
        items = np.empty(indptr[-1], np.int32)
        weights = np.empty(indptr[-1], np.float32)
        following_entries(csr_arrays(baskets), reaches, days, self.gap_days or np.inf, items, weights)
        return from_arrays(weights, items, indptr, width)


def strongest_features(data: AnyDataset) -> Sparse:
    """F, with only the largest positive entries of each row."""
    profiles = idf_profiles(data.items.features.matrix)
    if not profiles.nnz:
        return profiles
    height, width = profiles.shape
    best = top_n(Scores.of_entries(profiles), _MOST_FEATURES, Limits(np.ones(width, bool), csr((height, width))))
    return as_entries(np.where(best.scores > 0, best.columns, -1), width, best.scores)
