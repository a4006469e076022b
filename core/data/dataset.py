"""Events, users and items as arrays in this process. A user or item is a position in the ids of its side."""

from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..distributed.executor import Partitions
from ..errors import InputError
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array, Sparse, csr, entry_rows, union
from ..settings import Feedback, FeedbackKind
from ..storage import storable
from .any_dataset import AnyDataset
from .events import Events
from .interactions import Interactions, Pairs
from .side import Side
from .statistics import Statistics

storable(Feedback)


@storable
@dataclass(frozen=True, eq=False)
class Dataset(AnyDataset):
    """Its matrices are built on first use. A copy by `replace` builds its own, unless given `shared` ones."""

    users: Side
    items: Side
    events: Events
    feedback: Feedback
    as_given: bool = False
    graded: bool = False
    dropped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    shared: InitVar[Interactions | None] = None
    interactions: Interactions = field(init=False, repr=False, metadata={"stored": False})

    def __post_init__(self, shared: Interactions | None) -> None:
        if shared is None:
            pairs = Pairs(self.events, self.shape, self.is_ratings)
            shared = Interactions(pairs, self.feedback, self.as_given, self.graded)
        object.__setattr__(self, "interactions", shared)

    @classmethod
    def from_matrices(
        cls,
        interactions: Any,
        item_features: Any = None,
        user_features: Any = None,
        item_similarity: Any = None,
        user_similarity: Any = None,
        feedback: FeedbackKind = "implicit",
    ) -> Self:
        """From a users x items matrix, dense or sparse. Ids are positions; values and features are used as given."""
        matrix = csr(interactions.copy())
        if not np.isfinite(matrix.data).all() or not matrix.nnz:
            raise InputError("The interactions must hold at least one entry, and only finite ones. Use 0 for none.")
        users = Side.numbered(matrix.shape[0], user_features, user_similarity)
        items = Side.numbered(matrix.shape[1], item_features, item_similarity)
        events = Events(entry_rows(matrix), matrix.indices, value=matrix.data)
        return cls(users, items, events, Feedback(feedback=feedback), as_given=True)

    # The matrices, all users x items.

    @property
    def seen(self) -> Sparse:
        """Every pair with an event, holding its total or its rating; NaN if it has neither."""
        return self.interactions.pairs.seen

    @property
    def pair_starts(self) -> Array:
        """Where the events of each entry of `seen` begin, and where the last one's end."""
        return self.interactions.pairs.starts

    @property
    def ratings(self) -> Sparse:
        return self.interactions.ratings

    @property
    def is_liked(self) -> Array:
        """For each entry of `seen`."""
        return self.interactions.is_liked

    @property
    def liked(self) -> Sparse:
        """The matrix R that ranking models learn from."""
        return self.interactions.liked

    @property
    def liked_at(self) -> Array:
        """The latest `Events.sequence` of each entry of `liked`. It is a time only if `has_times`."""
        return self.interactions.liked_at

    @property
    def frequencies(self) -> Sparse:
        """How often each liked pair occurred: its events, or if pairs come already counted, the damped count."""
        return self.interactions.frequencies

    def barred(self, repeats: bool) -> Sparse:
        """The pairs that no list may hold: the consumed ones, or with `repeats`, those of them returned or disliked.

        If users are items, also each with themselves. That takes the ids, which `partitions` may lack.
        """
        if self.users.are_items:
            return self._barred_to_people[repeats]
        return self.interactions.barred(repeats)

    @cached_property
    def _barred_to_people(self) -> dict[bool, Sparse]:
        """By `repeats`."""
        own_items = self.items.find(self.users.ids, "The user ids")
        users = np.flatnonzero(own_items >= 0)
        themselves = csr((np.ones(len(users)), (users, own_items[users])), self.shape)
        return {repeats: union(self.interactions.barred(repeats), themselves) for repeats in (False, True)}

    @property
    def known_times(self) -> Array:
        """The times of the events that have one."""
        return self.interactions.known_times

    # What any dataset has.

    @property
    def partitions(self) -> Partitions:
        return Partitions.single(self, len(self.users))

    @property
    def statistics(self) -> Statistics:
        return self.interactions.statistics

    @property
    def event_count(self) -> int:
        return len(self.events.user)

    @property
    def user_counts(self) -> Array:
        return self.interactions.user_counts

    @property
    def has_times(self) -> bool:
        return self.events.time is not None

    @property
    def has_order(self) -> bool:
        return self.events.sequence is not None

    @property
    def has_values(self) -> bool:
        return self.events.value is not None

    def with_sides(self, users: Side, items: Side, dropped: Mapping[str, int] | None = None) -> Self:
        dropped = self.dropped if dropped is None else dropped
        return replace(self, users=users, items=items, dropped=dropped, shared=self.interactions)

    def with_feedback(self, feedback: Feedback, graded: bool) -> Self:
        interactions = Interactions(self.interactions.pairs, feedback, self.as_given, graded)
        return replace(self, feedback=feedback, graded=graded, shared=interactions)

    def with_every_event_consumed(self) -> Self:
        return replace(self, events=replace(self.events, is_consumed=None), feedback=self.feedback.but(consumed=None))

    # Subsets of the events. `PartitionedDataset` has the first four too.

    def of_users(self, users: Array) -> Dataset:
        wanted = users.astype(np.int32)
        starts = self.events.user.searchsorted(wanted, "left")
        stops = self.events.user.searchsorted(wanted, "right")
        counts = stops - starts
        owners = np.repeat(np.arange(len(users), dtype=np.int32), counts)
        shifts = stops - np.cumsum(counts)  # how far each user's events move up
        events = self.events.take(shifts[owners] + np.arange(len(owners)))
        return replace(
            self, users=self.users.take(users), events=replace(events, user=owners), feedback=self.settled_feedback
        )

    def sample(self, events: int, seed: int) -> Dataset:
        """In this process: random users with about so many events, or everyone if there are not many more."""
        users = self.sampled_users(events, seed)
        return self if users is None else self.of_users(users)

    def gathered(self, events: int, seed: int) -> Dataset:
        """For work that needs the events in one process: all if they are here already, else a `sample`."""
        return self

    def without_events(self) -> Dataset:
        return replace(self.keeping(np.empty(0, int)), dropped={}, notes=())

    def keeping(self, events: Array | slice) -> Dataset:
        """The same users and items with only some of the events."""
        return replace(self, events=self.events.take(events), feedback=self.settled_feedback)

    def keeping_pairs(self, pairs: Array) -> Dataset:
        """With only the events of some entries of `seen`."""
        return self.keeping(np.repeat(pairs, np.diff(self.pair_starts)))

    def before(self, time: int) -> Dataset:
        """As a run at `time` would have seen it."""
        assert self.events.time is not None
        past = self.keeping(self.events.time < time)

        def existing(side: Side, members: Array) -> Side:
            exists = (side.since < time) | (count_keys(members, len(side)) > 0)
            return replace(side, eligible=side.eligible & exists)

        return replace(past, users=existing(past.users, past.events.user), items=existing(past.items, past.events.item))
