"""Times in any of their spellings, as UTC microseconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...settings import Clock
from ...storage import storable
from .columns import NUMBER, Column, filled, is_text, matches, numbers, plain

UNKNOWN = np.iinfo(np.int64).min  # a missing time: older than everything
NEVER = np.iinfo(np.int64).max
DAY = 86_400 * 10**6
FAR_FUTURE = 2_932_896 * DAY  # 9999-12-31, which every placeholder for "not yet" becomes
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_REAL_YEARS = (-354_285 * DAY, 2_567_655 * DAY)  # 1000 to 9000; beyond them lie only placeholders
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY_COUNTS = {"spreadsheet": 25_569.0, "julian": 2_440_587.5}  # each one's number for 1970-01-01

# Text, by its shape.
_ZONED = r"\d:\d\d(:\d\d(\.\d+)?)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?(\D|$)"
_MONTH_NAMED = r"^(\d\d?[-/ ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?),?[-/ ]\d{4}(\D|$)"  # 3 Apr 2024, April 3, 2024

# Placeholders: 0000-00-00 or 0001-01-01 for "no time", and the year 9999 for "not yet".
_NO_TIME = r"^(000[01]\D|00\D00\D00)"
_NOT_YET = r"^(9999\D|\+?infinity$)"
_NO_TIME_NUMBERS = (0, -1)
_NOT_YET_NUMBERS = (99991231, 99999999, 253402214400, 253402300799)  # the last two are 9999-12-31 in epoch seconds

_SMALL = 1e8  # as epoch seconds, 1973: a number below this may be a date, a day count or a counter
_DAYS_1900_TO_2100 = 73_414
_LAST_DATE = 21001231
_DAYS_TO_1990, _DAYS_TO_2070 = 20 * 365, 100 * 365  # from 1970, roughly
_HELD_ROWS = 1_000_000  # wait in memory while a column of small numbers shows what it is


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time))


@dataclass(frozen=True)
class Times:
    """Some rows of a column."""

    utc: np.ndarray
    is_local: np.ndarray  # the value is a wall-clock time that names no zone
    # The rows that hold a number below _SMALL, and those numbers. Only the whole column explains them.
    small_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    small: np.ndarray = field(default_factory=lambda: np.empty(0))


@storable
@dataclass(eq=False)
class Votes:
    """What a column's values have said so far about its small numbers."""

    dates: np.ndarray = field(default_factory=lambda: np.empty(0))  # the distinct small numbers that spell a date
    others: np.ndarray = field(default_factory=lambda: np.empty(0))  # and those that do not
    rows: int = 0  # since the first small number
    has_wall_clock_times: bool = False
    has_epochs: bool = False
    verdicts_used: tuple[bool, ...] = ()  # each answer to "are they dates?" that rows were filled in by


def instants(column: Column, clock: Clock, what: str) -> np.ndarray:
    """A whole column."""
    (times,) = read_times([column], clock, what)
    return times.utc


def read_times(pieces: Iterable[Column], clock: Clock, what: str, votes: Votes | None = None) -> Iterator[Times]:
    """One column, a piece at a time. Where the pieces end, and the order of the rows, change no time.

    `votes` are those of the column's earlier rows, and get these rows' too.
    """
    small_numbers = _SmallNumbers(clock, what, votes or Votes())
    held: list[Times] = []
    for piece in pieces:
        times = _by_value(plain(piece), clock, what)
        small_numbers.count_votes(times)
        held.append(times)
        if not small_numbers.needs_more_rows:
            yield from map(small_numbers.fill_in, held)
            held.clear()
    small_numbers.require_clear()
    yield from map(small_numbers.fill_in, held)


