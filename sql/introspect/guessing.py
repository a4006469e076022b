"""Guessing what a column is, from its name and a sample of its values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.data.parsing.columns import flags, numbers
from ...core.data.parsing.times import UNKNOWN, instants
from ...core.errors import InputError
from ...core.settings import Clock
from ..dialects.names import ITEM, KEY, TAG, TIME, USER, hints
from .sampling import SampledColumn

_ID_LIKE = f"{KEY}|url|uri|link|slug|image|img|path|updated|modified|deleted"
_SECRET = (
    "e ?mail|mail|phone|mobile|tel|telephone|fax|password|passwd|pwd|pass|hash|salt|token|secret|api|ssn|"
    "iban|card|pin|ip|passport|session|otp|cvv"
)
_FREE_FORM = (
    "name|firstname|lastname|surname|username|fullname|login|address|street|zip|zipcode|postcode|postal|"
    "birth|birthday|birthdate|dob|note|comment|bio|lat|latitude|lon|lng|longitude"
)
_SENSITIVE_VALUE = re.compile(
    r"\S+@\S+\.\w+$|https?://|\$\w{1,8}\$|[0-9a-f-]{32,}$|\+\d[\d ()-]{7,}$|\(?\d{3}\)?[ -]\d{3}[ -]\d{4}$",
    re.IGNORECASE,
)


def share(texts: Iterable[str], pattern: str | re.Pattern[str]) -> float:
    found = [bool(re.match(pattern, text)) for text, _ in zip(texts, range(2000), strict=False)]
    return sum(found) / max(len(found), 1)


def as_numbers(column: SampledColumn) -> np.ndarray | None:
    if not pa.types.is_temporal(column.values.type):
        with suppress(InputError):
            values = numbers(column.values, "")
            return values[~np.isnan(values)] if not np.isnan(values).all() else None
    return None


def is_time(column: SampledColumn) -> bool:
    """Dates in an unclear spelling count too; a run then asks for `time_format`."""
    if (values := as_numbers(column)) is not None:
        values = values[values > 0]  # 0 and -1 stand for no time
        is_epoch = any(np.all((values > 6e8 * unit) & (values < 4e9 * unit)) for unit in (1, 1e3))
        is_date = hints(column.name, TIME) and np.all((values > 19000100) & (values < 1e8))  # such as 20240331
        return (
            len(values) > 0
            and bool(is_epoch or is_date)
            and not hints(column.name, _ID_LIKE)
            and (hints(column.name, TIME) or not hints(column.name, f"{USER}|{ITEM}"))
        )
    return is_clear_time(column) or share(column.texts, r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b") > 0.95


def is_clear_time(column: SampledColumn) -> bool:
    with suppress(InputError):
        return bool((instants(column.values, Clock(), "") != UNKNOWN).any())
    return False


def is_flag(column: SampledColumn) -> bool:
    with suppress(InputError):
        return bool(flags(column.values, "").any())
    return False


def could_be_id(column: SampledColumn) -> bool:
    named = bool(column.refers_to) or hints(column.name, f"id|{USER}|{ITEM}")
    if (
        len(column.distinct) < (2 if named else 12)
        or is_time(column)
        or (hints(column.name, TAG) and not column.refers_to)
    ):
        return False
    if (values := as_numbers(column)) is not None:
        return bool(np.all((values == np.round(values)) & (values >= 0))) and (named or value_kind(column) is None)
    return share(column.texts, r"\S+\s") < 0.2


def could_be_name(column: SampledColumn) -> bool:
    """Short text, such as titles, which some tables have in place of ids."""
    named = bool(column.refers_to) or hints(column.name, f"title|name|{USER}|{ITEM}")
    if len(column.distinct) < (2 if named else 12) or hints(column.name, f"{TAG}|status|comment|note|review"):
        return False
    if as_numbers(column) is not None or is_time(column):
        return False
    return share(column.texts, r"\S+\s") >= 0.2 and share(column.texts, r"(\S+\s+){15}") < 0.1


def is_sensitive(column: SampledColumn) -> bool:
    return hints(column.name, _SECRET) or share(column.texts, _SENSITIVE_VALUE) > 0.05


def value_kind(column: SampledColumn) -> str | None:
    """ "ratings", "implicit", or None if it is not a measure of liking."""
    if (values := as_numbers(column)) is None:
        return None
    levels, counts = np.unique(values, return_counts=True)
    if hints(column.name, "quantity|qty|play|playcount|count|unit|listen|view|click|spin|weight|times") and not hints(
        column.name, "price|id"
    ):
        return "implicit"
    if hints(column.name, "status|state"):
        return None
    peaks_high = 3 <= len(levels) <= 11 and levels[0] >= 0 and levels[-1] <= 10 and counts.argmax() > 1
    return (
        "ratings"
        if (hints(column.name, "rating|star|score|grade|vote") and 2 <= len(levels) <= 101) or peaks_high
        else None
    )


def is_count(column: SampledColumn) -> bool:
    """Whole, positive and long-tailed, whatever it is called."""
    values = as_numbers(column)
    if values is None or column.refers_to or hints(column.name, f"{_ID_LIKE}|price|cost|amount|total|no|number|status"):
        return False
    return bool(np.all((values >= 1) & (values == np.round(values))) and values.mean() > 1.5 * np.median(values))


def feature_of(column: SampledColumn, role: str) -> tuple[Any, str]:
    """The feature's entry in a config, or None and why it is left out."""
    name, texts, count = column.name, column.texts, len(column.distinct)
    if is_sensitive(column):
        return None, "contact details, a link or a secret"
    if role == "user" and hints(name, _FREE_FORM):
        return None, "personal"
    if count < 2:
        return None, "constant or empty"
    is_rare = count > max(0.3 * len(texts), 12)
    if share(texts, r"[\[{]\s*-?\d*\.\d") > 0.9:
        return "vector", ""
    if share(texts, r"\[") > 0.9:
        return "tags", ""
    if hints(name, _ID_LIKE) or column.refers_to:
        return (None, "like an id") if is_rare or hints(name, "updated|modified|deleted") else ("category", "")
    if (values := as_numbers(column)) is not None:
        is_serial = (
            count == len(texts) > 20
            and bool(np.all(values == np.round(values)))
            and not hints(name, "price|year|age|cost")
        )
        return (None, "like an id") if is_serial else ("number" if count > 12 else "category", "")
    if is_time(column):
        return ("number", "") if role == "item" and is_clear_time(column) else (None, "a personal or unclear date")
    for separator in "|;,":
        pieces = [piece.strip() for text in texts for piece in text.split(separator)]
        is_list = (
            len(pieces) > 1.15 * len(texts)
            and len(set(pieces)) < 0.6 * len(pieces)
            and np.mean([len(p.split()) for p in pieces]) < 3
        )
        if is_list and not hints(name, "title|name|description") and (role == "item" or len(set(pieces)) < 200):
            return {"kind": "tags", "separator": separator}, ""
    if not is_rare and (role == "item" or count <= 300):
        return "category", ""
    if role == "user":
        return None, "free-form, perhaps personal"
    if hints(name, "author|brand|maker|publisher|director|seller") and count < len(texts):
        return "category", ""
    return ("text", "") if share(texts, r"\S+\s") > 0.2 else (None, "like an id")
