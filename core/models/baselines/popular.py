"""The same list for everyone: items by their number of users. A new item's audience is the most active users."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from ...data.any_dataset import AnyDataset
from ...linalg.matrices import Array, Sparse, row_counts
from ...ranking.scores import Scores
from ...storage import storable
from ..base import Model
from ..fitted import Fitted
from ..recency import recent_counts
from ..workspace import Workspace


@storable
@dataclass(frozen=True, eq=False)
class FittedPopular(Fitted):
    """One factor: an item's is its count, and a user's is 1 if they have a history."""

    IS_LATENT = False
    IS_PERSONAL = False

    @property
    def popularity(self) -> Array:
        return self.factors[:, 0]

    def fold_in(self, users: Array, history: Sparse) -> Array:
        return (row_counts(history) > 0).astype(np.float32)[:, None]

    def paper_audiences(self, items: Array) -> Scores:
        return Scores.same_for_all(len(items), self.data.user_counts)


@storable
class Popular(Model):
    """Items by their number of users."""

    kind: str = "popular"
    cold_start: Literal["ridge", "paper"] = "paper"
    """`paper` ignores features; `ridge` gives newcomers what is popular among those like them."""
    recent_days: float | None = Field(default=None, gt=0)
    """Count a user half for every this many days since their event. Unset: all time."""

    @property
    def uses_features(self) -> bool:
        return self.cold_start == "ridge"

    @property
    def is_plain(self) -> bool:
        return not self.uses_features

    @property
    def splits_by_rows(self) -> bool:
        return True

    def learn(self, data: AnyDataset, workspace: Workspace, previous: Fitted | None) -> FittedPopular:
        counts = recent_counts(data, self.recent_days) if self.recent_days else data.item_counts
        return FittedPopular(self, data, counts.astype(np.float32)[:, None])
