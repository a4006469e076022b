"""Reading events a batch at a time into compact arrays."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array
from ..resources import ahead
from ..settings import Clock, EventColumns, fold
from ..storage import storable
from .events import Events
from .guests import GUEST, basket_keys, shortened
from .histogram import Histogram
from .parsing.columns import Column, distinct, folded, numbers, positions, present, whole_numbers
from .parsing.ids import clean_ids, other_spellings, same_type
from .parsing.times import DAY, NEVER, UNKNOWN, Votes, microseconds, read_times

MAX_EVENTS = 2**31 - 1  # a row's number is an int32
LARGEST_VALUE = 1e30  # values are kept, and summed, as float32, which ends at 3e38
_CLOCK_DRIFT = DAY // 288  # five minutes
_LARGEST_OFFSET = DAY * 14 // 24  # of any time zone


@storable
@dataclass(eq=False)
class EventIds:
    """The distinct ids of one column, each with a code: 0, 1, 2... as they first appear."""

    what: str  # names the column in errors
    known: Column = field(default_factory=lambda: pa.array([], pa.int64()))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))  # of each id's events

    def encode(self, columns: list[Column]) -> Array:
        """The code of each id, with the columns end to end."""
        known_before = len(self.known)
        # Known ids go first, so that they keep their codes. An empty array is left out: its type would win.
        chunks = [self.known, *columns] if known_before else columns
        encoded = pa.chunked_array(same_type(chunks, self.what)).dictionary_encode()
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[known_before:]
        self.known = encoded.chunks[-1].dictionary
        counts = count_keys(codes, len(self.known))
        counts[:known_before] += self.counts
        self.counts = counts
        return codes


@storable
@dataclass(frozen=True, eq=False)
class EventLog:
    """What the rows that were read say together."""

    users: EventIds
    items: EventIds
    guests: EventIds  # an event's user code is -1 for the first of these, -2 for the second, and so on
    ratings: Histogram
    votes: Votes
    dropped: dict[str, int]  # rows, by reason
    rows: int = 0

    @classmethod
    def empty(cls, names: EventColumns) -> EventLog:
        ids = (EventIds(f"Column '{name}'") for name in (names.user, names.item, names.basket))
        return cls(*ids, ratings=Histogram.of(np.empty(0, np.float32)), votes=Votes(), dropped={})

    def require_events(self) -> None:
        if not self.rows:
            raise InputError(
                "The interactions are empty. Load some events, or check the table or query in [interactions]."
            )
        if not len(self.items.known):
            counts = ", ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items() if count)
            raise InputError(
                f"None of the {self.rows:,} events can be used ({counts}). "
                "Check the [interactions] columns and the as-of time."
            )

    def rating_scale(self, names: EventColumns) -> tuple[float, float] | None:
        """The lowest and highest rating, but for strays such as a 55 among stars. None for other feedback.

        A stray lies further from the middle 99% of the ratings than that range is wide.
        """
        if names.feedback != "ratings":
            return None
        ratings = self.ratings
        if not ratings.size:
            raise InputError(f"Column '{names.value}' holds no ratings. Name another, or use feedback = 'implicit'.")
        rank = ratings.rank(0.995)
        high = float(ratings.at(rank))
        low = float(ratings.at(ratings.size - 1 - rank))
        margin = high - low if high > low else np.inf
        on_scale = ratings.values[(ratings.values >= low - margin) & (ratings.values <= high + margin)]
        return float(on_scale[0]), float(on_scale[-1])


@dataclass(frozen=True)
class Horizon:
    """What a run may see."""

    as_of: int = NEVER
    strict: bool = False  # a backfill: a row with no time may be from the future
    forgotten: Callable[[Column], list[int]] | None = None  # the places, among user ids, of those to leave out

    def is_forgotten(self, ids: Column) -> Array:
        """Which of these distinct user ids were forgotten, however they were spelled at the time."""
        is_forgotten = np.zeros(len(ids), bool)
        # Spelling every id again takes time. A register of forgotten users is false while it is empty.
        if not self.forgotten:
            return is_forgotten
        is_forgotten[self.forgotten(ids)] = True
        for spelling in other_spellings(ids):
            rows = np.flatnonzero(present(spelling))
            is_forgotten[rows[self.forgotten(spelling.drop_null())]] = True
        return is_forgotten

    def is_remembered(self, users: Column) -> Array:
        """For each row of a column of clean user ids, in which they may repeat or be missing."""
        known = distinct(users)
        forgotten = known.filter(self.is_forgotten(known))
        return positions(users, forgotten) < 0


@dataclass(frozen=True)
class _Rows:
    """A batch of events that still has the source's ids."""

    user_ids: Column
    item_ids: Column
    columns: dict[str, Array]  # the other fields of `Events`, by name

    def __len__(self) -> int:
        return len(self.user_ids)

    def filter(self, mask: Array) -> _Rows:
        columns = {name: column[mask] for name, column in self.columns.items()}
        return _Rows(self.user_ids.filter(mask), self.item_ids.filter(mask), columns)


