"""What one named list may hold, as arrays."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np
import pyarrow as pa

from ..data.parsing.columns import Column
from ..linalg.matrices import Array, Sparse
from ..storage import storable
from .list_settings import ListSettings
from .lists import Lists
from .variants import Variants

storable(ListSettings)
TOGETHER: Final = "bought_together"  # the kind, and the name of the list of that kind that baskets bring unasked
_NO_GROUPS = pa.array([""], pa.large_string())


@storable
@dataclass(frozen=True, eq=False)
class Grouping:
    """The values of a column of [items] or [users]."""

    names: Column
    of: Array  # each item's, or user's, place in `names`; -1 for none


@dataclass(frozen=True, eq=False)
class Memory:
    """What a held list has shown. Both matrices have a row for every possible owner."""

    renewed_at: int
    kept: Lists | None = None  # the live lists; None when they are due for renewal
    shown: Sparse | None = None  # the last day on which each item was on each list, within `no_repeat_days`

    def of_owners(self, owners: slice | Array) -> Memory:
        kept = None if self.kept is None else self.kept.take(owners)
        return replace(self, kept=kept, shown=None if self.shown is None else self.shown[owners])


@storable
@dataclass(frozen=True, eq=False)
class ListRules:
    settings: ListSettings
    items: Array | None = None  # which it may hold; for an audience, which get one
    pins: Array | None = None  # each item's position, or 0
    item_groups: Grouping | None = None
    user_groups: Grouping | None = None
    group_segments: Sparse | None = None  # user groups x the segments that their users are in
    # These four are those of [rules], unless the list has its own.
    boost: Array | None = None
    groups: Array | None = None
    cap: int = 0
    variants: Variants | None = None
    memory: Memory | None = None

    def of_users(self, users: slice | Array) -> ListRules:
        owner = self.settings.layout.owner
        if self.memory is None or owner is None or owner.role != "user":
            return self
        return replace(self, memory=self.memory.of_owners(users))

    def standing_alone(self) -> ListRules:
        """With no groups, no memory and no regard to other lists."""
        settings = ListSettings(kind=self.settings.kind, top_n=self.settings.top_n)
        return replace(self, settings=settings, item_groups=None, user_groups=None, group_segments=None, memory=None)

    @property
    def length(self) -> int:
        """Of one list. The config has filled in the default."""
        assert self.settings.top_n
        return self.settings.top_n

    @property
    def item_group_names(self) -> Column:
        """One empty name if it has no groups."""
        return self.item_groups.names if self.item_groups else _NO_GROUPS

    @property
    def user_group_names(self) -> Column:
        return self.user_groups.names if self.user_groups else _NO_GROUPS

    def may_hold(self, count: int) -> Array:
        """For each of so many items, pins apart."""
        allowed = np.ones(count, bool) if self.items is None else self.items
        return allowed & (self.item_groups.of >= 0) if self.item_groups else allowed
