"""What can be asked of data wherever its events are: in this process, or on a cluster's workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from ..distributed.executor import Partitions
from ..linalg.matrices import Array, with_values
from ..settings import Feedback, Transform
from .features import Features, require_known
from .interactions import like_threshold
from .side import Side
from .statistics import Statistics


class AnyDataset(ABC):
    """A `Dataset` or a `PartitionedDataset`. It has no events and no matrices: reach those through `partitions`."""

    users: Side
    items: Side
    feedback: Feedback
    as_given: bool  # values are strengths already
    graded: bool  # every rating counts as liking, to the degree of its place on the scale
    dropped: Mapping[str, int]  # rows left out or only partly used, by reason
    notes: tuple[str, ...]

    @property
    @abstractmethod
    def partitions(self) -> Partitions:
        """A `Dataset` for each range of users. Of their sides, count only on the lengths."""

    @property
    @abstractmethod
    def statistics(self) -> Statistics: ...

    @property
    @abstractmethod
    def event_count(self) -> int: ...

    @property
    @abstractmethod
    def user_counts(self) -> Array:
        """How many items each user liked."""

    @property
    @abstractmethod
    def has_times(self) -> bool: ...

    @property
    @abstractmethod
    def has_order(self) -> bool:
        """Whether each user's events have a sequence, from their times or from an `order` column."""

    @property
    @abstractmethod
    def has_values(self) -> bool: ...

    @abstractmethod
    def of_users(self, users: Array) -> Any:
        """A `Dataset`, in this process, of only these users, given in rising order, and their events."""

    @abstractmethod
    def without_events(self) -> Any:
        """A `Dataset`, in this process, of the same users and items."""

    @abstractmethod
    def with_sides(self, users: Side, items: Side, dropped: Mapping[str, int] | None = None) -> Self:
        """Other features or eligibility for the same events, and if given, another account of what was `dropped`."""

    @abstractmethod
    def with_feedback(self, feedback: Feedback, graded: bool) -> Self:
        """Another transform of the same events."""

    @abstractmethod
    def with_every_event_consumed(self) -> Self: ...

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @property
    def is_ratings(self) -> bool:
        return self.feedback.feedback == "ratings"

    @property
    def has_side_information(self) -> bool:
        return self.users.is_described or self.items.is_described

    @property
    def rating_range(self) -> tuple[float, float]:
        return self.statistics.rating_range

    @property
    def timeline(self) -> tuple[int, int] | None:
        return self.statistics.timeline

    @property
    def value_cap(self) -> float:
        return self.statistics.value_cap

    @property
    def has_repeats(self) -> bool:
        return self.statistics.has_repeats

    @property
    def item_counts(self) -> Array:
        return self.statistics.item_counts

    @property
    def item_has_events(self) -> Array:
        return self.statistics.item_has_events

    @property
    def like_count(self) -> int:
        return int(self.item_counts.sum())

    @property
    def mean_history(self) -> float:
        """The mean number of liked items, among the users who have any."""
        return float(self.user_counts.sum() / max(np.count_nonzero(self.user_counts), 1))

    @property
    def liked_from(self) -> float:
        """The lowest rating that is a like."""
        return like_threshold(self.feedback, self.rating_range)

    @property
    def settled_feedback(self) -> Feedback:
        """For a subset of the events, whose own ratings might span less of the scale."""
        return self.feedback.but(liked_from=self.liked_from) if self.is_ratings else self.feedback

    @property
    def reachable(self) -> Array:
        """The users whom an audience may name: the available ones, but for placeholders and those outside [users]."""
        users = self.users
        is_reachable = users.eligible & ~users.is_outside_table
        return is_reachable if users.is_placeholder is None else is_reachable & ~users.is_placeholder

    def sampled_users(self, events: int, seed: int) -> Array | None:
        """Random users with about so many events, or None if everyone together has not many more."""
        if self.event_count <= 1.5 * events:
            return None
        is_chosen = np.random.default_rng(seed).random(len(self.users)) < events / self.event_count
        return np.flatnonzero(is_chosen)

    def viewed(
        self,
        transform: Transform | Literal["graded"] | None,
        weights: Mapping[str, float],
        links: bool = True,
        once: Callable[..., Any] | None = None,
    ) -> Self:
        """With one model's transform, feature weights and supplied `links`. `once` shares features between calls."""
        require_known(weights, (*self.users.features.names, *self.items.features.names))
        view = self
        if weights or not links:
            users = _weighted(self.users, weights, links, once)
            items = _weighted(self.items, weights, links, once)
            view = self.with_sides(users, items)
        if transform == "graded":
            return view.with_feedback(self.feedback, graded=True) if self.is_ratings else view
        if self.is_ratings or transform in (None, self.feedback.transform):  # the others are for implicit totals
            return view
        return view.with_feedback(self.feedback.but(transform=transform), self.graded)


def _weighted(side: Side, weights: Mapping[str, float], links: bool, once: Callable[..., Any] | None) -> Side:
    def make() -> Features:
        features = side.features.weighted(weights)
        if links or side.links is None:
            return features
        # A workspace knows a side's similarity by its very matrix, and this one's lacks the links.
        return replace(features, matrix=with_values(features.matrix, features.matrix.data))

    features = once(side.features, f"{weights} {links}", make) if once else make()
    return replace(side, features=features, links=side.links if links else None)