_TimedBatch = tuple[pa.RecordBatch, Array | None]


def read_events(
    batches: Iterable[pa.RecordBatch],
    names: EventColumns,
    clock: Clock,
    horizon: Horizon,
    keep: Callable[[Events], object],
    earlier: EventLog | None = None,
    postpone: Callable[[pa.RecordBatch], object] | None = None,
) -> EventLog:
    """Hands the events to `keep` a chunk at a time, with the log's codes for their ids.

    The log goes on from an `earlier` one. Rows from after the as-of time go to `postpone`, if given, uncounted.
    Fetching, cleaning and encoding each have a thread.
    """
    log = earlier or EventLog.empty(names)
    # Copies, so that the earlier log stays as it is.
    users = replace(log.users)
    items = replace(log.items)
    guests = replace(log.guests)
    votes = replace(log.votes)
    has_ratings = names.feedback == "ratings"
    ratings = log.ratings
    dropped = Counter(log.dropped)
    row_count = log.rows

    def usable(timed: Iterable[_TimedBatch]) -> Iterator[_Rows]:
        nonlocal row_count
        for batch, time in timed:
            if postpone and time is not None and (is_late := time >= horizon.as_of).any():
                postpone(batch.filter(is_late))
                batch, time = batch.filter(~is_late), time[~is_late]
            row_count += len(batch)
            if row_count > MAX_EVENTS:
                raise InputError(f"There are more than {MAX_EVENTS:,} events. Limit or aggregate them in a query.")
            if len(rows := _cleaned(batch, time, names, horizon, dropped)):
                yield rows

    def chunk_size() -> int:
        # Each encoding hashes the known ids again, so it waits for several times as many new rows.
        return 4 * max(len(users.known), len(items.known), len(guests.known))

    # On an error, no read may still be under way when the connection closes.
    with closing(ahead(batches)) as arriving:
        for chunk in ahead(_chunks(usable(_with_times(arriving, names.time, clock, votes)), chunk_size)):
            columns = {name: np.concatenate([rows.columns[name] for rows in chunk]) for name in chunk[0].columns}
            if has_ratings:
                value = columns["value"]
                value[value == names.unrated] = np.nan
                ratings = Histogram.joined([ratings, Histogram.of(value[~np.isnan(value)])])
            user = _user_codes([rows.user_ids for rows in chunk], columns.get("basket"), users, guests)
            if "basket" in columns:
                columns["basket"] = shortened(columns["basket"])
            item = items.encode([rows.item_ids for rows in chunk])
            keep(Events(user, item, **columns))
    return EventLog(users, items, guests, ratings, votes, dict(dropped), row_count)


def _user_codes(ids: list[Column], baskets: Array | None, users: EventIds, guests: EventIds) -> Array:
    if baskets is None or not any(column.null_count for column in ids):
        return users.encode(ids)
    is_known = np.concatenate([present(column) for column in ids])
    codes = np.empty(len(is_known), np.int32)
    codes[~is_known] = -1 - guests.encode([pa.array(baskets[~is_known])])
    if is_known.any():
        codes[is_known] = users.encode([column.drop_null() for column in ids if column.null_count < len(column)])
    return codes


