"""All the lists of one run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.dataset import Dataset
from ..data.parsing.columns import Column
from ..linalg.matrices import Array
from ..recommend.list_kinds import AUDIENCES, POPULAR, RECOMMENDATIONS, SEGMENT_POPULAR, SIMILAR_ITEMS, Role
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..storage import storable
from .fingerprints import item_fingerprints, user_fingerprints


@storable
@dataclass(frozen=True, eq=False)
class Edition:
    lists: dict[str, Lists]  # by the name of their kind
    frame: Dataset  # the users and items, without events
    user_prints: Array  # fingerprints of what the lists were made from
    item_prints: Array
    segment_names: Column = field(default_factory=lambda: pa.array([], pa.large_string()))

    @classmethod
    def of(cls, recommender: Recommender, lists: dict[str, Lists]) -> "Edition":
        return cls(
            lists,
            recommender.data.without_events(),
            user_fingerprints(recommender),
            item_fingerprints(recommender),
            recommender.rules.segment_names,
        )

    @property
    def ids(self) -> dict[Role, Column]:
        """What the rows and columns of the lists are positions in."""
        return {"user": self.frame.users.ids, "item": self.frame.items.ids, "segment": self.segment_names}

    def facts(self) -> dict[str, Any]:
        """What the gate and the record of runs want to know."""
        lists, popular = self.lists["recommendations"], self.lists["popular"]
        return {
            "users": len(lists.rows),
            "items": int(self.frame.items.eligible.sum()),
            "top_n": lists.columns.shape[1],
            "recommendations": int((lists.columns >= 0).sum()),
            "popular": int((popular.columns >= 0).sum()),
            "distinct": int(np.count_nonzero(np.bincount(lists.columns[lists.columns >= 0]))),
            "finite": all(bool(np.isfinite(found.scores[found.columns >= 0]).all()) for found in self.lists.values()),
        }


def first_edition(recommender: Recommender, recommendations_only: bool = False) -> Edition:
    lists = {
        RECOMMENDATIONS.name: recommender.recommendations(recommender.users, reasons=True),
        POPULAR.name: recommender.popular(),
    }
    if not recommendations_only:
        lists[SIMILAR_ITEMS.name] = recommender.similar_items(recommender.similar_item_rows)
        lists[AUDIENCES.name] = recommender.audiences(recommender.audience_items)
        lists[SEGMENT_POPULAR.name] = recommender.segment_popular()
    return Edition.of(recommender, lists)
