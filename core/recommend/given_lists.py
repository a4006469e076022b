"""Lists that another recommender has made."""

from dataclasses import dataclass

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.parsing.columns import Column, distinct, numbers
from ..data.parsing.ids import clean_ids, require_overlap, same_type
from ..data.side import as_sparse
from ..linalg.matrices import Array, Sparse, rows_of


@dataclass(frozen=True, eq=False)
class GivenLists:
    entries: Sparse  # users x items, or one row for everyone; an earlier place has a larger value
    is_for_everyone: bool = False

    @classmethod
    def of(cls, data: AnyDataset, users: Column | None, items: Column, positions: Column, where: str) -> GivenLists:
        """Rows with an unknown id or no position are left out. Variants count for their product."""
        named, known = same_type([distinct(clean_ids(items, where)), data.items.ids], where)
        require_overlap(named, known, where, "the items", "item")
        columns = data.items.products(data.items.find(items, where))
        rows = np.zeros(len(columns), int) if users is None else data.users.find(users, where)
        places = numbers(positions, where)
        is_usable = (rows >= 0) & (columns >= 0) & ~np.isnan(places)
        _, ranks = np.unique(places[is_usable], return_inverse=True)
        shape = 1 if users is None else len(data.users), len(data.items)
        return cls(as_sparse(rows[is_usable], columns[is_usable], 1 / (1 + ranks), shape), users is None)

    def of_users(self, users: slice | Array) -> GivenLists:
        return self if self.is_for_everyone else GivenLists(self.entries[users])

    def rows(self, users: Array) -> Sparse:
        return self.entries[np.zeros(len(users), int)] if self.is_for_everyone else rows_of(self.entries, users)