def _chunks(batches: Iterable[_Rows], size: Callable[[], int]) -> Iterator[list[_Rows]]:
    """Runs of batches with at least `size()` rows, and then the rest."""
    chunk = []
    for rows in batches:
        chunk.append(rows)
        if sum(map(len, chunk)) >= size():
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _cleaned(
    batch: pa.RecordBatch, time: Array | None, names: EventColumns, horizon: Horizon, dropped: Counter[str]
) -> _Rows:
    """The rows of the batch that can be used."""
    user_ids = clean_ids(batch[names.user], f"Column '{names.user}'")
    item_ids = clean_ids(batch[names.item], f"Column '{names.item}'")
    faults = {"no user": ~present(user_ids), "no item": ~present(item_ids)}
    columns = {}
    if names.basket:
        columns["basket"] = basket_keys(batch[names.basket], f"Column '{names.basket}'")
        faults["no user"] &= columns["basket"] == 0
    if names.amount:
        amounts = np.nan_to_num(numbers(batch[names.amount], f"Column '{names.amount}'"))
        columns["amount"] = np.where(np.abs(amounts) > LARGEST_VALUE, 0, amounts).astype(np.float32)
    if names.order:
        columns["order"] = whole_numbers(batch[names.order], f"Column '{names.order}'", missing=UNKNOWN)
    if time is not None:
        columns["time"] = time
        faults["after as-of"] = time >= horizon.as_of
        faults["no time"] = (time == UNKNOWN) & horizon.strict
    value = None
    if names.value:
        value = numbers(batch[names.value], f"Column '{names.value}'")
        value[np.abs(value) > LARGEST_VALUE] = np.nan
    if names.type:
        weighted_types = pa.array([fold(name) for name in names.weights], pa.large_string())
        type_index = positions(folded(batch[names.type], f"Column '{names.type}'"), weighted_types)
        faults["event type has no weight"] = type_index < 0
        weights = np.array(list(names.weights.values()))[type_index]
        value = weights if value is None else weights * value
        if names.type_is_consumed:
            columns["is_consumed"] = np.array(names.type_is_consumed)[type_index]
    if value is not None:
        columns["value"] = value.astype(np.float32)

    is_usable = np.ones(len(batch), bool)
    for reason, has_fault in faults.items():  # a row counts under its first fault only
        dropped[reason] += int((is_usable & has_fault).sum())
        is_usable &= ~has_fault
    rows = _Rows(user_ids, item_ids, columns)
    if not is_usable.all():
        rows = rows.filter(is_usable)

    dropped[GUEST] += rows.user_ids.null_count
    for name in ("time", "order"):
        if name in rows.columns:
            dropped[f"no {name} (kept as old history)"] += int((rows.columns[name] == UNKNOWN).sum())
    if "value" in rows.columns:
        dropped["unusable value (kept as seen)"] += int(np.isnan(rows.columns["value"]).sum())
    return rows


def _with_times(
    batches: Iterable[pa.RecordBatch], name: str | None, clock: Clock, votes: Votes
) -> Iterator[_TimedBatch]:
    """Each batch with its times in UTC. Raises at the end if they look like local times that were read as UTC."""
    if name is None:
        yield from ((batch, None) for batch in batches)
        return
    waiting: deque[pa.RecordBatch] = deque()  # `read_times` may look ahead

    def column() -> Iterator[Column]:
        for batch in batches:
            waiting.append(batch)
            yield batch[name]

    now = microseconds(datetime.now(UTC))
    in_last_day = in_next_hours = 0
    for times in read_times(column(), clock, f"Column '{name}'", votes):
        recent = times.utc[times.is_local & (times.utc > now - DAY)]
        in_last_day += int((recent < now).sum())
        in_next_hours += int(((recent > now + _CLOCK_DRIFT) & (recent < now + _LARGEST_OFFSET)).sum())
        yield waiting.popleft(), times.utc
    # With even traffic, a zone one hour east puts 4% of a day's events in the future. A few may be mere slips.
    if not clock.time_zone and in_next_hours >= max(10, 0.02 * in_last_day):
        raise InputError(
            f"{in_next_hours:,} times in '{name}' lie in the next few hours when read as UTC, so they are "
            "probably local. Set `time_zone` (such as 'Asia/Tokyo', or 'UTC' if they are right)."
        )
