"""Whether a count is normal: a source's rows, the available items, or a view's lists."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import sqrt

from .facts import AVAILABLE, EVENTS, Facts, Record
from .history import History
from .verdict import Check, Gate

# Healthy tables shrink too, but slowly. After a week's grace the floor halves in 45 days, and sinks no further.
_GRACE_DAYS = 7
_HALVING_DAYS = 45
_SAME_LEVEL = 1.2  # counts within this factor are one level
_LEVEL_DAYS = 6  # a level was held if it was seen this far apart


def is_beyond_chance(expected: float, actual: float) -> bool:
    """By three standard deviations of a Poisson count. So no table of under ten rows is ever short."""
    return expected - actual > 3 * sqrt(expected)


def drift(days: float) -> float:
    """The share of a count that is expected to remain after so long."""
    halvings = max(days - _GRACE_DAYS, 0) / _HALVING_DAYS
    return 0.5 ** min(halvings, 1)


def source_checks(gate: Gate, history: History) -> list[Check]:
    """Of every source but the events, whose own checks are not misled by copies."""
    names = [name for name in history.now.facts.rows if name != EVENTS]
    return [check for name in names for check in _rows(gate, history, name)]


def _rows(gate: Gate, history: History, name: str) -> list[Check]:
    what = "items that may be recommended" if name == AVAILABLE else f"rows in {name}"
    return size_check(name, what, name, lambda facts: facts.rows.get(name), gate.min_rows, history)


def size_check(
    name: str, what: str, subject: str, count: Callable[[Facts], int | None], least: float, history: History
) -> list[Check]:
    """Against every recent run, so that small losses add up. No check if there is nothing to compare with."""
    now = history.now
    actual = count(now.facts) or 0
    normal = _counted(history.normal(name, subject), count)
    if not normal or not least:
        return []
    remembered = _counted(history.comparable(subject), count)
    expected = [size * drift(now.days_from(run)) * _ebb(now.facts, run.facts) for run, size in normal]
    # A rise may recede further than a table may leak, if it does so step by step.
    was_as_low = any(0 < size <= actual for _, size in _before_highest(remembered))
    needed = least * max(expected[0], least * max(expected)) if was_as_low else least * max(expected)
    finding = f"{what}: {actual:,} now, {described([size for _, size in normal])}"
    if actual >= needed or not is_beyond_chance(max(expected), actual):
        return [Check(name, True, finding)]
    if _is_end_of_peak(actual, remembered, least):
        return [Check(name, True, f"{finding}; that is the level from before a peak")]
    return [Check(name, False, f"{finding}; at least {needed:,.0f} are needed")]


def described(sizes: Sequence[float], spelling: str = ",.0f") -> str:
    """The normal range, in words."""
    low = format(min(sizes), spelling)
    high = format(max(sizes), spelling)
    span = low if low == high else f"{low} to {high}"
    return f"{span} in the last accepted run" if len(sizes) == 1 else f"{span} in recent accepted runs"


def _counted(runs: Sequence[Record], count: Callable[[Facts], int | None]) -> list[tuple[Record, int]]:
    return [(run, size) for run in runs if (size := count(run.facts)) is not None]


def _before_highest(sizes: Sequence[tuple[Record, int]]) -> Sequence[tuple[Record, int]]:
    counts = [size for _, size in sizes]
    return sizes[counts.index(max(counts)) :]


def _ebb(now: Facts, then: Facts) -> float:
    """Tables made from the events shrink with them, as when a peak leaves a window. The events are judged apart."""
    if not then.is_surveyed:
        return 1.0
    return min(now.volume / max(then.volume, 1), 1.0)


def _is_end_of_peak(actual: int, sizes: Sequence[tuple[Record, int]], least: float) -> bool:
    """Whether the count is back at a level that it had held, and had left by a jump. Steady growth has no jump."""
    at_level = [run for run, size in sizes if actual / _SAME_LEVEL < size < actual * _SAME_LEVEL]
    for (_, after), (run, before) in pairwise(sizes):
        if run in at_level and before < least * after and run.hour - at_level[-1].hour >= 24 * _LEVEL_DAYS:
            return True
    return False