class _SmallNumbers:
    """Whether a column's small numbers are dates such as 20240331, or seconds.

    Each distinct number has one vote, so that a placeholder cannot win however often it occurs.
    """

    def __init__(self, clock: Clock, what: str, votes: Votes) -> None:
        self._clock = clock
        self._what = what
        self._votes = votes

    @property
    def needs_more_rows(self) -> bool:
        return 0 < self._votes.rows < _HELD_ROWS

    @property
    def _are_dates(self) -> bool:
        return len(self._votes.dates) >= len(self._votes.others)

    def count_votes(self, times: Times) -> None:
        is_known = (times.utc != UNKNOWN) & (times.utc != FAR_FUTURE)
        self._votes.has_wall_clock_times |= bool((is_known & times.is_local).any())
        self._votes.has_epochs |= bool((is_known & ~times.is_local).any())
        if self._votes.rows or len(times.small):
            self._votes.rows += len(times.utc)
        distinct = pd.unique(np.floor(times.small))
        is_date = _digits_as_times(distinct, "%Y%m%d", Clock()) != UNKNOWN
        self._votes.dates = np.union1d(self._votes.dates, distinct[is_date])
        # More than there are dates would change no vote.
        self._votes.others = np.union1d(self._votes.others, distinct[~is_date])[: _DAYS_1900_TO_2100 + 1]

    def fill_in(self, times: Times) -> Times:
        """Gives the small numbers their times, in place, as the vote now stands."""
        if not len(times.small):
            return times
        self._votes.verdicts_used = tuple({*self._votes.verdicts_used, self._are_dates})
        if self._are_dates:
            dates = _digits_as_times(times.small, "%Y%m%d", self._clock)
            times.utc[times.small_rows] = np.where(times.small > _LAST_DATE, FAR_FUTURE, dates)
            times.is_local[times.small_rows] = True
        else:
            times.utc[times.small_rows] = _from_epochs(times.small)
        return times

    def require_clear(self) -> None:
        """Call it once the whole column has voted."""
        vote_has_turned = any(verdict != self._are_dates for verdict in self._votes.verdicts_used)
        if vote_has_turned:
            raise InputError(
                f"{self._what} holds dates such as {self._votes.dates[0]:.0f} and other numbers such as "
                f"{self._votes.others[0]:.0f}. Set time_format = '%Y%m%d' or 'epoch'."
            )
        if self._are_dates:
            return
        if self._votes.has_wall_clock_times:
            raise _unclear(self._what, f"{self._votes.others[0]:.0f}")
        if self._votes.has_epochs:
            return
        for name, epoch in _DAY_COUNTS.items():
            is_likely_day = (self._votes.others > epoch + _DAYS_TO_1990) & (self._votes.others < epoch + _DAYS_TO_2070)
            days = self._votes.others[is_likely_day]
            if len(days) > 0.75 * len(self._votes.others):
                raise InputError(
                    f"{self._what} holds {days[0]:.0f}, which may count days or seconds. "
                    f"Set time_format = '{name}' or 'epoch'."
                )


def _unclear(what: str, value: str) -> InputError:
    return InputError(
        f"{what} holds {value!r}, which is not a time with one clear reading. Set `time_format` "
        "(such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'), or correct the value."
    )


