"""Business rules, as arrays. They apply before lists are cut to length, and to fallbacks too."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..data.parsing.columns import Column
from ..linalg.matrices import Array, Sparse, csr, dense, row_counts, sparse_hstack
from ..linalg.reuse import reused
from ..ranking.permitted import Permitted
from ..storage import storable
from .given_lists import GivenLists
from .list_rules import TOGETHER, ListRules
from .list_settings import ListSettings
from .variants import Variants


@dataclass(frozen=True, eq=False)
class Arms:
    """Of an experiment."""

    of: Array  # each user's place in `names`, or -1
    names: tuple[str, ...]
    given: dict[str, GivenLists]  # for the arms whose lists come from no model

    def of_users(self, users: slice | Array) -> Arms:
        return Arms(self.of[users], self.names, {name: lists.of_users(users) for name, lists in self.given.items()})


@storable
@dataclass(frozen=True, eq=False)
class Rules:
    excluded: Sparse | None = None  # users x items
    scored: Array | None = None  # which users get lists
    segments: Array | None = None  # each user's row of `allowed`; -1 is the last
    allowed: Sparse | None = None  # segments x items; the last row, for users in none, is what all segments allow
    boost: Array | None = None  # multiplies each item's positive scores
    groups: Array | None = None  # each item's brand or category, or -1
    cap: int = 0  # the most items of one group in a list
    segment_names: Column = field(default_factory=lambda: pa.array([], pa.large_string()))  # in every spelling
    segment_rows: Array = field(default_factory=lambda: np.empty(0, np.int32))  # each name's row of `allowed`
    variants: Variants | None = None
    lists: dict[str, ListRules] = field(default_factory=dict)  # those of [lists], by name
    arms: Arms | None = None
    given: GivenLists | None = None  # within one arm: what stands in for the model's scores
    tables: dict[str, list[Column]] = field(default_factory=dict)  # what they were built from, if a program gave them

    @property
    def are_given(self) -> bool:
        return any(rule is not None for rule in (self.excluded, self.scored, self.allowed, self.boost, self.groups))

    def of_users(self, users: slice | Array) -> Rules:
        """The same rules over only these users."""
        return replace(
            self,
            excluded=None if self.excluded is None else self.excluded[users],
            scored=None if self.scored is None else self.scored[users],
            segments=None if self.segments is None else self.segments[users],
            lists={name: rules.of_users(users) for name, rules in self.lists.items()},
            arms=self.arms and self.arms.of_users(users),
            given=self.given and self.given.of_users(users),
        )

    def without_users(self) -> Rules:
        """Those for visitors and for items. A segment's name may be a customer's, so it goes too."""
        lists = {
            name: rules.standing_alone()
            for name, rules in self.lists.items()
            if name == TOGETHER == rules.settings.kind
        }
        return Rules(
            allowed=self.allowed,
            boost=self.boost,
            groups=self.groups,
            cap=self.cap,
            variants=self.variants,
            lists=lists,
        )

    def for_list(self, settings: ListSettings) -> ListRules:
        """For a named list that has no rules of its own."""
        return ListRules(settings, boost=self.boost, groups=self.groups, cap=self.cap, variants=self.variants)

    def for_segments(self, segments: Array) -> Permitted | None:
        """The items of each of these rows of `allowed`."""
        if self.allowed is None:
            return None
        count = self.allowed.shape[0]
        return Permitted(segments % count, csr(sp.eye_array(count)), self.allowed)

    def for_users(self, users: Array) -> Permitted | None:
        """The items that each user may get."""
        return None if self.segments is None else self.for_segments(self.segments[users])

    def for_audiences(self, items: Array) -> Permitted | None:
        """The users who may get each item."""
        if self.segments is None or self.allowed is None:
            return None
        count = self.allowed.shape[0]
        users = np.arange(len(self.segments))
        members = csr((np.ones(len(users)), (self.segments % count, users)), (count, len(users)))
        return Permitted.of(csr(self.allowed.T)[items], members)

    def for_groups(self, segments: Sparse | None, groups: Array) -> Permitted | None:
        """The items that every user of each group may get. With no groups' `segments`, that anyone may."""
        if self.allowed is None or segments is None:
            return self.for_segments(np.full(len(groups), -1))
        return Permitted.of(segments[groups], self.allowed, every=True)

    def for_similar_items(self, items: Array) -> Permitted | None:
        """The items that everyone who may see each item may see too."""
        if self.allowed is None:
            return None
        segments = csr(self.allowed[:-1].T)[items]
        in_none = row_counts(segments) == 0
        # Segments that overlap much are intersected faster by BLAS, for at most four times the memory.
        is_full = 8 * self.allowed.nnz > self.allowed.shape[0] * self.allowed.shape[1]
        members = dense(self.allowed) if is_full else self.allowed
        return Permitted.of(sparse_hstack([segments, in_none[:, None]]), members, every=True)


@reused
def allowed_for_anyone(allowed: Sparse) -> Array:
    """For each item, from `Rules.allowed`: whether a user in no segment may get it."""
    return allowed[-1:].toarray()[0] > 0
