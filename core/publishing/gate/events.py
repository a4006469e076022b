"""Whether the events that earlier runs saw are still there, and only once.

A retention window drops the oldest events, no faster than time passes. A failed load drops others. So this run's
events are counted in the bins of each earlier run's histogram, leaving out the bins that may have aged out.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from .facts import EVENTS, Record, TimeBins
from .history import History
from .sizes import described, drift, is_beyond_chance
from .times import EventTimes, new_strays
from .verdict import Check, Gate

FEWEST_EVENTS = 200  # below this, ordinary days differ too much for a ratio to mean anything
_DAY = 24  # times here are in hours
_LONGEST_PURGE = 31 * _DAY  # a window may move in steps, of up to a monthly partition
_STEADY = 0.9  # a total that keeps this share has not shrunk
_STRICT_DAYS = 2  # against an older run, a loss counts only if the total has shrunk
_GAP = 0.1  # a bin that keeps less than this share is a gap
_FEWEST_IN_GAP = 30


@dataclass(frozen=True)
class _Bin:
    """A period, in hours since 1970, and its distinct events as each of two runs counted them."""

    start: int
    stop: int
    then: int
    now: int


def event_checks(gate: Gate, history: History, times: EventTimes) -> list[Check]:
    checks = _freshness(gate, history.now)
    comparable = history.comparable(EVENTS)
    if not comparable:
        return checks
    last = comparable[0]
    if gate.min_volume:
        checks += _volume(gate, history, times)
    if last.facts.volume < FEWEST_EVENTS:
        return checks
    if gate.min_volume:
        checks += _newest(history.now, last) + _gap(history.now, last, times)
    if gate.max_duplication and last.facts.is_surveyed:
        checks.append(_duplicates(gate, history.now, last))
    return checks


def shared_events(now: Record, then: Record, times: EventTimes) -> int:
    """The most events that the two runs can have in common."""
    if then.facts.times is None:
        return min(now.facts.volume, then.facts.volume)
    dated = sum(min(period.then, period.now) for period in _bins(now, then, times))
    return dated + min(then.facts.times.undated, times.undated)


def _freshness(gate: Gate, now: Record) -> list[Check]:
    limit = gate.max_event_age_hours
    age = now.facts.event_age_hours
    if limit is None:
        return []
    if age is None:
        return [Check("freshness", False, f"no event in {EVENTS} has a time")]
    finding = f"the newest event in {EVENTS} is {age:,.1f} hours old; the limit is {limit:g}"
    return [Check("freshness", age <= limit, finding)]


def _volume(gate: Gate, history: History, times: EventTimes) -> list[Check]:
    now = history.now
    normal = [run for run in history.normal("volume", EVENTS) if run.facts.volume >= FEWEST_EVENTS]
    if not normal:
        return []
    step = _purge_step(history.comparable(EVENTS))
    remaining = now.facts.volume if normal[0].facts.is_surveyed else now.facts.events
    finding = f"events in {EVENTS}: {remaining:,} now, {described([run.facts.volume for run in normal])}"
    for run in normal:
        if run.facts.times is None:
            loss = _loss_of_total(gate.min_volume, now, run)
        else:
            loss = _loss_by_time(gate.min_volume, now, run, times, step)
        if loss:
            return [Check("volume", False, f"{finding}; {loss}")]
    return [Check("volume", True, finding)]


def _loss_of_total(least: float, now: Record, then: Record) -> str | None:
    remaining = now.facts.volume if then.facts.is_surveyed else now.facts.events
    expected = then.facts.volume * drift(now.days_from(then))
    if _is_short(remaining + _newly_left_out(now, then), expected, least):
        return f"at least {least * expected:,.0f} are needed"
    return None


def _loss_by_time(least: float, now: Record, then: Record, times: EventTimes, step: int) -> str | None:
    before = then.facts.times
    assert before is not None
    has_shrunk = now.facts.volume < _STEADY * then.facts.volume
    if now.days_from(then) > _STRICT_DAYS and not has_shrunk:
        # Given days, rows whose time is updated in place, or a kind of event that expires early, look like a loss.
        return None
    start = _window_start(now, then, before, step, has_shrunk)
    bins = [period for period in _bins(now, then, times) if period.start >= start]
    expected = sum(period.then for period in bins) + before.undated
    if not bins and has_shrunk:
        # The window has moved past all that the run saw. Another season may well have half the trade.
        return _loss_of_total(least / 2, now, then)
    remaining = sum(period.now for period in bins) + min(times.undated, before.undated)
    if _is_short(remaining + _newly_left_out(now, then), expected, least):
        return (
            f"of {expected:,} that run {then.run_id} saw and that cannot have aged out, "
            f"{remaining:,} remain, and at least {least:.0%} must"
        )
    return None


def _window_start(now: Record, then: Record, before: TimeBins, step: int, has_shrunk: bool) -> float:
    """The hour before which the earlier run's events may have aged out."""
    if now.facts.times is None:
        return before.edges[0]
    oldest = now.facts.times.edges[0]
    if not has_shrunk:  # as many new events came as old ones went
        return oldest
    elapsed = max(now.hour - then.hour, now.facts.times.recent - before.recent, 0)
    return min(oldest, before.edges[0] + elapsed + step)


