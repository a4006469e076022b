"""From events to user-item pairs."""

import numpy as np

from .simd import kernel

Array = np.ndarray


@kernel
def sorted_by(keys: Array, order: Array, key_count: int) -> Array:
    """`order`, stably sorted by keys[order] in linear time."""
    starts = np.zeros(key_count + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = np.cumsum(starts)
    out = np.empty_like(order)
    for at in order:
        out[starts[keys[at]]] = at
        starts[keys[at]] += 1
    return out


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
