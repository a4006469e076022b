"""Times in any of their spellings, as UTC microseconds."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..settings import Clock
from .columns import Column, filled, is_text, looks_numeric, numbers, plain

UNKNOWN = np.iinfo(np.int64).min  # a missing time: older than everything
NEVER = np.iinfo(np.int64).max
DAY = 86_400 * 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_COUNTS = {"spreadsheet": 25_569.0, "julian": 2_440_587.5}  # each one's number for 1970-01-01
_ZONED = r"\d:\d\d(:\d\d(\.\d+)?)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?(\D|$)"
_MONTH_NAMED = r"^(\d\d?[-/ ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?),?[-/ ]\d{4}(\D|$)"


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time))


def instants(column: Column, clock: Clock, what: str) -> np.ndarray:
    column = plain(column)
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _in_utc(column, clock)
    if clock.time_format in (*_DAY_COUNTS, "epoch") or not (is_text(column) or clock.time_format):
        return _from_numbers(numbers(column, what), clock, what)
    text = filled(column, what)
    if not clock.time_format and looks_numeric(text):
        return _from_numbers(numbers(text, what), clock, what)
    for zone in () if clock.time_format else (None, "UTC"):
        try:
            return _in_utc(text.cast(pa.timestamp("us", zone)), clock)
        except pa.ArrowInvalid:
            continue
    encoded = text.dictionary_encode()
    spelled = np.append(_from_text(encoded.dictionary, clock, what), UNKNOWN)
    return spelled[encoded.indices.fill_null(-1).to_numpy()]


def _in_utc(column: Column, clock: Clock) -> np.ndarray:
    zone = getattr(column.type, "tz", None)
    column = column.cast(pa.timestamp("us", zone), safe=False)
    if zone is None and clock.time_zone:
        column = pc.assume_timezone(column, clock.time_zone, ambiguous="earliest", nonexistent="latest")
    return column.cast(pa.int64()).fill_null(UNKNOWN).to_numpy()


def _from_numbers(values: np.ndarray, clock: Clock, what: str) -> np.ndarray:
    """Epoch seconds, milliseconds, microseconds or nanoseconds, told apart by size; or dates such as 20240131."""
    size, known = np.abs(values), values[~np.isnan(values)]
    for name, epoch in _DAY_COUNTS.items():
        if clock.time_format == name:
            days = pa.array(np.rint((values - epoch).clip(-1e6, 1e6) * 86_400), from_pandas=True)
            return _in_utc(days.cast(pa.int64()).cast(pa.timestamp("s")), clock)
        if not clock.time_format and len(known) and np.all((known > epoch + 7300) & (known < epoch + 36_500)):
            raise InputError(
                f"{what} holds {known[0]:g}, which may count days or seconds. Set time_format = '{name}' or 'epoch'."
            )
    if not clock.time_format and np.all((known > 19000100) & (known < 21001232)):
        dates = pd.to_datetime(pd.array(np.floor(values), "Int64").astype("string"), format="%Y%m%d", errors="coerce")
        if dates.isna().sum() == np.isnan(values).sum():
            return _in_utc(pa.array(dates), clock)
    unit = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    times = np.nan_to_num(np.rint(values * unit)).clip(-(2**62), 2**62).astype(np.int64)
    return np.where(np.isnan(values), UNKNOWN, times)


def _from_text(text: Column, clock: Clock, what: str) -> np.ndarray:
    def matches(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(text, pattern, ignore_case=True).to_numpy(zero_copy_only=False)

    def parsed(rows: np.ndarray, zoned: bool, layout: str) -> np.ndarray:
        dates = pd.to_datetime(text.filter(rows).to_pandas(), format=layout, utc=zoned, errors="coerce")
        return _in_utc(pa.array(dates), clock)

    out = np.full(len(text), UNKNOWN)
    if clock.time_format:
        try:
            out[:] = parsed(out == UNKNOWN, "%z" in clock.time_format.lower(), clock.time_format)
        except ValueError as error:
            raise InputError(f"time_format = '{clock.time_format}' is not a strptime format: {error}") from None
    # Only spellings with one reading go on: 03/04/2024 is never guessed.
    clear, zoned = matches(_YEAR_FIRST) | matches(_MONTH_NAMED), matches(_ZONED)
    for layout in ("ISO8601", "mixed"):
        for has_zone in (False, True):
            if (rows := (out == UNKNOWN) & clear & (zoned == has_zone)).any():
                out[rows] = parsed(rows, has_zone, layout)
    if (rows := (out == UNKNOWN) & matches(r"^\d{8,}(\.\d+)?$")).any():
        out[rows] = _from_numbers(numbers(text.filter(rows), what), clock, what)
    if len(odd := text.filter((out == UNKNOWN) & ~matches("^0000-00-00"))):
        raise InputError(
            f"{what} holds {odd[0].as_py()!r}, which is not a time with one clear reading. Set `time_format` "
            "(such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'), or correct the value."
        )
    return out
