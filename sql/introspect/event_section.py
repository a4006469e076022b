"""The [interactions] section of a first config."""

from ..dialects.names import BASKET, TIME, hints, words_of
from .conditions import Condition, all_of, as_number, counted_events, from_clause, is_status, meaning_of, untested
from .config_text import comment, setting
from .cursors import cursor_column, is_load_time
from .draft import Draft, free_name
from .event_tables import EventTable
from .guessing import are_whole, as_numbers, is_clear_time, is_count, is_time, value_kind
from .sampling import SampledColumn, SampledTable

_MOST_EVENT_TYPES = 12
_SEQUENCE = "sequence|seq|step|ordinal"
_POSITION = "position|pos|index|idx|order"
_OF_EVENTS = "event|interaction|history|user|visit|click|play|purchase|in|no|nr|num|number"
_DISTINCT_POSITIONS = 0.95  # of the events; a rule of thumb


def events_section(draft: Draft, events: EventTable) -> list[str]:
    log = events.log
    conditions = counted_events(draft.database, log, events.other_columns)
    if conditions:
        draft.doubts.append(f"That events count only if {meaning_of(conditions)}.")
    columns = untested(events.other_columns, conditions)
    _doubt_statuses_and_types(draft, columns)

    lines = [setting("user", events.user.column.name), setting("item", events.item.column.name)]
    if time := _time(draft, columns):
        lines += _time_settings(time)
    elif order := _order(events.user.column, columns):
        lines.append(setting("order", order.name))
        draft.doubts.append(f"That {order.name} rises along each user's events.")
        columns = [column for column in columns if column is not order]
    lines += _value(columns)
    if basket := _basket(log, columns):
        lines.append(setting("basket", basket))

    computed = []
    money, quantity = _money(log, columns)
    needs_a_query = bool(conditions or log.join)
    if money and not quantity:
        lines.append(setting("amount", money.name))
    elif money and quantity and needs_a_query:
        amount = free_name("amount", log)
        product = f"{as_number(draft.database, money)} * {as_number(draft.database, quantity)}"
        computed.append(f"{product} AS {draft.database.quote(amount)}")
        lines.append(setting("amount", amount))
    elif money and quantity:
        draft.doubts.append(f"`amount`: it seems to be {money.name} * {quantity.name}, which needs a `query`.")
    if cursor := cursor_column(draft.database, log, [column for column in columns if column is not time]):
        lines.append(comment("With a cursor, a refresh reads only the new rows."))
        lines.append(comment("Edits and deletions then wait for the next training, or for `recmill refresh --full`."))
        lines.append(setting("cursor", cursor.name))
    return ["", "[interactions]  # who did what", _source(draft, log, computed, conditions), *lines]


def _source(draft: Draft, log: SampledTable, computed: list[str], conditions: list[Condition]) -> str:
    if not computed and not conditions:
        return setting("query", log.join.query) if log.join else setting("table", log.name)
    query = f"SELECT {', '.join(['t.*', *computed])} FROM {from_clause(draft.database, log)}"
    if conditions:
        query += f" WHERE {all_of(conditions)}"
    return setting("query", query)


def _doubt_statuses_and_types(draft: Draft, columns: list[SampledColumn]) -> None:
    for column in columns:
        name = column.name
        if is_status(column) and len(column.distinct) > 1:
            draft.doubts.append(f"Whether every {name} should count. If not, filter the events in a `query`.")
        elif hints(name, "type|action|event|kind") and 1 < len(column.distinct) <= _MOST_EVENT_TYPES:
            draft.doubts.append(f"Whether {name} tells strong events from weak. If so, set `type` and `weights`.")


def _time(draft: Draft, columns: list[SampledColumn]) -> SampledColumn | None:
    def unlikeliness(column: SampledColumn) -> tuple[bool, bool, bool]:
        comes_afterwards = hints(column.name, "updated|modified|shipped|deleted|delivered")
        return is_load_time(column), comes_afterwards, not hints(column.name, TIME)

    times = sorted(filter(is_time, columns), key=unlikeliness)
    if not times:
        return None
    time = times[0]
    if len(times) > 1 and unlikeliness(times[1]) == unlikeliness(time):
        draft.doubts.append(f"That {time.name} is the time of an event, and not {times[1].name}.")
    return time


def _time_settings(time: SampledColumn) -> list[str]:
    lines = [setting("time", time.name)]
    if not is_clear_time(time):
        lines.append(comment(setting("time_format", "%d/%m/%Y", f"needed: {time.texts[0]} can be read in two ways")))
    return lines


def _order(user: SampledColumn, columns: list[SampledColumn]) -> SampledColumn | None:
    """A column that numbers each user's events."""
    for column in columns:
        says_no_more = all(hints(word, f"{_SEQUENCE}|{_POSITION}|{_OF_EVENTS}") for word in words_of(column.name))
        values = as_numbers(column)
        if not says_no_more or values is None or not are_whole(values):
            continue
        steps = len(set(zip(user.values.to_pylist(), column.values.to_pylist(), strict=True)))
        if hints(column.name, _SEQUENCE) and steps > len(user.distinct):
            return column
        # A position may be a place on a page, but then one user has the same one many times.
        if hints(column.name, _POSITION) and steps >= _DISTINCT_POSITIONS * len(user.values):
            return column
    return None


def _value(columns: list[SampledColumn]) -> list[str]:
    """Ratings if there are any, else a count."""
    remark = '"implicit" for counts, "ratings" for stars'
    for column in columns:
        if value_kind(column) == "ratings":
            return [setting("value", column.name), setting("feedback", "ratings", remark), *_unrated(column)]
    for column in columns:
        if value_kind(column) == "implicit":
            return [setting("value", column.name), setting("feedback", "implicit", remark)]
    for column in columns:
        if is_count(column):
            guess = "looks like a count; remove it if it is not"
            return [setting("value", column.name, guess), setting("feedback", "implicit")]
    return []


def _unrated(column: SampledColumn) -> list[str]:
    ratings = as_numbers(column)
    if ratings is not None and (ratings == 0).mean() > 0.3 and ratings.max() > 1:
        return [setting("unrated", 0, "so many zeros probably mean seen, not rated")]
    return []


def _basket(log: SampledTable, columns: list[SampledColumn]) -> str | None:
    if log.join:
        return log.join.link
    for column in columns:
        # `order_no` names a basket, and `order_total` does not.
        says_no_more = all(hints(word, f"{BASKET}|id|no|nr|number|uuid|key|ref") for word in words_of(column.name))
        if hints(column.name, BASKET) and says_no_more and not is_time(column):
            return column.name
    return None


def _money(log: SampledTable, columns: list[SampledColumn]) -> tuple[SampledColumn | None, SampledColumn | None]:
    """A line's total; or a price, and the quantity to multiply it by."""
    columns = [column for column in columns if column in log.own_columns]  # an order's total is not its line's
    numeric = [column for column in columns if as_numbers(column) is not None]
    numeric = [column for column in numeric if not hints(column.name, "tax|vat|discount|shipping|refund|refunded|id")]
    sums = [column for column in numeric if not value_kind(column)]
    totals = [column for column in sums if hints(column.name, "total|subtotal|amount|revenue|spend|spent|paid")]
    if totals:
        return min(totals, key=lambda column: hints(column.name, BASKET)), None  # `line_total` before `order_total`
    prices = (column for column in sums if hints(column.name, "price"))
    quantities = (column for column in numeric if hints(column.name, "quantity|qty|units") and value_kind(column))
    return next(prices, None), next(quantities, None)
