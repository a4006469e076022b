"""The [lists] that a first config's data can support."""

from ..dialects.names import hints
from .config_text import comment, setting
from .event_tables import EventTable, Role
from .features import feature_of
from .guessing import is_clear_time, is_time
from .sampling import SampledColumn

_LEAST_REPEATS = 0.05  # of the sampled events
_MOST_GROUPS = 300
_CATEGORY = "category|department|genre|section|aisle|collection"
_PLACE = "country|region|market|locale|state|land"


def list_sections(events: EventTable) -> list[str]:
    """Those that are small are turned on. With `basket`, bought_together needs no section."""
    lines = []
    if _has_repeats(events):
        lines += _section("again", "what is due to be bought again", kind="buy_again")
    if any(is_time(column) and is_clear_time(column) for column in events.other_columns):
        lines += _section("rising", "what is on the rise", kind="trending")
        lines += _section("new", "recent items, the most promising first", kind="new_arrivals")
    if place := _grouping_column(events.user, "user", _PLACE):
        lines += _section("local", f"best sellers in each {place.name}", kind="popular", among=place.name)
    if category := _grouping_column(events.item, "item", _CATEGORY):
        lines += _section("best", f"best sellers of each {category.name}", kind="popular", per=category.name)
        aisle = _section(
            "aisle", f"a list for each user and {category.name}", kind="for_you", per=category.name, top_n=5
        )
        lines += [line and comment(line) for line in aisle]
    return lines


def _section(name: str, remark: str, **settings: object) -> list[str]:
    return ["", f"[lists.{name}]  {comment(remark)}", *(setting(key, value) for key, value in settings.items())]


def _has_repeats(events: EventTable) -> bool:
    pairs = list(zip(events.user.column.values.to_pylist(), events.item.column.values.to_pylist(), strict=True))
    known = [pair for pair in pairs if None not in pair]
    return len(set(known)) < (1 - _LEAST_REPEATS) * len(known)


def _grouping_column(role: Role, role_name: str, words: str) -> SampledColumn | None:
    if role.table is None:
        return None
    for column in role.table.columns:
        is_category = hints(column.name, words) and feature_of(column, role_name) == "category"
        if is_category and 1 < len(column.distinct) <= _MOST_GROUPS:
            return column
    return None
