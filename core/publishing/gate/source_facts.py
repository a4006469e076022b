"""Measuring a run's sources for the gate, in one pass over the events wherever they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, pairwise

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.catalogue import FORGOTTEN, PLACEHOLDER
from ...data.dataset import Dataset
from ...data.events import Events
from ...data.histogram import Histogram
from ...data.parsing.ids import id_hashes
from ...data.parsing.times import DAY, UNKNOWN, microseconds
from ...linalg.matrices import Array
from ...resources import parallel
from .facts import AVAILABLE, Facts
from .ids import mixed, sketches
from .times import EventTimes

_HOUR = DAY // 24
_EVENTS_AT_ONCE = 100_000  # so that a block's arrays stay in the cache
_HASH_BITS = 39  # of an event's key; the rest hold its hour
_UNDATED = -(2**24)  # the lowest hour that fits: before the year 60


@dataclass(frozen=True)
class Survey:
    facts: Facts
    times: EventTimes


@dataclass(frozen=True)
class _BlockSummary:
    """Of some users' events."""

    hours: Histogram  # of the distinct events
    newest: int
    users: Array  # the hashes of those with events
    histories: Array  # for each of those users, the lowest hash of their (user, item) pairs


def measure_sources(
    data: AnyDataset, as_of: datetime, source_rows: Mapping[str, int], definitions: Mapping[str, str]
) -> Survey:
    user_hashes = id_hashes(data.users.ids)
    item_hashes = id_hashes(data.items.ids)
    by_partition = data.partitions.each(_block_summaries, item_hashes, own=lambda users: user_hashes[users])
    blocks = list(chain.from_iterable(by_partition))

    hours = Histogram.joined(block.hours for block in blocks)
    dated = hours.values != _UNDATED
    times = EventTimes(Histogram(hours.values[dated], hours.counts[dated]), int(hours.counts[~dated].sum()))
    newest = max(block.newest for block in blocks)
    # Only ids with events count, because a refresh keeps every id that its training knew.
    users = np.concatenate([block.users for block in blocks])
    histories = np.concatenate([block.histories for block in blocks])
    facts = Facts(
        events=data.event_count,
        event_age_hours=None if newest == UNKNOWN else (microseconds(as_of) - newest) / _HOUR,
        distinct_events=times.total,
        forgotten_events=data.dropped.get(FORGOTTEN, 0),
        placeholder_events=data.dropped.get(PLACEHOLDER, 0),
        times=times.histogram(),
        rows={**source_rows, AVAILABLE: int(data.items.eligible.sum())},
        sketches=sketches(users, item_hashes[data.item_has_events], histories),
        definitions=dict(definitions),
    )
    return Survey(facts, times)


def _block_summaries(partition: Dataset, user_hashes: Array, item_hashes: Array) -> list[_BlockSummary]:
    """In blocks of whole users, which bounds the memory."""
    events = partition.events
    starts = np.unique(events.user.searchsorted(events.user[::_EVENTS_AT_ONCE]))
    spans = [slice(start, stop) for start, stop in pairwise([*starts, len(events.user)])]
    return parallel(lambda rows: _block_summary(events.take(rows), user_hashes, item_hashes), spans)


def _block_summary(events: Events, user_hashes: Array, item_hashes: Array) -> _BlockSummary:
    time = np.full(len(events.user), UNKNOWN) if events.time is None else events.time
    # The factor tells (a, b) from (b, a) where users and items have the same ids.
    pairs = mixed(user_hashes[events.user] * np.uint64(3) + item_hashes[events.item])
    steps = pairs if events.order is None else mixed(pairs + events.order.view(np.uint64))  # a later step is no copy
    firsts = np.flatnonzero(np.diff(events.user, prepend=-1))
    return _BlockSummary(
        hours=_distinct_by_hour(steps, time),
        newest=int(time.max()),
        users=user_hashes[events.user[firsts]],
        histories=np.minimum.reduceat(pairs, firsts),
    )


def _distinct_by_hour(pairs: Array, time: Array) -> Histogram:
    """One sort of plain integers finds the copies of each event, and groups the events by hour."""
    hour = np.clip(time // _HOUR, _UNDATED, -_UNDATED - 1)
    identity = mixed(pairs + time.view(np.uint64)) >> np.uint64(64 - _HASH_BITS)
    keys = np.sort(hour << _HASH_BITS | identity.view(np.int64))
    is_first = np.append(True, keys[1:] != keys[:-1])
    return Histogram.of(keys[is_first] >> _HASH_BITS)
