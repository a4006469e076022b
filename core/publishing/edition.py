"""All the lists of one run."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import pyarrow as pa

from ..data.dataset import Dataset
from ..data.parsing.columns import Column
from ..linalg.matrices import Array, Sparse
from ..recommend import named_lists
from ..recommend.list_kinds import (
    FOR_EVERYONE,
    FOR_ITEMS,
    LISTS,
    OF_USERS,
    POPULAR,
    RECOMMENDATIONS,
    Layout,
    ListKind,
    Role,
)
from ..recommend.list_rules import ListRules
from ..recommend.list_settings import ListSettings
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..recommend.tables import as_table
from ..storage import storable
from .fingerprints import item_fingerprints, list_fingerprint, user_fingerprints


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
class NamedList:
    """What an edition knows of one of the config's [lists], besides its entries."""

    settings: ListSettings
    item_groups: Column
    user_groups: Column
    fingerprint: str  # of its own rules
    renewed_at: int | None = None  # these two as in `Memory`
    shown: Sparse | None = None

    @classmethod
    def of(cls, rules: ListRules) -> NamedList:
        memory = (rules.memory.renewed_at, rules.memory.shown) if rules.memory else (None, None)
        return cls(rules.settings, rules.item_group_names, rules.user_group_names, list_fingerprint(rules), *memory)

    def has_shape_of(self, other: NamedList | None) -> bool:
        """Whether a place in the one's arrays means the same in the other's."""
        if other is None or other.settings != self.settings:
            return False
        return self.item_groups.equals(other.item_groups) and self.user_groups.equals(other.user_groups)


@storable
@dataclass(frozen=True, eq=False)
class Edition:
    lists: dict[str, Lists]  # by the name of their view
    frame: Dataset  # the users and items, without events
    user_prints: Array  # fingerprints of what the lists were made from
    item_prints: Array
    segment_names: Column = field(default_factory=lambda: pa.array([], pa.large_string()))
    named: dict[str, NamedList] = field(default_factory=dict)

    @classmethod
    def of(cls, recommender: Recommender, lists: dict[str, Lists]) -> Edition:
        return cls(
            lists,
            recommender.data.without_events(),
            user_fingerprints(recommender),
            item_fingerprints(recommender),
            recommender.rules.segment_names,
            {name: NamedList.of(rules) for name, rules in recommender.rules.lists.items()},
        )

    @property
    def ids(self) -> dict[Role, Column]:
        """What the rows and columns of the lists are positions in."""
        return {"user": self.frame.users.ids, "item": self.frame.items.ids, "segment": self.segment_names}

    def layout(self, name: str) -> Layout:
        return self.named[name].settings.layout if name in self.named else LISTS[name]

    def owner_ids(self, name: str) -> Column:
        """A list with no owner has its members' stand in."""
        layout = self.layout(name)
        role = (layout.owner or layout.member).role
        return self.named[name].user_groups if role == "group" else self.ids[role]

    def table(self, name: str, lists: Lists) -> pa.Table:
        """Some of the lists of this name, as they are stored."""
        if name not in self.named:
            return as_table(LISTS[name], lists, self.ids)
        named = self.named[name]
        return as_table(self.layout(name), lists, {**self.ids, "group": named.user_groups}, name, named.item_groups)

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


def first_edition(recommender: Recommender, with_history_only: bool = False) -> Edition:
    """Every list, scored afresh; or only those that have a history view, and any built-in one that those need."""
    needed = {name for rules in recommender.rules.lists.values() for name in rules.settings.not_in} | {POPULAR.name}
    kinds = [
        kind for name, kind in LISTS.items() if kind != RECOMMENDATIONS and (name in needed or not with_history_only)
    ]
    lists = {kind.name: scored(kind, recommender, kind.owners(recommender.scope)) for kind in kinds}
    lists |= named_lists_of_no_user(recommender, lists)
    common = named_lists.common_columns(recommender, lists)
    return Edition.of(recommender, named_lists.user_lists(recommender, recommender.users, common) | lists)


def named_lists_of_no_user(recommender: Recommender, built_in: dict[str, Lists]) -> dict[str, Lists]:
    made = dict(built_in)
    for name in named_lists.names_with(recommender, FOR_EVERYONE):
        made[name] = named_lists.common_list(recommender, name, made, named_lists.common_columns(recommender, made))
    common = named_lists.common_columns(recommender, made)
    for layout in (FOR_ITEMS, OF_USERS):
        for name in named_lists.names_with(recommender, layout):
            made[name] = named_lists.item_list(recommender, name, recommender.scope.owners(name), made, common)
    return {name: lists for name, lists in made.items() if name not in built_in}
