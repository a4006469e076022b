"""Reading events a batch at a time into compact arrays."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array
from ..resources import ahead
from ..settings import Clock, EventColumns
from .events import Events
from .histogram import Histogram
from .parsing.columns import Column, fold, folded, numbers, positions, present
from .parsing.ids import clean_ids, other_spellings, same_type
from .parsing.times import DAY, NEVER, UNKNOWN, microseconds, read_times

MAX_EVENTS = 2**31 - 1
_CLOCK_DRIFT = DAY // 288  # five minutes
_LARGEST_OFFSET = DAY * 14 // 24  # of any time zone


class EventIds:
    """The distinct ids of one column, numbered as they first appear."""

    def __init__(self, what: str) -> None:
        self.what, self.counts = what, np.empty(0, np.int64)  # of each id's events
        self.known: Column = pa.array([], pa.int64())

    def encode(self, columns: list[Column]) -> Array:
        """The number of each id, end to end."""
        before = len(self.known)
        # Known ids go first, so that they keep their codes. An empty array is left out: its type would win.
        chunks = [self.known, *columns] if before else columns
        encoded = pa.chunked_array(same_type(chunks, self.what)).dictionary_encode()
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[before:]
        self.known, earlier = encoded.chunks[-1].dictionary, self.counts
        self.counts = count_keys(codes, len(self.known))
        self.counts[:before] += earlier
        return codes


@dataclass(frozen=True)
class EventLog:
    users: EventIds
    items: EventIds
    value_range: tuple[float, float] | None  # that ratings are brought into


def _nobody(_: Column) -> list[int]:
    return []


@dataclass(frozen=True)
class Horizon:
    """What a run may see."""

    as_of: int = NEVER
    strict: bool = False  # a backfill: a row with no time may be from the future
    forgotten: Callable[[Column], list[int]] = _nobody  # the places, among user ids, of those to leave out

    def is_forgotten(self, ids: Column) -> Array:
        """Which of these distinct user ids were forgotten, however they were spelled at the time."""
        gone = np.zeros(len(ids), bool)
        if self.forgotten is _nobody or not self.forgotten:  # spelling every id again takes time
            return gone
        gone[self.forgotten(ids)] = True
        for spelling in other_spellings(ids):
            gone[np.flatnonzero(present(spelling))[self.forgotten(spelling.drop_null())]] = True
        return gone


_Rows = tuple[Column, Column, Array | None, Array | None]  # user ids, item ids, times and values


def read_events(
    batches: Iterable[pa.RecordBatch],
    names: EventColumns,
    clock: Clock,
    horizon: Horizon,
    dropped: Counter[str],
    keep: Callable[[Events], object],
) -> EventLog:
    """Hands the events to `keep` a chunk at a time, with the numbers that the log gives their ids."""
    users, items = EventIds(f"Column '{names.user}'"), EventIds(f"Column '{names.item}'")
    ratings = Histogram.of(np.empty(0, np.float32))
    # On an error, no read may still be under way when the connection closes.
    with closing(_read_ahead(batches)) as arriving:
        usable = _usable(_with_times(arriving, names.time, clock), names, horizon, dropped)
        # Each encoding hashes the known ids again, so it waits for several times as many new rows.
        for group in ahead(_groups(usable, lambda: 4 * max(len(users.known), len(items.known)))):
            user, item, *others = map(list, zip(*group, strict=True))
            time, value = (None if pieces[0] is None else np.concatenate(pieces) for pieces in others)
            if value is not None and names.feedback == "ratings":
                value[value == names.unrated] = np.nan
                ratings = Histogram.joined([ratings, Histogram.of(value[~np.isnan(value)])])
            keep(Events(users.encode(user), items.encode(item), time, value))
    return EventLog(users, items, _scale(ratings, names) if names.value and names.feedback == "ratings" else None)


def _read_ahead(batches: Iterable[pa.RecordBatch]) -> Generator[pa.RecordBatch, None, None]:
    yield from ahead(batches)


def _groups(pieces: Iterable[_Rows], enough: Callable[[], int]) -> Iterator[list[_Rows]]:
    group = []
    for piece in pieces:
        group.append(piece)
        if sum(len(rows[0]) for rows in group) >= enough():
            yield group
            group = []
    if group:
        yield group


def _usable(
    batches: Iterable[tuple[pa.RecordBatch, Array | None]], names: EventColumns, horizon: Horizon, dropped: Counter[str]
) -> Iterator[_Rows]:
    rows = kept = 0
    for batch, time in batches:
        if (rows := rows + len(batch)) > MAX_EVENTS:
            raise InputError(f"There are more than {MAX_EVENTS:,} events. Limit or aggregate them in a query.")
        user, item = (clean_ids(batch[name], f"Column '{name}'") for name in (names.user, names.item))
        reasons = {"no user": ~present(user), "no item": ~present(item)}
        value = None
        if time is not None:
            reasons["after as-of"] = time >= horizon.as_of
            reasons["no time"] = (time == UNKNOWN) & horizon.strict
        if names.value:
            value = numbers(batch[names.value], f"Column '{names.value}'")
            value[np.abs(value) > 1e30] = np.nan
        if names.type:
            kinds = pa.array([fold(kind) for kind in names.weights], pa.large_string())
            kind = positions(folded(batch[names.type], f"Column '{names.type}'"), kinds)
            reasons["event type has no weight"] = kind < 0
            value = np.array(list(names.weights.values()))[kind] * (1 if value is None else value)
        keep = np.ones(len(batch), bool)
        for reason, rows_hit in reasons.items():
            dropped[reason] += int((keep & rows_hit).sum())
            keep &= ~rows_hit
        if not keep.all():
            user, item = user.filter(keep), item.filter(keep)
            time, value = (None if column is None else column[keep] for column in (time, value))
        if time is not None:
            dropped["no time (kept as old history)"] += int((time == UNKNOWN).sum())
        if value is not None:
            value = value.astype(np.float32)
            dropped["unusable value (kept as seen)"] += int(np.isnan(value).sum())
        if len(user):
            kept += len(user)
            yield user, item, time, value
    if not kept:
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items() if count)
        raise InputError(
            f"None of the {rows:,} events can be used ({counts}). Check the [interactions] columns and the as-of time."
            if rows
            else "The interactions are empty. Load some events, or check the table or query in [interactions]."
        )


def _with_times(
    batches: Iterable[pa.RecordBatch], name: str | None, clock: Clock
) -> Iterator[tuple[pa.RecordBatch, Array | None]]:
    if name is None:
        yield from ((batch, None) for batch in batches)
        return
    waiting: deque[pa.RecordBatch] = deque()  # `read_times` may look ahead

    def column() -> Iterator[Column]:
        for batch in batches:
            waiting.append(batch)
            yield batch[name]

    now = microseconds(datetime.now(UTC))
    last_day = just_ahead = 0
    for times in read_times(column(), clock, f"Column '{name}'"):
        late = times.utc[times.is_local & (times.utc > now - DAY)]
        last_day += int((late < now).sum())
        just_ahead += int(((late > now + _CLOCK_DRIFT) & (late < now + _LARGEST_OFFSET)).sum())
        yield waiting.popleft(), times.utc
    if not clock.time_zone and just_ahead >= max(10, 0.02 * last_day):
        raise InputError(
            f"{just_ahead:,} times in '{name}' lie in the next few hours when read as UTC, so they are "
            "probably local. Set `time_zone` (such as 'Asia/Tokyo', or 'UTC' if they are right)."
        )


def _scale(ratings: Histogram, names: EventColumns) -> tuple[float, float]:
    """The lowest and highest rating, but for strays such as a 55 among stars."""
    if not ratings.size:
        raise InputError(f"Column '{names.value}' holds no ratings. Name another, or use feedback = 'implicit'.")
    rank = ratings.rank(0.995)
    low, high = float(ratings.at(ratings.size - 1 - rank)), float(ratings.at(rank))
    reach = high - low if high > low else np.inf
    on_scale = ratings.values[(ratings.values >= low - reach) & (ratings.values <= high + reach)]
    return on_scale[0], on_scale[-1]
