"""Item-to-item neighbours, for a catalogue of any size. Scores are history @ W, where

    N = du^-1/2 R di^-1/2,    W = di^-scaling (N'N) di^scaling,    with a zero diagonal

du and di are the row and column counts of R. This is the linear filter of GF-CF (Shen et al., 2021), with each row of
W cut to its largest entries.
"""

from dataclasses import dataclass

from pydantic import Field

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..linalg.matrices import Sparse, csr, scale_columns
from ..storage import storable
from .base import Model
from .fitted import Fitted
from .links import MOST_LINKS, FittedLinks, by_root_of_size, inverse_power, links_memory, strongest_links
from .workspace import Workspace


@storable
@dataclass(frozen=True, eq=False)
class FittedNeighbours(FittedLinks):
    """`factors` is W'."""


@storable
class Neighbours(Model):
    """Items that share users with those of a history."""

    kind: str = "neighbours"
    neighbours: int = Field(default=200, ge=1, le=MOST_LINKS)
    """How many links each item keeps."""
    scaling: float = Field(default=0.3, ge=-0.5, le=0.5)
    """Higher values favour popular items, and trust rare items of the history more."""

    def memory(self, data: AnyDataset) -> float:
        return links_memory(data, self.neighbours)

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedNeighbours:
        return FittedNeighbours(self, data, csr(self.links(data.liked, data).T))

    def links(self, groups: Sparse, data: Dataset) -> Sparse:
        """W, between the items that share rows of `groups`: users, or baskets."""
        groups = by_root_of_size(groups)
        sources = scale_columns(groups, inverse_power(data.item_counts, 0.5 + self.scaling))
        targets = scale_columns(groups, inverse_power(data.item_counts, 0.5 - self.scaling))
        return strongest_links(sources, targets, self.neighbours)
