"""From events to user-item pairs."""

import numpy as np

from .compiling import kernel

Array = np.ndarray


@kernel
def count_keys(keys: Array, size: int) -> Array:
    """As `np.bincount`, which would first copy the keys into 64 bits."""
    counts = np.zeros(size, np.int64)
    for key in keys:
        counts[key] += 1
    return counts


@kernel
def group_by_user(user: Array, item: Array, users: int) -> tuple[Array, Array]:
    """Where each user's events begin, and the events so grouped, each as its item and then its row in 64 bits."""
    starts = np.zeros(users + 1, np.int64)
    starts[1:] = np.cumsum(count_keys(user, users))
    ends, packed = starts.copy(), np.empty(len(user), np.int64)
    for row in range(len(user)):
        packed[ends[user[row]]] = np.int64(item[row]) << 32 | row
        ends[user[row]] += 1
    return starts, packed


@kernel
def find_pairs(user: Array, item: Array, users: int) -> tuple[Array, Array, Array]:
    """For sorted events: where each pair's begin (and the last one's end), and the pairs' row pointers and items."""
    pairs = min(len(user), 1)
    for at in range(1, len(user)):
        pairs += (user[at] != user[at - 1]) | (item[at] != item[at - 1])
    starts, indptr, items = np.empty(pairs + 1, np.int32), np.zeros(users + 1, np.int32), np.empty(pairs, np.int32)
    pair = 0
    for at in range(len(user)):
        if at == 0 or user[at] != user[at - 1] or item[at] != item[at - 1]:
            starts[pair], items[pair] = at, item[at]
            indptr[user[at] + 1] += 1
            pair += 1
    starts[pairs] = len(user)
    return starts, np.cumsum(indptr).astype(np.int32), items


@kernel
def combine(starts: Array, values: Array, times: Array, ratings: bool) -> Array:
    """One value for each run of events: their sum, or the mean of the latest ratings. NaN if none has a value."""
    out = np.empty(len(starts) - 1, np.float32)
    for pair in range(len(out)):
        total, size, count, latest = 0.0, 0.0, 0, np.iinfo(np.int64).min
        for at in range(starts[pair], starts[pair + 1]):
            if np.isnan(values[at]):
                continue
            if ratings and len(times):
                if times[at] < latest:
                    continue
                if times[at] > latest:
                    total, count, latest = 0.0, 0, times[at]
            total, size, count = total + values[at], size + abs(values[at]), count + 1
        if count == 0:
            out[pair] = np.nan
        elif ratings:
            out[pair] = total / count
        else:
            out[pair] = total if abs(total) > 2e-7 * size else 0.0  # a full refund leaves rounding error
    return out


@kernel
def latest(starts: Array, times: Array, wanted: Array) -> Array:
    """The last time in each wanted run of events."""
    out, count = np.empty(wanted.sum(), np.int64), 0
    for pair in range(len(wanted)):
        if wanted[pair]:
            out[count] = times[starts[pair]]
            for at in range(starts[pair] + 1, starts[pair + 1]):
                out[count] = max(out[count], times[at])
            count += 1
    return out
