"""Which users and items get lists, and how long those are. None of this needs a model, so `check` knows it too."""

from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..linalg.matrices import Array
from ..settings import ListOptions
from .lists import require_places
from .rules import Rules


@dataclass(frozen=True)
class Scope:
    data: Dataset
    rules: Rules
    options: ListOptions

    @property
    def users(self) -> Array:
        """Those who get lists."""
        return np.flatnonzero(self.data.users.eligible & (True if self.rules.scored is None else self.rules.scored))

    @property
    def audience_users(self) -> Array:
        """Those who may stand in audiences."""
        users = self.users
        return users[self.data.reachable[users]]

    @property
    def audience_items(self) -> Array:
        wanted = self.options.audiences == "all" or (self.options.audiences == "new") & ~self.data.item_has_events
        return np.flatnonzero(self.data.items.eligible & wanted)

    @property
    def similar_item_rows(self) -> Array:
        items = self.data.items
        wanted = items.listed if self.options.substitutes else items.eligible
        return np.flatnonzero(wanted & (self.options.similar_items != 0))

    @property
    def popular_length(self) -> int:
        return self.options.top_n if self.options.popular is None else self.options.popular

    def shapes(self) -> dict[str, tuple[int, int]]:
        """The number of lists in each table, and their length."""
        options = self.options
        return {
            "recommendations": (len(self.users), options.top_n),
            "similar_items": (len(self.similar_item_rows), options.similar_items or options.top_n),
            "audiences": (len(self.audience_items), options.audience or options.top_n),
            "popular": (1 + len(self.rules.segment_names), self.popular_length),
        }

    @property
    def places(self) -> int:
        return sum(count * length for count, length in self.shapes().values())

    def notes(self) -> list[str]:
        outside = len(self.users) - len(self.audience_users)
        if not outside:
            return []
        return [
            f"{outside:,} users with lists are not in [users], and stand in no audience. "
            "To give them no lists either, set rules.score_users."
        ]


def require_list_memory(data: Dataset, rules: Rules, options: ListOptions) -> None:
    """Refuse a run whose lists, all together, are over the memory budget."""
    remedy = "Lower `top_n`, `similar_items` or `audience`, list fewer users with rules.score_users"
    require_places(Scope(data, rules, options).places, remedy)
