"""Times as they are typed on the command line or into Prefect."""

import re
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta
from time import sleep
from zoneinfo import ZoneInfo

from ...core.errors import InputError
from .config import Config

MAX_DATES = 2000
_EARLY = timedelta(minutes=5)  # how far ahead of the clock an as-of time may be
_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


def instant(text: str | None, config: Config) -> datetime:
    """Now, if there is no text."""
    return datetime.now(UTC) if text is None else _local(text, config).astimezone(UTC)


def _local(text: str, config: Config) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"'{text}' is not a time. Write 2024-03-31 or 2024-03-31T02:00.") from None
    # A time zone's offset must not carry it past either end of the calendar.
    if not MINYEAR < time.year < MAXYEAR:
        raise InputError(f"'{text}' is too far from today. Write 2024-03-31 or 2024-03-31T02:00.")
    return time if time.tzinfo else time.replace(tzinfo=ZoneInfo(config.sources.event_clock.time_zone or "UTC"))


def as_of(text: str | None, config: Config) -> datetime:
    time = instant(text, config)
    if time > datetime.now(UTC) + _EARLY:
        raise InputError(
            f"The as-of time {text} is in the future, and every run until then would be older. Leave it out."
        )
    return time


def await_slot(slot: datetime) -> datetime:
    """A scheduled run's as-of time. Prefect starts runs a few seconds early, before the slot's last events exist.

    A run that starts much earlier was started by hand, and is as of now.
    """
    now = datetime.now(UTC)
    if slot > now + _EARLY:
        return now
    sleep(max((slot - now).total_seconds(), 0))
    return slot


def backfill_dates(first: str, last: str, every: str, config: Config) -> list[datetime]:
    """Both ends included; steps follow the local calendar."""
    gap = step(every)
    start = _local(first, config)
    stop = _local(last, config)
    steps = (stop - start) // gap
    if not 0 <= steps < MAX_DATES:
        raise InputError(
            f"A backfill takes 1 to {MAX_DATES:,} dates, from the earlier to the later. Check --from, --to and --every."
        )
    dates = [(start + gap * number).astimezone(UTC) for number in range(steps + 1)]
    dates.append(as_of(last, config))
    return list(dict.fromkeys(dates))


def step(text: str) -> timedelta:
    match = re.fullmatch(r"(?P<count>[1-9]\d{0,5})\s*(?P<unit>[hdw])", text.strip().lower())
    if not match:
        raise InputError(f"'{text}' is not a step. Write a number with h, d or w, such as 7d.")
    return int(match["count"]) * _UNITS[match["unit"]]
