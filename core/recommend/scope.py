"""Which users and items get lists, and how long those are. None of this needs a model, so `check` knows it too."""

from dataclasses import dataclass

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.parsing.times import DAY, NEVER, UNKNOWN
from ..data.side import Side
from ..data.statistics import Statistics
from ..errors import InputError
from ..linalg.matrices import Array
from ..linalg.reuse import reused
from ..settings import ListOptions
from .list_kinds import FOR_ITEMS, FOR_USERS, LISTS, OF_USERS
from .lists import require_places
from .rules import Rules

MOST_ROWS = 200_000_000  # of one named list


@dataclass(frozen=True)
class Scope:
    """Users, items and segments are given as positions, in rising order."""

    data: AnyDataset
    rules: Rules
    options: ListOptions

    @property
    def users(self) -> Array:
        """Those who get lists."""
        gets_list = self.data.users.eligible
        if self.rules.scored is not None:
            gets_list = gets_list & self.rules.scored
        return np.flatnonzero(gets_list)

    @property
    def recommended_users(self) -> Array:
        """Those who get the built-in recommendations."""
        return self.users if self.options.top_n else np.empty(0, int)

    @property
    def available(self) -> Array:
        """For each item: whether lists may hold it. Tests of models, which have no variants' rules, list products."""
        return self.data.items.available if self.rules.variants else self.data.items.eligible

    @property
    def audience_users(self) -> Array:
        """Those who may stand in audiences."""
        users = self.users
        return users[self.data.reachable[users]]

    @property
    def is_new_item(self) -> Array:
        """For each item: it has no events, and if the catalogue has creation times, it is recent."""
        return _are_new(self.data.items, self.data.statistics, self.options.new_days)

    @property
    def audience_items(self) -> Array:
        """Those that get an audience."""
        match self.options.audiences:
            case "all":
                return self._one_of_each_product(self.available)
            case "new":
                return self._one_of_each_product(self.available & self.is_new_item)
            case "none":
                return np.empty(0, int)

    def _one_of_each_product(self, items: Array) -> Array:
        return np.flatnonzero(self.rules.variants.best(items) if self.rules.variants else items)

    @property
    def may_have_similar_items(self) -> Array:
        """For each item. With `substitutes`, an unavailable one may too."""
        return self.data.items.listed if self.options.substitutes else self.available

    @property
    def similar_item_rows(self) -> Array:
        """The items that get a list of similar ones."""
        if self.options.similar_items == 0:
            return np.empty(0, int)
        return np.flatnonzero(self.may_have_similar_items)

    @property
    def segments(self) -> Array:
        """Each spelling of a segment's name gets a list."""
        return np.arange(len(self.rules.segment_names))

    @property
    def no_owner(self) -> Array:
        """The one row of a list that is the same for all."""
        return np.arange(1)

    def owners(self, name: str) -> Array:
        """Those who get a list of this name."""
        if name in LISTS:
            return LISTS[name].owners(self)
        rules = self.rules.lists[name]
        layout = rules.settings.layout
        if layout == FOR_USERS:
            return self.users
        if layout == FOR_ITEMS:
            return np.flatnonzero(self.may_have_similar_items)
        if layout == OF_USERS:
            return self._one_of_each_product(self.available & rules.may_hold(len(self.data.items)))
        return np.arange(len(rules.user_group_names))

    def shapes(self) -> dict[str, tuple[int, int]]:
        """For each view, the number of owners, and of places for each."""
        lengths = {name: kind.length(self.options) for name, kind in LISTS.items()}
        lengths |= {name: rules.length * len(rules.item_group_names) for name, rules in self.rules.lists.items()}
        return {name: (len(self.owners(name)), length) for name, length in lengths.items()}

    @property
    def places(self) -> int:
        return sum(count * length for count, length in self.shapes().values())

    def notes(self) -> list[str]:
        outside = np.count_nonzero(self.data.users.is_outside_table[self.users])
        if not outside:
            return []
        return [
            f"{outside:,} users with lists are not in [users], and stand in no audience. "
            "To give them no lists either, set rules.score_users."
        ]


@reused
def _are_new(items: Side, statistics: Statistics, new_days: float) -> Array:
    created = items.since
    is_dated = are_dated(items)
    if not is_dated.any():
        return items.of_products(~statistics.item_has_events)
    # Age is reckoned from where the data ends, so that an old export gives the lists that it gave then.
    end = statistics.timeline[0] if statistics.timeline else created[is_dated].max()
    is_recent = is_dated & (created >= end - new_days * DAY)
    return items.of_products(is_recent & ~statistics.item_has_events)


def are_dated(items: Side) -> Array:
    return (items.since != UNKNOWN) & (items.since != NEVER)


def require_list_memory(data: AnyDataset, rules: Rules, options: ListOptions) -> None:
    """Refuse a run whose lists, all together, are over the memory budget."""
    scope = Scope(data, rules, options)
    for name, (owners, length) in scope.shapes().items():
        if name in rules.lists and owners * length > MOST_ROWS:
            raise InputError(
                f"lists.{name} could have {owners * length:,} rows ({length:,} for each of {owners:,} owners), and the "
                f"limit is {MOST_ROWS:,}. Lower its `top_n`, or give `per` a column with fewer values."
            )
    remedy = "Lower `top_n`, `similar_items` or `audience`, list fewer users with rules.score_users"
    require_places(scope.places, remedy)
