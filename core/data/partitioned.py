"""A dataset whose events lie on a cluster's workers, split by user, and running a model's methods where they are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Protocol, Self

import numpy as np

from ..distributed.executor import Partitions, within
from ..linalg.matrices import Array
from ..settings import Feedback
from .any_dataset import AnyDataset
from .dataset import Dataset
from .events import Events
from .interactions import Interactions
from .measuring import Measurements, measure
from .side import Side
from .statistics import Statistics


@dataclass(frozen=True, eq=False)
class Frame:
    """A partition's dataset but for its events, which it meets on the worker."""

    empty: Dataset
    statistics: Statistics  # of the whole

    def filled(self, stored: Dataset) -> Dataset:
        empty = self.empty
        pairs = stored.interactions.pairs
        interactions = Interactions(pairs, empty.feedback, empty.as_given, empty.graded, self.statistics)
        return replace(empty, events=stored.events, shared=interactions)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedDataset(AnyDataset):
    users: Side
    items: Side
    events: Events  # no rows: it only shows which columns the partitions have
    feedback: Feedback
    as_given: bool
    graded: bool
    dropped: Mapping[str, int]
    notes: tuple[str, ...]
    stored: Partitions  # datasets with blank sides, and the feedback as read
    measurements: Mapping[bool, Measurements]  # by `graded`

    @classmethod
    def of(cls, empty: Dataset, stored: Partitions) -> Self:
        """The users and items of `empty`, with the `stored` events."""
        return cls(
            users=empty.users,
            items=empty.items,
            events=empty.events,
            feedback=empty.feedback,
            as_given=empty.as_given,
            graded=empty.graded,
            dropped=empty.dropped,
            notes=empty.notes,
            stored=stored,
            measurements=measure(stored, empty.feedback, empty.has_times),
        )

    @property
    def partitions(self) -> Partitions:
        return self.stored.map(_viewed, self.feedback, self.graded, self.statistics)

    @property
    def statistics(self) -> Statistics:
        return self.measurements[self.graded].statistics

    @property
    def event_count(self) -> int:
        return self.measurements[self.graded].event_count

    @property
    def user_counts(self) -> Array:
        return self.measurements[self.graded].user_counts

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
        return replace(self, users=users, items=items, dropped=self.dropped if dropped is None else dropped)

    def with_feedback(self, feedback: Feedback, graded: bool) -> Self:
        return replace(self, feedback=feedback, graded=graded)

    def with_every_event_consumed(self) -> Self:
        stored = self.stored.map(Dataset.with_every_event_consumed, keep=True)
        events = replace(self.events, is_consumed=None)
        return replace(self, stored=stored, events=events, feedback=self.feedback.but(consumed=None))

    def of_users(self, users: Array) -> Dataset:
        pieces = self.stored.each(lambda part, wanted: part.of_users(wanted).events, own=partial(within, users))
        first_users = np.searchsorted(users, self._first_users)
        return self._local(self.users.take(users), _end_to_end(first_users, *pieces))

    def sample(self, events: int, seed: int) -> Dataset:
        users = self.sampled_users(events, seed)
        return self.of_users(np.arange(len(self.users)) if users is None else users)

    def gathered(self, events: int, seed: int) -> Dataset:
        return self.sample(events, seed)

    def without_events(self) -> Dataset:
        return replace(self._local(self.users, self.events), dropped={}, notes=())

    def frame(self, users: slice) -> Frame:
        side = self.users.take(np.arange(users.start, users.stop))
        return Frame(self._local(side, self.events), self.statistics)

    def on_one_worker[T](self, work: Callable[..., T], *arguments: Any) -> T:
        """work(a `Dataset` of all the events, *arguments), for what cannot be split."""
        executor = self.stored.executor
        pieces = self.stored.map(lambda part: part.events)
        joined = executor.run(_end_to_end, self._first_users, *pieces.handles)
        whole = Partitions(executor, [joined], [slice(0, len(self.users))])

        def run(events: Events, empty: Dataset, *rest: Any) -> T:
            return work(replace(empty, events=events), *rest)

        (result,) = whole.each(run, self._local(self.users, self.events), *arguments)
        return result

    @property
    def _first_users(self) -> Array:
        return np.array([span.start for span in self.stored.ranges])

    def _local(self, users: Side, events: Events) -> Dataset:
        feedback = self.settled_feedback
        return Dataset(users, self.items, events, feedback, self.as_given, self.graded, self.dropped, self.notes)


def in_one_place[T](data: AnyDataset, work: Callable[..., T], *arguments: Any) -> T:
    """work(a `Dataset` of all the events, *arguments): here, or on one worker."""
    return data.on_one_worker(work, *arguments) if isinstance(data, PartitionedDataset) else work(data, *arguments)


def _viewed(stored: Dataset, feedback: Feedback, graded: bool, statistics: Statistics) -> Dataset:
    return Frame(replace(stored, feedback=feedback, graded=graded), statistics).filled(stored)


def _end_to_end(first_users: Array, *pieces: Events) -> Events:
    """Each piece counts its users from 0; in the result they count from its entry of `first_users`."""
    shifted = [
        replace(piece, user=piece.user + np.int32(first)) for piece, first in zip(pieces, first_users, strict=True)
    ]
    return Events.joined(shifted)


FrameOf = Callable[[Any], Frame]  # from a `PartitionedDataset` to its frame for one range of users
DatasetOf = Callable[[Frame], Dataset]  # from a frame to the partition's dataset


class Divisible(Protocol):
    """A fitted model or a recommender. What it holds about items travels once to a worker, and the rest in pieces."""

    @property
    def data(self) -> AnyDataset: ...

    def ready_to_divide(self) -> Self:
        """With all worked out that takes more than one partition's events."""
        ...

    def piece(self, users: slice, frame_of: FrameOf) -> Any:
        """All that it holds for each user, cut down to these."""
        ...

    def with_piece(self, piece: Any, dataset_of: DatasetOf) -> Self:
        """As if the users of `piece` were the only ones."""
        ...


def map_partitions[T](holder: Divisible, work: Callable[..., T], users: Array, *arguments: Any) -> list[T]:
    """work(holder, users, *arguments), wherever the events of the rising `users` are: a result for each such partition.

    There, `holder.data` is a `Dataset` of only that partition's users, and `users` count from the first of them.
    """
    data = holder.data
    if not isinstance(data, PartitionedDataset):
        return [work(holder, users, *arguments)]

    def piece(span: slice) -> Any:
        # Cached here and on the worker, so that models that share a dataset build its matrices once.
        return holder.piece(span, cache(lambda whole: whole.frame(span)))

    ready = holder.ready_to_divide()
    without_users = ready.with_piece(piece(slice(0, 0)), lambda frame: frame.empty)
    results = data.stored.holding(users).each(
        _run_on_partition, without_users, work, *arguments, own=lambda span: (piece(span), within(users, span))
    )
    return list(results)


def _run_on_partition[T](
    stored: Dataset, piece_and_users: tuple[Any, Array], holder: Divisible, work: Callable[..., T], *arguments: Any
) -> T:
    piece, users = piece_and_users
    local = holder.with_piece(piece, cache(lambda frame: frame.filled(stored)))
    return work(local, users, *arguments)
