"""Reading events a batch at a time into compact arrays."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..linalg.matrices import Array
from ..resources import ahead
from ..settings import Clock, EventColumns
from .columns import Column, fold, folded, numbers, plain, positions, present
from .ids import clean_ids, same_type
from .times import DAY, NEVER, UNKNOWN, instants, microseconds

MAX_EVENTS = 2**31 - 1


@dataclass
class EventIds:
    """One id column, held as each batch's distinct ids and codes into them."""

    what: str
    dictionaries: list[Column] = field(default_factory=list)
    codes: list[Array] = field(default_factory=list)

    def spelled(self) -> Column:
        """The batches' dictionaries, end to end."""
        return pa.concat_arrays(same_type(self.dictionaries, self.what))

    def indices(self, places: Array) -> Array:
        """Each event's position, given the position of everything in `spelled()`. Frees the codes."""
        out, done, start = np.empty(sum(map(len, self.codes)), np.int32), 0, 0
        for dictionary in self.dictionaries:
            codes = self.codes.pop(0)
            out[done : done + len(codes)] = places[start : start + len(dictionary)][codes]
            done, start = done + len(codes), start + len(dictionary)
        return out


@dataclass(frozen=True)
class EventLog:
    users: EventIds
    items: EventIds
    time: Array | None
    value: Array | None


@dataclass(frozen=True)
class Horizon:
    """What a run may see."""

    as_of: int = NEVER
    strict: bool = False  # a backfill: a row with no time may be from the future
    forgotten: Callable[[Column], list[int]] = lambda _: []  # the places, among user ids, of those to leave out


def read_events(
    batches: Iterable[pa.RecordBatch], names: EventColumns, clock: Clock, horizon: Horizon, dropped: Counter[str]
) -> EventLog:
    users, items = EventIds(f"Column '{names.user}'"), EventIds(f"Column '{names.item}'")
    times, values, rows, around_now = [], [], 0, np.zeros(2, int)
    now = microseconds(datetime.now(UTC))
    for batch in ahead(batches):
        if (rows := rows + len(batch)) > MAX_EVENTS:
            raise InputError(f"There are more than {MAX_EVENTS:,} events. Limit or aggregate them in a query.")
        user, item = clean_ids(batch[names.user], users.what), clean_ids(batch[names.item], items.what)
        reasons = {"no user": ~present(user), "no item": ~present(item)}
        time = value = None
        if names.time:
            time = instants(batch[names.time], clock, f"Column '{names.time}'")
            reasons["after as-of"] = time >= horizon.as_of
            reasons["no time"] = (time == UNKNOWN) & horizon.strict
            if not clock.time_zone and not _is_absolute(batch[names.time]):
                late = time[time > now - DAY]
                around_now += [(late < now).sum(), ((late > now + DAY // 288) & (late < now + DAY * 14 // 24)).sum()]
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
        if not keep.any():
            continue
        for ids, column in ((users, user), (items, item)):
            encoded = (column if keep.all() else column.filter(keep)).dictionary_encode()
            ids.dictionaries.append(encoded.dictionary)
            ids.codes.append(encoded.indices.to_numpy())
        if time is not None:
            times.append(time if keep.all() else time[keep])
            dropped["no time (kept as old history)"] += int((times[-1] == UNKNOWN).sum())
        if value is not None:
            values.append(value[keep].astype(np.float32))
            dropped["unusable value (kept as seen)"] += int(np.isnan(values[-1]).sum())
    if around_now[1] >= max(10, 0.02 * around_now[0]):
        raise InputError(
            f"{around_now[1]:,} times in '{names.time}' lie in the next few hours when read as UTC, so they are "
            "probably local. Set `time_zone` (such as 'Asia/Tokyo', or 'UTC' if they are right)."
        )
    if not users.codes:
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items() if count)
        raise InputError(
            f"None of the {rows:,} events can be used ({counts}). Check the [interactions] columns and the as-of time."
            if rows
            else "The interactions are empty. Load some events, or check the table or query in [interactions]."
        )
    return EventLog(users, items, _joined(times), _ratings(_joined(values), names))


def _is_absolute(column: Column) -> bool:
    kind, last = column.type, str(plain(column).drop_null()[-1:].to_pylist())
    has_offset = any(mark in last[12:] for mark in "Z+-")
    return bool(getattr(kind, "tz", None)) or pa.types.is_integer(kind) or pa.types.is_floating(kind) or has_offset


def _joined(pieces: list[Array]) -> Array | None:
    whole = np.concatenate(pieces) if pieces else None
    pieces.clear()
    return whole


def _ratings(values: Array | None, names: EventColumns) -> Array | None:
    """Marks the unrated, and brings stray ratings, such as a 55 among stars, back onto the scale."""
    if values is None or names.feedback != "ratings":
        return values
    values[values == names.unrated] = np.nan
    if not len(rated := values[~np.isnan(values)]):
        raise InputError(f"Column '{names.value}' holds no ratings. Name another, or use feedback = 'implicit'.")
    low, high = np.quantile(rated, 0.005, method="higher"), np.quantile(rated, 0.995, method="lower")
    reach = high - low if high > low else np.inf
    on_scale = rated[(rated >= low - reach) & (rated <= high + reach)]
    return values.clip(on_scale.min(), on_scale.max())
