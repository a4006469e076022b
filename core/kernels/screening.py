"""The best columns of a dense product, for rows too few to share a read of its right factor.

The factors are rounded to small integers, which are a quarter of the bytes. That gives a ceiling on each score, and the
true score is worked out only if its ceiling could make the list. So the lists are exactly those of `best_of_product`.
"""

import numpy as np

from .compiling import fusing_kernel, kernel
from .top_n import boosted_score, floor_for, offer, rival_place

Array = np.ndarray

COLUMN_STEPS = 127  # the largest code of a column's factors
_ROW_STEPS = 2047  # and of a row's. At the highest rank, 4,096, a sum of their products still fits 32 bits
_FLOAT_ERROR = 1e-3  # of the two lengths' product: more than a float32 sum of that many terms can be off by
_AT_ONCE = 64  # true scores that are worked out together
_LONGEST = 256  # columns that go first. Their scores say how many of the rest are too short to matter


@kernel
def best_of_screened(
    left: Array, right: Array, candidates: Array, codes: Array, units: Array, losses: Array, lengths: Array,
    boost: Array, groups: Array, cap: int, indptr: Array, excluded: Array, columns: Array, scores: Array,
) -> None:  # fmt: skip
    """Rank left @ right'. The `candidates` fall by their boosted length, and the five arrays after them follow them.

    codes[c] * units[c] is losses[c] away from its row of `right`, whose length is lengths[c].
    """
    last = scores.shape[1] - 1
    is_barred = np.empty(len(right), np.bool_)
    for row in range(len(left)):
        is_barred[:] = False
        for at in range(indptr[row], indptr[row + 1]):
            is_barred[excluded[at]] = True
        length = np.float32(1.001 * np.sqrt(np.sum(left[row].astype(np.float64) ** 2)))
        start = 0
        stop = min(_LONGEST, len(candidates))
        while start < stop:
            run = slice(start, stop)
            ceilings = _ceilings(left[row], length, codes[run], units[run], losses[run], lengths[run], boost[run])
            # The most promising go first, so that few of the others get past the list's last score.
            bar = floor_for(ceilings, last + 1)
            for is_promising in (True, False):
                least = max(bar, scores[row, last]) if is_promising else scores[row, last]
                places = _places_between(ceilings, least, np.float32(np.inf) if is_promising else bar)
                for first in range(0, len(places), _AT_ONCE):
                    wanted = start + places[first : first + _AT_ONCE]
                    wanted = wanted[ceilings[wanted - start] >= scores[row, last]]
                    totals = _true_products(left[row], right, candidates[wanted])
                    for at, total in zip(wanted, totals):  # noqa: B905  (Numba takes no `strict`)
                        column = candidates[at]
                        score = boosted_score(total, boost[at])
                        if score >= scores[row, last] and not is_barred[column]:
                            offer(columns, scores, row, column, score, rival_place(columns, row, column, groups, cap))
            start = stop
            while stop < len(candidates) and length * lengths[stop] * boost[stop] >= scores[row, last]:
                stop = min(stop + _LONGEST, len(candidates))


@kernel
def _places_between(values: Array, least: float, below: float) -> Array:
    places = np.empty(len(values), np.int64)
    count = 0
    for at in range(len(values)):
        if values[at] >= least and values[at] < below:
            places[count] = at
            count += 1
    return places[:count]


@fusing_kernel
def _true_products(factors: Array, right: Array, columns: Array) -> Array:
    """Each is summed in the order of `best_of_product`. They advance together, so their waits for memory overlap."""
    totals = np.zeros(len(columns), np.float32)
    for k in range(len(factors)):
        for at in range(len(columns)):
            totals[at] += factors[k] * right[np.uint32(columns[at]), k]
    return totals


@kernel
def _ceilings(
    factors: Array, length: float, codes: Array, units: Array, losses: Array, lengths: Array, boost: Array
) -> Array:
    """For rounded x~ and v~: x.v = x~.v~ + x.(v - v~) + (x - x~).v~, and Cauchy-Schwarz bounds the last two."""
    unit = np.float32(max(np.abs(factors).max() / _ROW_STEPS, 1e-37))
    own_codes = np.rint(factors / unit).astype(np.int16)
    own_loss = np.float32(np.sqrt(np.sum((factors.astype(np.float64) - own_codes * unit) ** 2)) + _FLOAT_ERROR * length)
    ceilings = _products(own_codes, codes)
    for at in range(len(codes)):
        most = ceilings[at] * unit * units[at] + length * losses[at] + own_loss * (lengths[at] + losses[at])
        ceilings[at] = boosted_score(most, boost[at])
    return ceilings


@kernel
def _products(row: Array, codes: Array) -> Array:
    """codes @ row. Memory gives four distant rows at once much faster than one after another."""
    products = np.empty(len(codes), np.float32)
    quarter = (len(codes) + 3) // 4
    last = len(codes) - 1
    for first in range(quarter):
        second = min(first + quarter, last)
        third = min(second + quarter, last)
        fourth = min(third + quarter, last)
        a = b = c = d = np.int32(0)
        for k in range(len(row)):
            weight = np.int32(row[k])
            a = np.int32(a + weight * np.int32(codes[first, k]))
            b = np.int32(b + weight * np.int32(codes[second, k]))
            c = np.int32(c + weight * np.int32(codes[third, k]))
            d = np.int32(d + weight * np.int32(codes[fourth, k]))
        products[first] = a
        products[second] = b
        products[third] = c
        products[fourth] = d
    return products
