"""Keeping each row's best columns: higher score first, then lower column. Empty places hold column -1."""

import numpy as np

from .compiling import TARGET, inlined, kernel
from .simd import at_least, load, lowest_bit, store, zeros

Array = np.ndarray

# Six rows by one panel of running sums fill the vector registers.
GROUP = 6
PANEL = 64 if "+avx512f" in TARGET.features.split(",") else 16
_ROWS = 16 * GROUP
_LOWEST = np.finfo(np.float32).min
_BISECTIONS = 16


@inlined
def offer(columns: Array, scores: Array, row: int, column: int, score: float, last: int) -> None:
    """Insert, if it beats place `last`, which then drops out."""
    own_columns = columns[row]
    own_scores = scores[row]
    # Counting those ahead takes all vector lanes at once, where a search would mispredict its branches.
    place = np.int32(0)
    for at in range(last + 1):
        place += np.int32((own_scores[at] > score) | ((own_scores[at] == score) & (own_columns[at] <= column)))
    if place > last or np.isnan(score):
        return
    for at in range(last - place):
        own_columns[np.uint64(last - at)] = own_columns[np.uint64(last - at - 1)]
        own_scores[np.uint64(last - at)] = own_scores[np.uint64(last - at - 1)]
    own_columns[place] = column
    own_scores[place] = score


@inlined
def rival_place(columns: Array, row: int, column: int, groups: Array, cap: int) -> int:
    """The place that `column` must beat: the last of its group if that is full, else the first empty or last of all."""
    if cap and groups[column] >= 0:
        members = 0
        for place in range(columns.shape[1]):
            members += columns[row, place] >= 0 and groups[columns[row, place]] == groups[column]
            if members == cap:
                return place
    low, high = 0, columns.shape[1] - 1
    while low < high and columns[row, high] < 0:
        middle = (low + high) // 2
        if columns[row, middle] < 0:
            high = middle
        else:
            low = middle + 1
    return high


@inlined
def boosted_score(score: float, boost: float) -> float:
    # Multiplying a negative score would turn a demotion into a promotion.
    return score * boost if score > 0 else score


@kernel
def best_of_block(
    block: Array, candidates: Array, boost: Array,
    groups: Array, cap: int, indptr: Array, excluded: Array, columns: Array, scores: Array,
) -> None:  # fmt: skip
    """Rank scores that are already computed. Overwrites `block`."""
    last = scores.shape[1] - 1
    for row in range(len(block)):
        for at in range(indptr[row], indptr[row + 1]):
            block[row, excluded[at]] = -np.inf
        floor = scores[row, last]
        for column in candidates:
            score = boosted_score(block[row, column], boost[column])
            if score > floor:
                offer(columns, scores, row, column, score, rival_place(columns, row, column, groups, cap))
                floor = scores[row, last]


@kernel
def best_of_entries(
    block: tuple[Array, Array, Array], allowed: Array, boost: Array,
    groups: Array, cap: int, indptr: Array, excluded: Array, columns: Array, scores: Array,
) -> None:  # fmt: skip
    """Rank only the entries of a sparse block."""
    starts, members, values = block
    length = columns.shape[1]
    is_open = allowed.copy()
    boosted = np.empty(np.diff(starts).max() if len(columns) else 0, np.float32)
    for row in range(len(columns)):
        barred = excluded[indptr[row] : indptr[row + 1]]
        own = members[starts[row] : starts[row + 1]]
        for column in barred:
            is_open[column] = False
        for at, column in enumerate(own):
            boosted[at] = boosted_score(values[starts[row] + at], boost[column]) if is_open[column] else -np.inf
        for column in barred:
            is_open[column] = allowed[column]

        # A cap may pass over any number of the best entries, so then the rest get their turn too.
        values_here = boosted[: len(own)]
        floor = floor_for(values_here, length)
        offered = np.flatnonzero(values_here >= floor)
        if cap:
            offered = np.concatenate((offered, np.flatnonzero((values_here < floor) & (values_here >= _LOWEST))))
        for at in offered:
            if boosted[at] >= scores[row, length - 1]:
                offer(columns, scores, row, own[at], boosted[at], rival_place(columns, row, own[at], groups, cap))


