"""The [interactions] section of a first config."""

from ..dialects.names import BASKET, TIME, hints, words_of
from .conditions import all_of, as_number, counted_events, from_clause, is_status, meaning_of
from .config_text import comment, setting
from .draft import Draft, free_name
from .event_tables import Reading
from .guessing import as_numbers, is_clear_time, is_count, is_time, value_kind
from .sampling import SampledColumn, SampledTable


def events_section(draft: Draft, reading: Reading) -> list[str]:
    log, others = reading.log, reading.others
    conditions = counted_events(draft.database, log, others)
    if conditions:
        draft.doubts.append(f"That events count only if {meaning_of(conditions)}.")
    others = [column for column in others if column not in [condition.column for condition in conditions]]
    for column in others:
        if is_status(column) and len(column.distinct) > 1:
            draft.doubts.append(f"Whether every {column.name} should count. If not, filter the events in a `query`.")
        elif hints(column.name, "type|action|event|kind") and 1 < len(column.distinct) <= 12:
            draft.doubts.append(
                f"Whether {column.name} tells strong events from weak. If so, set `type` and `weights`."
            )

    lines = [setting("user", reading.user.column.name), setting("item", reading.item.column.name)]
    lines += _time(draft, others)
    lines += _value(others)
    if basket := _basket(log, others):
        lines.append(setting("basket", basket))
    selected = ["t.*"]
    money, quantity = _money(log, others)
    if money and not quantity:
        lines.append(setting("amount", money.name))
    elif money and quantity and (conditions or log.join):
        amount = free_name("amount", log)
        product = f"{as_number(draft.database, money)} * {as_number(draft.database, quantity)}"
        selected.append(f"{product} AS {draft.database.quote(amount)}")
        lines.append(setting("amount", amount))
    elif money and quantity:
        draft.doubts.append(f"`amount`: it seems to be {money.name} * {quantity.name}, which needs a `query`.")

    source = setting("query", log.join.query) if log.join else setting("table", log.name)
    if conditions or len(selected) > 1:
        where = f" WHERE {all_of(conditions)}" if conditions else ""
        source = setting("query", f"SELECT {', '.join(selected)} FROM {from_clause(draft.database, log)}{where}")
    return ["", "[interactions]  # who did what", source, *lines]


def _time(draft: Draft, columns: list[SampledColumn]) -> list[str]:
    def unlikeliness(column: SampledColumn) -> tuple[bool, bool]:
        return hints(column.name, "updated|modified|shipped|deleted|delivered"), not hints(column.name, TIME)

    times = sorted(filter(is_time, columns), key=unlikeliness)
    if not times:
        return []
    time = times[0]
    if len(times) > 1 and unlikeliness(times[1]) == unlikeliness(time):
        draft.doubts.append(f"That {time.name} is the time of an event, and not {times[1].name}.")
    if is_clear_time(time):
        return [setting("time", time.name)]
    hint = comment(f'time_format = "%d/%m/%Y"  # needed: {time.texts[0]} can be read in two ways')
    return [setting("time", time.name), hint]


def _value(columns: list[SampledColumn]) -> list[str]:
    value = max(filter(value_kind, columns), key=lambda column: value_kind(column) == "ratings", default=None)
    if value is None:
        if not (count := next(filter(is_count, columns), None)):
            return []
        remark = "looks like a count; remove it if it is not"
        return [setting("value", count.name, remark), setting("feedback", "implicit")]
    kind = value_kind(value)
    ratings = as_numbers(value)
    lines = [setting("value", value.name), setting("feedback", kind, '"implicit" for counts, "ratings" for stars')]
    if kind == "ratings" and ratings is not None and (ratings == 0).mean() > 0.3 and ratings.max() > 1:
        lines.append(setting("unrated", 0, "so many zeros probably mean seen, not rated"))
    return lines


def _basket(log: SampledTable, columns: list[SampledColumn]) -> str | None:
    if log.join:
        return log.join.link
    for column in columns:
        rest = [word for word in words_of(column.name) if not hints(word, f"{BASKET}|id|no|nr|number|uuid|key|ref")]
        if hints(column.name, BASKET) and not rest and not is_time(column):
            return column.name
    return None


def _money(log: SampledTable, columns: list[SampledColumn]) -> tuple[SampledColumn | None, SampledColumn | None]:
    """A line's total; or a price, and the quantity to multiply it by."""
    own = log.columns[: log.join.line_columns] if log.join else log.columns  # an order's total is not its line's
    figures = [column for column in columns if column in own and as_numbers(column) is not None]
    figures = [column for column in figures if not hints(column.name, "tax|vat|discount|shipping|refund|refunded|id")]
    quantity = next((c for c in figures if hints(c.name, "quantity|qty|units") and value_kind(c)), None)
    figures = [column for column in figures if not value_kind(column)]
    totals = [column for column in figures if hints(column.name, "total|subtotal|amount|revenue|spend|spent|paid")]
    if totals:
        return min(totals, key=lambda column: hints(column.name, BASKET)), None
    return next((column for column in figures if hints(column.name, "price")), None), quantity
