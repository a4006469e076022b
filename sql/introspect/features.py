"""Which kind of feature a column of a catalogue makes, if any. The thresholds are rules of thumb."""

from dataclasses import dataclass

import numpy as np

from ...core.data.parsing.words import UNSPACED
from ..dialects.names import hints
from .guessing import ID_LIKE, SEVERAL_WORDS, are_whole, as_numbers, is_clear_time, is_sensitive, is_time, share
from .sampling import SampledColumn

_FREE_FORM = (
    "name|firstname|lastname|surname|username|fullname|login|address|street|zip|zipcode|postcode|postal|"
    "birth|birthday|birthdate|dob|note|comment|bio|lat|latitude|lon|lng|longitude"
)
_LIST_OF_DECIMALS = r"[\[{]\s*-?\d*\.\d"
_LIST = r"\["
_PROSE = f"{SEVERAL_WORDS}|.*{UNSPACED}"
_TAG_SEPARATORS = "|;,"
_FEW_VALUES = 12
# More different values than these may tell one person from the others.
_MOST_USER_TAGS = 200
_MOST_USER_CATEGORIES = 300

FeatureEntry = str | dict[str, str]  # as a config spells it


@dataclass(frozen=True)
class LeftOut:
    reason: str


_LIKE_AN_ID = LeftOut("like an id")


def feature_of(column: SampledColumn, role: str) -> FeatureEntry | LeftOut:
    if is_sensitive(column):
        return LeftOut("contact details, a link or a secret")
    if role == "user" and hints(column.name, _FREE_FORM):
        return LeftOut("personal")
    if len(column.distinct) < 2:
        return LeftOut("constant or empty")
    if share(column.texts, _LIST_OF_DECIMALS) > 0.9:
        return "vector"
    if share(column.texts, _LIST) > 0.9:
        return "tags"
    if hints(column.name, ID_LIKE) or column.refers_to:
        is_bookkeeping = hints(column.name, "updated|modified|deleted")
        return _LIKE_AN_ID if is_bookkeeping or _seldom_repeats(column) else "category"
    if (values := as_numbers(column)) is not None:
        return _of_numbers(column, values)
    if is_time(column):
        return "number" if role == "item" and is_clear_time(column) else LeftOut("a personal or unclear date")
    return _of_text(column, role)


def _seldom_repeats(column: SampledColumn) -> bool:
    return len(column.distinct) > max(0.3 * len(column.texts), _FEW_VALUES)


def _of_numbers(column: SampledColumn, values: np.ndarray) -> FeatureEntry | LeftOut:
    is_serial = len(column.distinct) == len(column.texts) > 20 and are_whole(values)
    if is_serial and not hints(column.name, "price|year|age|cost"):
        return _LIKE_AN_ID
    return "number" if len(column.distinct) > _FEW_VALUES else "category"


def _of_text(column: SampledColumn, role: str) -> FeatureEntry | LeftOut:
    if not hints(column.name, "title|name|description"):
        for separator in _TAG_SEPARATORS:
            if _splits_into_tags(column.texts, separator, role):
                return {"kind": "tags", "separator": separator}
    if role == "user":
        is_free_form = _seldom_repeats(column) or len(column.distinct) > _MOST_USER_CATEGORIES
        return LeftOut("free-form, perhaps personal") if is_free_form else "category"
    if not _seldom_repeats(column):
        return "category"
    names_a_maker = hints(column.name, "author|brand|maker|publisher|director|seller")
    if names_a_maker and len(column.distinct) < len(column.texts):
        return "category"
    return "text" if share(column.texts, _PROSE) > 0.2 else _LIKE_AN_ID


def _splits_into_tags(texts: list[str], separator: str, role: str) -> bool:
    tags = [tag.strip() for text in texts for tag in text.split(separator)]
    vocabulary = len(set(tags))
    if role == "user" and vocabulary >= _MOST_USER_TAGS:
        return False
    has_several = len(tags) > 1.15 * len(texts)
    recur = vocabulary < 0.6 * len(tags)
    are_short = bool(np.mean([len(tag.split()) for tag in tags]) < 3)
    return has_several and recur and are_short
