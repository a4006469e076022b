"""All that a training learns for lists other than users' recommendations."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from ...data.partitioned import in_one_place
from ...linalg.matrices import Array, Sparse
from ...storage import storable
from ..fitted import Fitted
from .repeats import Repeats
from .substitutes import fit_substitutes, freshness
from .together import fit_together


@storable
@dataclass(frozen=True, eq=False)
class ListModels:
    """None where no list asked for it. Arrays cover the items at training."""

    substitutes: Sparse | None = None
    freshness: Array | None = None
    together: Sparse | None = None
    repeats: Repeats | None = None

    @classmethod
    def fit(cls, warm: Fitted, kinds: Container[str], is_automatic: bool) -> ListModels:
        """A model that the config names keeps its own similar items, but for those of items that it has not placed."""
        data = warm.data
        substitutes = fresh = None
        if "similar" in kinds:
            fresh = freshness(data) if is_automatic else None
            is_unplaced = ~warm.is_trained & (not warm.similar_items_follow_events)
            wanted = (data.item_counts > 0) & (is_unplaced | is_automatic)
            substitutes = fit_substitutes(warm, wanted, fresh) if np.any(wanted) else None
        together = in_one_place(data, fit_together) if "bought_together" in kinds else None
        repeats = in_one_place(data, Repeats.fit) if "buy_again" in kinds else None
        return cls(substitutes, fresh, together, repeats)

    def serves(self, kind: str) -> bool:
        needed = {"bought_together": self.together, "buy_again": self.repeats}
        return needed.get(kind, True) is not None