def _by_value(column: Column, clock: Clock, what: str) -> Times:
    """What each value says by itself."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _from_typed(column, clock)
    # A strptime format applies to the digits of a column of numbers too.
    holds_numbers = clock.time_format in (*_DAY_COUNTS, "epoch") if clock.time_format else not is_text(column)
    if holds_numbers:
        return _from_numbers(numbers(column, what), clock)
    text = filled(column, what)
    if not clock.time_format:
        for zone in (None, "UTC"):  # the quick way, for ISO text all of one kind
            try:
                return _from_typed(text.cast(pa.timestamp("us", zone)), clock)
            except pa.ArrowInvalid:
                continue
    return _from_text(text, clock, what)


def _from_typed(column: Column, clock: Clock) -> Times:
    is_local = getattr(column.type, "tz", None) is None
    return Times(_in_utc(column, clock), np.full(len(column), is_local))


def _in_utc(column: Column, clock: Clock) -> np.ndarray:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"), safe=False)
    # Placeholders go first, since they may overflow as microseconds or in another zone.
    ticks_a_second = _TICKS_A_SECOND[column.type.unit]
    first, last = (float(edge // 10**6 * ticks_a_second) for edge in _REAL_YEARS)
    ticks = column.cast(pa.int64()).fill_null(0).to_numpy()
    is_late = ticks > last
    is_placeholder = is_late | (ticks < first)
    if is_placeholder.any():
        column = pc.if_else(is_placeholder, None, column)
    column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if column.type.tz is None and clock.time_zone:
        column = pc.assume_timezone(column, clock.time_zone, ambiguous="earliest", nonexistent="latest")
    return np.where(is_late, FAR_FUTURE, column.cast(pa.int64()).fill_null(UNKNOWN).to_numpy())


def _from_numbers(values: np.ndarray, clock: Clock) -> Times:
    is_late = np.isin(values, _NOT_YET_NUMBERS)
    values = np.where(is_late | np.isin(values, _NO_TIME_NUMBERS), np.nan, values)
    if clock.time_format in _DAY_COUNTS:
        days = (values - _DAY_COUNTS[clock.time_format]).clip(-1e7, 1e7)  # past any real year, short of overflow
        seconds = pa.array(np.rint(days * 86_400), from_pandas=True).cast(pa.int64())
        utc = _in_utc(seconds.cast(pa.timestamp("s")), clock)
        return Times(np.where(is_late, FAR_FUTURE, utc), np.ones(len(values), bool))
    utc = np.where(is_late, FAR_FUTURE, _from_epochs(values))
    if clock.time_format == "epoch":
        return Times(utc, np.zeros(len(values), bool))
    # 20240331120000 would be the year 2611 in epoch milliseconds.
    stamps = _digits_as_times(values, "%Y%m%d%H%M%S", clock)
    is_local = stamps != UNKNOWN
    utc[is_local] = stamps[is_local]
    small_rows = np.flatnonzero(np.abs(values) < _SMALL)
    utc[small_rows] = UNKNOWN
    return Times(utc, is_local, small_rows, values[small_rows])


def _from_epochs(values: np.ndarray) -> np.ndarray:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    size = np.abs(values)
    # Each bound is the year 5138 in one unit, and 1973 in the next.
    to_microseconds = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    times = np.rint(values * to_microseconds)
    is_known = times > _REAL_YEARS[0]
    return np.where(is_known, np.nan_to_num(times).clip(_REAL_YEARS[0], FAR_FUTURE).astype(np.int64), UNKNOWN)


def _digits_as_times(values: np.ndarray, layout: str, clock: Clock) -> np.ndarray:
    """UNKNOWN for a number that spells no time from 1900 to 2100."""
    digits_after_year = len(_EPOCH.strftime(layout)) - 4
    one_year = 10**digits_after_year
    rows = np.flatnonzero((values > 1900 * one_year) & (values < 2101 * one_year))
    times = np.full(len(values), UNKNOWN)
    if len(rows):
        codes, distinct = pd.factorize(values[rows].astype(np.int64))
        parsed = pd.to_datetime(distinct.astype(str), format=layout, errors="coerce")
        times[rows] = _in_utc(pa.array(parsed), clock)[codes]
    return times


def _from_text(text: Column, clock: Clock, what: str) -> Times:
    """Text in any mix of spellings, numbers among them. Each distinct value is parsed once."""
    encoded = text.dictionary_encode()
    spellings = encoded.dictionary
    codes = encoded.indices.fill_null(-1).to_numpy()
    spelled_utc, spelled_is_local = _from_spellings(spellings, clock)
    is_unread = (spelled_utc == UNKNOWN) & ~matches(spellings, _NO_TIME)
    is_number = is_unread & matches(spellings, NUMBER)
    unreadable = spellings.filter(is_unread & ~is_number)
    if len(unreadable):
        raise _unclear(what, unreadable[0].as_py())

    # What is appended answers for code -1, a missing value.
    utc = np.append(spelled_utc, UNKNOWN)[codes]
    is_local = np.append(spelled_is_local, False)[codes]
    if not is_number.any():
        return Times(utc, is_local)

    spelled_values = numbers(pc.if_else(is_number, spellings, None), what)
    values = np.append(spelled_values, np.nan)[codes]
    numeric = _from_numbers(values, clock)
    if clock.time_format and len(numeric.small):
        raise _unclear(what, text[int(numeric.small_rows[0])].as_py())
    has_value = ~np.isnan(values)
    utc[has_value] = numeric.utc[has_value]
    is_local[has_value] = numeric.is_local[has_value]
    return Times(utc, is_local, numeric.small_rows, numeric.small)


def _from_spellings(text: Column, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    """Each one's time or UNKNOWN, and whether it is local."""
    times = np.where(matches(text, _NOT_YET), FAR_FUTURE, UNKNOWN)
    is_local = np.zeros(len(text), bool)

    def parse(rows: np.ndarray, zoned: bool, layout: str) -> None:
        """Tries a layout on those of the rows that no earlier one could read."""
        rows = rows & (times == UNKNOWN)
        if rows.any():
            dates = pd.to_datetime(text.filter(rows).to_pandas(), format=layout, utc=zoned, errors="coerce")
            times[rows] = _in_utc(pa.array(dates), clock)
            is_local[rows] = not zoned

    if clock.time_format:
        names_zone = "%z" in clock.time_format.lower()
        try:
            parse(np.ones(len(text), bool), names_zone, clock.time_format)
        except ValueError as error:
            raise InputError(f"time_format = '{clock.time_format}' is not a strptime format: {error}") from None
    # Only spellings with one reading go on: 03/04/2024 is never guessed.
    is_clear = (matches(text, _YEAR_FIRST) | matches(text, _MONTH_NAMED)) & ~matches(text, _NO_TIME)
    is_zoned = matches(text, _ZONED)
    for layout in ("ISO8601", "mixed"):
        for zoned in (False, True):
            parse(is_clear & (is_zoned == zoned), zoned, layout)
    return times, is_local
