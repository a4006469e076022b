"""All the lists of one run."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import pyarrow as pa

from ..data.dataset import Dataset
from ..data.parsing.columns import Column
from ..linalg.matrices import Array
from ..recommend.list_kinds import LISTS, POPULAR, RECOMMENDATIONS, ListKind, Role
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..storage import storable
from .fingerprints import item_fingerprints, user_fingerprints


class EditionFacts(TypedDict):
    """What the gate and the record of runs want to know. The keys are stored."""

    users: int  # who get recommendations
    items: int  # available
    top_n: int
    recommendations: int  # filled places
    popular: int  # likewise
    distinct: int  # items recommended
    finite: bool  # whether every score of every list is


@storable
@dataclass(frozen=True, eq=False)
class Edition:
    lists: dict[str, Lists]  # by the name of their kind
    frame: Dataset  # the users and items, without events
    user_prints: Array  # fingerprints of what the lists were made from
    item_prints: Array
    segment_names: Column = field(default_factory=lambda: pa.array([], pa.large_string()))

    @classmethod
    def of(cls, recommender: Recommender, lists: dict[str, Lists]) -> Edition:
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

    def facts(self) -> EditionFacts:
        recommendations = self.lists[RECOMMENDATIONS.name]
        times_recommended = np.bincount(recommendations.columns[recommendations.is_filled])
        return EditionFacts(
            users=len(recommendations.rows),
            items=int(self.frame.items.eligible.sum()),
            top_n=recommendations.length,
            recommendations=int(times_recommended.sum()),
            popular=int(self.lists[POPULAR.name].is_filled.sum()),
            distinct=int(np.count_nonzero(times_recommended)),
            finite=all(np.isfinite(lists.scores[lists.is_filled]).all() for lists in self.lists.values()),
        )


def scored(kind: ListKind, recommender: Recommender, owners: Array) -> Lists:
    """These owners' lists as they are published."""
    return kind.score(recommender, owners, n=kind.length(recommender.options), reasons=kind.has_reasons)


def first_edition(recommender: Recommender, recommendations_only: bool = False) -> Edition:
    """Every list, scored afresh. With `recommendations_only`, only those and their fallback, the popular list."""
    kinds = (RECOMMENDATIONS, POPULAR) if recommendations_only else LISTS.values()
    lists = {kind.name: scored(kind, recommender, kind.owners(recommender.scope)) for kind in kinds}
    return Edition.of(recommender, lists)