@kernel
def floor_for(values: Array, count: int) -> np.float32:
    """A value that at least `count` of them reach, and few more. Bisection counts on all vector lanes at once."""
    if len(values) <= count:
        return _LOWEST
    low = np.float32(0)
    high = np.float32(0)
    for value in values:
        high = max(high, value)
    for _ in range(_BISECTIONS):
        middle = low + (high - low) * np.float32(0.25)  # most scores are far below the best
        reaching = np.int32(0)
        for at in range(len(values)):
            reaching += np.int32(values[at] >= middle)
        if reaching < count:
            high = middle
        elif reaching <= count + count // 8:
            return middle
        else:
            low = middle
    return low if low > 0 else _LOWEST


@kernel
def best_of_product(
    left: Array, panels: Array, candidates: Array, slots: Array, boost: Array, reach: Array,
    groups: Array, cap: int, indptr: Array, excluded: Array, columns: Array, scores: Array,
) -> None:  # fmt: skip
    """Rank left @ right without ever storing a score that cannot make a list.

    `panels` holds the candidate columns of `right`, PANEL at a time and longest first; `slots` is the inverse of
    `candidates`. No column from panel p on is longer than reach[p], so a row is finished once its own length
    times that falls below its worst kept score.
    """
    count, depth = left.shape
    last = scores.shape[1] - 1
    tile = np.empty((GROUP, PANEL), np.float32)
    batch = np.zeros((_ROWS, depth), np.float32)
    lengths = np.empty(_ROWS, np.float32)
    barred = np.empty((len(reach), _ROWS), np.int64)
    for first in range(0, count, _ROWS):
        size = min(_ROWS, count - first)
        barred[:] = 0
        for row in range(size):
            total = 0.0
            for k in range(depth):
                batch[row, k] = left[first + row, k]
                total += np.float64(batch[row, k]) ** 2
            lengths[row] = 1.001 * np.sqrt(total)
            for at in range(indptr[first + row], indptr[first + row + 1]):
                slot = slots[excluded[at]]
                if slot >= 0:
                    barred[slot // PANEL, row] |= 1 << (slot % PANEL)
        for panel in range(len(reach)):
            filled = min(PANEL, len(candidates) - panel * PANEL)
            real = -1 if filled == 64 else (1 << filled) - 1
            finished = True
            for top in range(0, size, GROUP):
                bottom = min(top + GROUP, size)
                open_rows = 0
                for row in range(top, bottom):
                    open_rows += lengths[row] * reach[panel] >= scores[first + row, last]
                if not open_rows:
                    continue
                finished = False
                _multiply(batch, top, panels, panel * depth, tile)
                for row in range(top, bottom):
                    floor = scores[first + row, last]
                    bits = real & ~barred[panel, row]
                    if floor >= 0:
                        bits &= at_least(load(tile, row - top, 0, PANEL) * load(boost, panel, 0, PANEL), floor)
                    while bits:
                        lane = lowest_bit(bits)
                        bits &= bits - 1
                        score = boosted_score(tile[row - top, lane], boost[panel, lane])
                        column = candidates[panel * PANEL + lane]
                        rival = rival_place(columns, first + row, column, groups, cap)
                        offer(columns, scores, first + row, column, score, rival)
            if finished:
                break


@inlined
def _multiply(batch: Array, top: int, panels: Array, start: int, tile: Array) -> None:
    a = b = c = d = e = f = zeros(panels, PANEL)
    for k in range(batch.shape[1]):
        lanes = load(panels, start + k, 0, PANEL)
        a += batch[top, k] * lanes
        b += batch[top + 1, k] * lanes
        c += batch[top + 2, k] * lanes
        d += batch[top + 3, k] * lanes
        e += batch[top + 4, k] * lanes
        f += batch[top + 5, k] * lanes
    store(tile, 0, 0, a)
    store(tile, 1, 0, b)
    store(tile, 2, 0, c)
    store(tile, 3, 0, d)
    store(tile, 4, 0, e)
    store(tile, 5, 0, f)
