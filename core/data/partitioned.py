"""A dataset whose events lie on a cluster's workers, split by user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial, reduce
from typing import Any, Protocol, Self

import numpy as np

from ..distributed.executor import Partitions, within
from ..distributed.row_blocks import stacked
from ..linalg.matrices import Array
from ..settings import Feedback
from .dataset import CAP_SHARE, TIMELINE_SHARES, Dataset, Side, span_and_pace
from .events import Events
from .histogram import Histogram

_COARSE = 32  # bits of a time in microseconds: about an hour
Frames = Callable[[Any], Dataset]  # from a split dataset to its frame for one range of users


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedDataset(Dataset):
    """It has the sides, and the figures for each user and item, but no matrices: those are for its `parts`."""

    stored: Partitions  # datasets with blank sides
    figures: Mapping[bool, Mapping[str, Any]] = field(default_factory=dict)  # by `graded`
    user_figures: Mapping[bool, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # These stand in for the cached properties of the same names.
        vars(self).update(**self.figures.get(self.graded, {}), **self.user_figures.get(self.graded, {}))

    @property
    def _pairs(self) -> tuple[Array, Array, Array]:  # pyright: ignore[reportIncompatibleVariableOverride]
        raise TypeError("The events are on the workers. Go through `parts` or `of_users`.")

    def ready(self) -> Dataset:
        return self

    def with_events_of(self, other: Dataset) -> Dataset:
        return self

    @property
    def partitions(self) -> Partitions:
        return self.stored.map(_viewed, self.feedback, self.graded, self.figures.get(self.graded, {}))

    def frame(self, users: slice) -> Dataset:
        """A part as models need it, with its real sides and the figures of the whole, but not yet its events."""
        out = self._plain(self.users.take(np.arange(users.start, users.stop)), self.events)
        vars(out).update(self.figures[self.graded])
        return out

    def of_users(self, users: Array) -> Dataset:
        pieces = self.stored.each(lambda part, own: part.of_users(own).events, own=partial(within, users))
        firsts = np.searchsorted(users, [span.start for span in self.stored.ranges])
        return self._plain(self.users.take(users), _end_to_end(firsts, *pieces))

    def without_events(self) -> Dataset:
        return replace(self._plain(self.users, self.events), dropped={}, notes=())

    def on_one_worker(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """work(all of the data, *arguments), for what cannot be split."""
        executor, firsts = self.stored.executor, np.array([span.start for span in self.stored.ranges])
        events = executor.run(_end_to_end, firsts, *self.stored.map(lambda part: part.events).handles)
        frame = self._plain(self.users, self.events)
        whole = Partitions(executor, [events], [slice(0, len(self.users))])
        return whole.total(lambda own, frame, *rest: work(replace(frame, events=own), *rest), frame, *arguments)

    def _plain(self, users: Side, events: Events) -> Dataset:
        plain = {member.name: getattr(self, member.name) for member in fields(Dataset)}
        return Dataset(**plain | {"users": users, "events": events, "feedback": self.settled_feedback})

    def measured(self) -> Self:
        """With the figures that no part can work out alone, each equal to what one dataset would find."""
        common: dict[str, Any] = {"rating_range": (0, 0), "value_cap": np.inf, "timeline": self._timeline()}
        if self.is_ratings:
            ranges = [found for found in self.stored.each(_rating_range) if found] or [(0, 0)]
            common["rating_range"] = min(ranges)[0], max(high for _, high in ranges)
        elif (totals := Histogram.joined(self.stored.each(lambda part: Histogram.of(part.liked_totals)))).size:
            common["value_cap"] = 10 * totals.at(totals.rank(CAP_SHARE))
        figures, user_figures = {}, {}
        for graded in (False, True)[: 1 + self.is_ratings]:
            counted = replace(self, graded=graded, figures={graded: common}).partitions.each(_counts)
            item_counts, has_events, repeats, user_counts, events = zip(*counted, strict=True)
            figures[graded] = common | {
                "item_counts": sum(item_counts),
                "item_has_events": reduce(np.logical_or, has_events),
                "has_repeats": any(repeats),
            }
            user_figures[graded] = {"user_counts": stacked(user_counts), "event_count": sum(events)}
        return replace(self, figures=figures, user_figures=user_figures)

    def _timeline(self) -> tuple[int, int] | None:
        if self.events.time is None:
            return None
        hours = Histogram.joined(self.stored.each(lambda part: Histogram.of(part.known_times >> _COARSE)))

        def quantile(share: float) -> int:
            hour = hours.at(rank := hours.rank(share))
            return int(Histogram.joined(self.stored.each(_times_in, hour)).at(rank - hours.below(hour)))

        return span_and_pace(*map(quantile, TIMELINE_SHARES)) if hours.size else None


def _viewed(part: Dataset, feedback: Feedback, graded: bool, figures: Mapping[str, Any]) -> Dataset:
    out = replace(part, feedback=feedback, graded=graded)
    vars(out).update(figures)
    return out.with_events_of(part)


def _end_to_end(firsts: Array, *pieces: Events) -> Events:
    return Events.joined(
        [replace(piece, user=piece.user + np.int32(first)) for piece, first in zip(pieces, firsts, strict=True)]
    )


def _rating_range(part: Dataset) -> tuple[float, float] | None:
    return part.rating_range if part.ratings.nnz else None


def _counts(part: Dataset) -> tuple[Array, Array, bool, Array, int]:
    return part.item_counts, part.item_has_events, part.has_repeats, part.user_counts, part.event_count


def _times_in(part: Dataset, hour: int) -> Histogram:
    times = part.known_times
    return Histogram.of(times[times >> _COARSE == hour])


class Divisible(Protocol):
    """A model or recommender, which can be cut down to a range of its users."""

    @property
    def data(self) -> Dataset: ...

    def piece(self, users: slice, frames: Frames) -> dict[str, Any]:
        """All that it holds for each user, cut down to these."""
        ...

    def with_piece(self, piece: dict[str, Any]) -> Self: ...


@dataclass(frozen=True)
class _Errand:
    piece: dict[str, Any]
    frames: list[Dataset]  # those in the piece
    users: Array


def map_partitions(holder: Divisible, work: Callable[..., Any], users: Array, *arguments: Any) -> list[Any]:
    """work(holder, users, *arguments), wherever the events of the rising `users` are: one result for each such part.

    On a worker, `holder` has only that part's users, and `users` count from the first of them.
    """
    if not isinstance(data := holder.data, PartitionedDataset):
        return [work(holder, users, *arguments)]

    def errand(span: slice) -> _Errand:
        frames = []

        @cache
        def frame(of: PartitionedDataset) -> Dataset:
            frames.append(of.frame(span))
            return frames[-1]

        return _Errand(holder.piece(span, frame), frames, within(users, span))

    bare = holder.with_piece(errand(slice(0, 0)).piece)
    return list(data.stored.holding(users).each(_run_errand, bare, work, *arguments, own=errand))


def _run_errand(part: Dataset, errand: _Errand, holder: Divisible, work: Callable[..., Any], *arguments: Any) -> Any:
    for frame in errand.frames:
        frame.with_events_of(part)
    return work(holder.with_piece(errand.piece), errand.users, *arguments)
