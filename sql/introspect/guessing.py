"""Guessing what a column is, from its name and a sample of its values. The thresholds are rules of thumb."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from ...core.data.parsing.columns import flags, numbers
from ...core.data.parsing.times import UNKNOWN, instants
from ...core.errors import InputError
from ...core.settings import Clock, FeedbackKind
from ..dialects.names import ITEM, KEY, TAG, TIME, USER, hints
from .sampling import SampledColumn

ID_LIKE = f"{KEY}|url|uri|link|slug|image|img|path|updated|modified|deleted"
_SECRET = (
    "e ?mail|mail|phone|mobile|tel|telephone|fax|password|passwd|pwd|pass|hash|salt|token|secret|api|ssn|"
    "iban|card|pin|ip|passport|session|otp|cvv"
)
# An email address, a link, a password's hash, a token or a phone number.
_SENSITIVE_VALUE = re.compile(
    r"\S+@\S+\.\w+$|https?://|\$\w{1,8}\$|[0-9a-f-]{32,}$|\+\d[\d ()-]{7,}$|\(?\d{3}\)?[ -]\d{3}[ -]\d{4}$",
    re.IGNORECASE,
)
SEVERAL_WORDS = r"\S+\s"
_LONG_TEXT = r"(\S+\s+){15}"
_DAY_AND_MONTH = r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b"  # in either order
_COUNT_WORDS = "quantity|qty|play|playcount|count|unit|listen|view|click|spin|weight|times"
_RATING_WORDS = "rating|star|score|grade|vote"
_EPOCH_SECONDS = (6e8, 4e9)  # 1989 to 2096
_DATES_AS_NUMBERS = (19000100, 1e8)  # such as 20240331
_TEXTS_TO_MATCH = 2000


def share(texts: Iterable[str], pattern: str | re.Pattern[str]) -> float:
    """How many of the first texts start with the pattern, from 0 to 1."""
    matches = [bool(re.match(pattern, text)) for text in islice(texts, _TEXTS_TO_MATCH)]
    return sum(matches) / max(len(matches), 1)


def as_numbers(column: SampledColumn) -> np.ndarray | None:
    """The filled cells, if they are all numbers and there are any."""
    if pa.types.is_temporal(column.values.type):
        return None
    try:
        values = numbers(column.values, "")
    except InputError:
        return None
    filled = values[~np.isnan(values)]
    return filled if len(filled) else None


def are_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.round(values)))


def _all_between(values: np.ndarray, low: float, high: float) -> bool:
    return bool(np.all((values > low) & (values < high)))


def is_time(column: SampledColumn) -> bool:
    """Dates in an unclear spelling count too; a run then asks for `time_format`."""
    values = as_numbers(column)
    if values is None:
        return is_clear_time(column) or share(column.texts, _DAY_AND_MONTH) > 0.95
    values = values[values > 0]  # 0 and -1 stand for no time
    if not len(values) or hints(column.name, ID_LIKE):
        return False
    is_epoch = _all_between(values, *_EPOCH_SECONDS) or _all_between(values / 1000, *_EPOCH_SECONDS)
    if hints(column.name, TIME):
        return is_epoch or _all_between(values, *_DATES_AS_NUMBERS)
    return is_epoch and not hints(column.name, f"{USER}|{ITEM}")


def is_clear_time(column: SampledColumn) -> bool:
    """Whether a run reads it with no `time_format`."""
    with suppress(InputError):
        return bool((instants(column.values, Clock(), "") != UNKNOWN).any())
    return False


def is_flag(column: SampledColumn) -> bool:
    with suppress(InputError):
        return bool(flags(column.values, "").any())
    return False


def _varies_enough(column: SampledColumn, is_named: bool) -> bool:
    """For ids. Without a telling name, a column of few values is taken for a category."""
    return len(column.distinct) >= (2 if is_named else 12)


def could_be_id(column: SampledColumn) -> bool:
    is_named = bool(column.refers_to) or hints(column.name, f"id|{USER}|{ITEM}")
    holds_tags = hints(column.name, TAG) and not column.refers_to
    if not _varies_enough(column, is_named) or holds_tags or is_time(column):
        return False
    values = as_numbers(column)
    if values is None:
        return share(column.texts, SEVERAL_WORDS) < 0.2
    return are_whole(values) and bool(values.min() >= 0) and (is_named or value_kind(column) is None)


def could_be_name(column: SampledColumn) -> bool:
    """Short text, such as titles, which some tables have in place of ids."""
    is_named = bool(column.refers_to) or hints(column.name, f"title|name|{USER}|{ITEM}")
    if not _varies_enough(column, is_named) or hints(column.name, f"{TAG}|status|comment|note|review"):
        return False
    if as_numbers(column) is not None or is_time(column):
        return False
    return share(column.texts, SEVERAL_WORDS) >= 0.2 and share(column.texts, _LONG_TEXT) < 0.1


def is_sensitive(column: SampledColumn) -> bool:
    return hints(column.name, _SECRET) or share(column.texts, _SENSITIVE_VALUE) > 0.05


def value_kind(column: SampledColumn) -> FeedbackKind | None:
    """None if it is not a measure of liking."""
    values = as_numbers(column)
    if values is None:
        return None
    if hints(column.name, _COUNT_WORDS) and not hints(column.name, "price|id"):
        return "implicit"
    if hints(column.name, "status|state"):
        return None
    levels, counts = np.unique(values, return_counts=True)
    if hints(column.name, _RATING_WORDS) and 2 <= len(levels) <= 101:
        return "ratings"
    # Whatever they are called, ratings are most often high, where counts are most often low.
    is_short_scale = 3 <= len(levels) <= 11 and levels[0] >= 0 and levels[-1] <= 10
    return "ratings" if is_short_scale and counts.argmax() > 1 else None


def is_count(column: SampledColumn) -> bool:
    """Whole, positive and long-tailed, whatever it is called."""
    values = as_numbers(column)
    if values is None or column.refers_to or hints(column.name, f"{ID_LIKE}|price|cost|amount|total|no|number|status"):
        return False
    return are_whole(values) and bool(values.min() >= 1 and values.mean() > 1.5 * np.median(values))