def _purge_step(runs: list[Record]) -> int:
    """The most hours that the window has been seen to move at once. One cut by date moves a day at midnight."""
    starts = [run.facts.times.edges[0] for run in runs if run.facts.times]
    longest = max((later - earlier for later, earlier in pairwise(starts)), default=0)
    return min(max(longest, 0), _LONGEST_PURGE) + _DAY


def _bins(now: Record, then: Record, times: EventTimes) -> list[_Bin]:
    """The earlier run's bins, but for those that a run as of an earlier time cannot see whole."""
    before = then.facts.times
    if before is None:
        return []
    counted = zip(pairwise(before.edges), before.counts, times.between(before.edges), strict=True)
    bins = [_Bin(start, stop, count, recount) for (start, stop), count, recount in counted]
    return bins if now.as_of >= then.as_of else [period for period in bins if period.stop <= now.hour]


def _newest(now: Record, last: Record) -> list[Check]:
    before = _newest_hour(last)
    if before is None or now.as_of < last.as_of or _newly_left_out(now, last) > new_strays(last.facts.volume):
        return []
    newest = _newest_hour(now)
    if newest is None:
        return [Check("newest", False, f"no event in {EVENTS} has a time; the newest was of {_date(before)}")]
    needed = (last.facts.times.recent if last.facts.times else before) - _DAY
    finding = f"the newest event in {EVENTS} is of {_date(newest)}, and was of {_date(before)} in the last accepted run"
    if newest >= needed:
        return [Check("newest", True, finding)]
    return [Check("newest", False, f"{finding}; it may not go back beyond {_date(needed)}")]


def _gap(now: Record, last: Record, times: EventTimes) -> list[Check]:
    """A missing partition, too small for the volume check. Only in the newer half, where no kind of event expires."""
    bins = _bins(now, last, times)
    start = now.facts.times.edges[0] if now.facts.times else 0
    left_out = _newly_left_out(now, last)
    for period in bins[len(bins) // 2 :]:
        if period.start >= start and period.then >= _FEWEST_IN_GAP and period.now + left_out < _GAP * period.then:
            span = f"from {_date(period.start)} to {_date(period.stop)}"
            finding = f"events in {EVENTS} {span}: {period.now:,} now, {described([period.then])}"
            return [Check("gap", False, finding)]
    return []


def _duplicates(gate: Gate, now: Record, last: Record) -> Check:
    copies = now.facts.events / now.facts.volume
    before = last.facts.events / last.facts.volume
    most = gate.max_duplication * before
    if now.facts.times is None:
        # Without times a repeat purchase looks like a copy, and repeats grow as the shop does.
        most *= max(now.facts.volume / last.facts.volume, 1)
    finding = (
        f"{EVENTS} has {now.facts.events:,} rows for {now.facts.volume:,} distinct events: {copies:.2f} each now, "
        f"{described([before], '.2f')}; at most {most:.2f} is normal"
    )
    return Check("duplicates", copies <= most, finding)


def _is_short(remaining: float, expected: float, least: float) -> bool:
    return remaining < least * expected and is_beyond_chance(expected, remaining)


def _newly_left_out(now: Record, then: Record) -> int:
    """Events that the earlier run counted, and that are now left out on purpose."""
    forgotten = max(now.facts.forgotten_events - then.facts.forgotten_events, 0)
    # A placeholder that the earlier run knew has gained only new events, which excuse no loss of old ones.
    return forgotten if then.facts.placeholder_events else forgotten + now.facts.placeholder_events


def _newest_hour(run: Record) -> float | None:
    age = run.facts.event_age_hours
    return None if age is None else run.hour - age


def _date(hour: float) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(minutes=round(hour * 60)):%Y-%m-%d %H:%M}"
