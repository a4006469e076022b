"""The statistics of events that lie in partitions. Each figure equals what one dataset of all the events would give."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..distributed.executor import Partitions
from ..distributed.row_blocks import stacked
from ..linalg.matrices import Array, column_counts, entries_where, row_counts
from ..settings import Feedback
from .dataset import Dataset
from .histogram import Histogram
from .interactions import like_threshold
from .statistics import CAP_MULTIPLE, CAP_SHARE, TIMELINE_SHARES, MeasuredStatistics, end_and_pace

_BUCKET_BITS = 32  # of a time in microseconds: about an hour


@dataclass(frozen=True, eq=False)
class Measurements:
    statistics: MeasuredStatistics  # which every partition is given
    user_counts: Array
    event_count: int


def measure(partitions: Partitions, feedback: Feedback, has_times: bool) -> dict[bool, Measurements]:
    """By the value of `graded`, which changes what is liked. Only ratings can be graded."""
    timeline = _timeline(partitions) if has_times else None
    is_ratings = feedback.feedback == "ratings"
    rating_range = _rating_range(partitions) if is_ratings else (0, 0)
    value_cap = np.inf if is_ratings else _value_cap(partitions)
    settled = feedback.but(liked_from=like_threshold(feedback, rating_range))

    def measurements(graded: bool) -> Measurements:
        counts = list(partitions.each(_Counts.of, settled, graded))
        statistics = MeasuredStatistics(
            rating_range,
            value_cap,
            timeline,
            has_repeats=any(count.has_repeats for count in counts),
            item_counts=reduce(np.add, (count.by_item for count in counts)),
            item_has_events=reduce(np.logical_or, (count.item_has_events for count in counts)),
        )
        user_counts = stacked(count.by_user for count in counts)
        return Measurements(statistics, user_counts, sum(count.events for count in counts))

    gradings = (False, True) if is_ratings else (False,)
    return {graded: measurements(graded) for graded in gradings}


@dataclass(frozen=True, eq=False)
class _Counts:
    """Of one partition."""

    by_user: Array
    by_item: Array
    item_has_events: Array
    has_repeats: bool
    events: int

    @classmethod
    def of(cls, stored: Dataset, feedback: Feedback, graded: bool) -> _Counts:
        part = stored.with_feedback(feedback, graded)
        likes = entries_where(part.seen, part.is_liked)
        return cls(row_counts(likes), column_counts(likes), part.item_has_events, part.has_repeats, part.event_count)


def _rating_range(partitions: Partitions) -> tuple[float, float]:
    each_range = partitions.each(lambda part: part.rating_range if part.ratings.nnz else None)
    ranges = [limits for limits in each_range if limits]
    if not ranges:
        return 0, 0
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _value_cap(partitions: Partitions) -> float:
    totals = Histogram.joined(partitions.each(lambda part: Histogram.of(part.interactions.liked_totals)))
    return CAP_MULTIPLE * totals.at(totals.rank(CAP_SHARE)) if totals.size else np.inf


def _timeline(partitions: Partitions) -> tuple[int, int] | None:
    """Times are too many to gather, so a quantile is found first to its bucket, and then within that."""
    buckets = Histogram.joined(partitions.each(lambda part: Histogram.of(part.known_times >> _BUCKET_BITS)))
    if not buckets.size:
        return None

    def quantile(share: float) -> int:
        rank = buckets.rank(share)
        bucket = buckets.at(rank)
        times = Histogram.joined(partitions.each(_times_in, bucket))
        return int(times.at(rank - buckets.below(bucket)))

    return end_and_pace(*map(quantile, TIMELINE_SHARES))


def _times_in(part: Dataset, bucket: int) -> Histogram:
    times = part.known_times
    return Histogram.of(times[times >> _BUCKET_BITS == bucket])
