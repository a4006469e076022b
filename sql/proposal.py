"""From a survey of a database to a commented config."""

from dataclasses import dataclass, field
from typing import Any

from ..core.data.columns import is_text
from ..core.errors import InputError
from ..core.linalg.cholesky import cholmod_installed
from .conditions import Condition, as_number, availability, counted_events, from_clause, is_operational, is_status
from .config_text import comment, setting
from .database import Database
from .event_tables import OTHER, WORDS, Ids, Reading, Role, coverage, id_columns, readings
from .guessing import as_numbers, could_be_id, feature_of, is_clear_time, is_count, is_sensitive, is_time, value_kind
from .names import BASKET, TAG, TIME, hints, words_of
from .survey import Seen, Surveyed, survey

_CLOSE_CALL = 4.0  # in the points of `Reading.plausibility`


@dataclass
class _Draft:
    database: Database
    ids: Ids
    unused: dict[str, str]  # the reason, by the table's name
    doubts: list[str] = field(default_factory=list)


def propose(database: Database, name: str, address: str, schema: str | None) -> str:
    found = survey(database, schema)
    ids = {table: id_columns(table) for table in found.tables}
    ranked = readings(database, ids)
    if not ranked:
        reasons = found.unusable | {table.name: "it lacks two columns of repeated ids" for table in found.tables}
        listed = "".join(f"\n  {table}: {reason}" for table, reason in list(reasons.items())[:40])
        raise InputError(
            "No table looks like events, with a user and an item in each row. Write the config by hand."
            + (listed or " There are no tables.")
        )
    best = ranked[0]
    described = [role.table.name for role in (best.user, best.item) if role.table]
    spare = [table for table in found.tables if table.name not in (*best.log.spans, *described)]
    draft = _Draft(database, ids, found.unusable | {table.name: "no ids of the users or items" for table in spare})
    _note_rivals(draft, ranked)

    lines = ["# Written by `recmill init` from a sample of the data. Read it over, then run `recmill check`."]
    lines += [setting("name", name, "the prefix of every table that recmill writes"), setting("database", address)]
    if not database.TAKES_OUTPUT:
        lines.append(setting("output_database", f"sqlite:///{name}_lists.db", "this source cannot take output"))
    lines += _interactions(draft, best)
    lines += _side(draft, "item", best, spare)
    lines += _side(draft, "user", best, spare)
    if best.of_people:
        lines += _not_themselves(database, best)
    lines += ["", "# With no [models] section, recmill chooses the models itself.", "[output]", "top_n = 10"]
    if draft.doubts:
        lines += ["", "# Unsure of:", *(comment(f"- {doubt}") for doubt in draft.doubts)]
    if draft.unused:
        lines += ["", "# Not used:", *(comment(f"- {table}: {reason}") for table, reason in draft.unused.items())]
    return "\n".join([*lines, ""])


def _note_rivals(draft: _Draft, ranked: list[Reading]) -> None:
    best = ranked[0]
    user, item = best.user.column.name, best.item.column.name
    if not best.of_people and min(best.user.evidence, best.item.evidence) <= 0:
        draft.doubts.append(f"That {user} holds the users and {item} the items.")
    rival = next((reading for reading in ranked if reading.log.name != best.log.name), None)
    if rival and rival.plausibility > best.plausibility - _CLOSE_CALL:
        draft.doubts.append(f"That the events are in {best.log.name}, and not in {rival.log.name}.")


def _interactions(draft: _Draft, reading: Reading) -> list[str]:
    log, others = reading.log, reading.others
    conditions = counted_events(draft.database, log, others)
    if conditions:
        draft.doubts.append(f"That events count only if {_meaning(conditions)}.")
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
        amount = _free_name("amount", log)
        product = f"{as_number(draft.database, money)} * {as_number(draft.database, quantity)}"
        selected.append(f"{product} AS {draft.database.quote(amount)}")
        lines.append(setting("amount", amount))
    elif money and quantity:
        draft.doubts.append(f"`amount`: it seems to be {money.name} * {quantity.name}, which needs a `query`.")

    source = setting("query", log.join.query) if log.join else setting("table", log.name)
    if conditions or len(selected) > 1:
        where = f" WHERE {_all_of(conditions)}" if conditions else ""
        source = setting("query", f"SELECT {', '.join(selected)} FROM {from_clause(draft.database, log)}{where}")
    return ["", "[interactions]  # who did what", source, *lines]


def _time(draft: _Draft, columns: list[Seen]) -> list[str]:
    def unlikeliness(column: Seen) -> tuple[bool, bool]:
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


def _value(columns: list[Seen]) -> list[str]:
    value = max(filter(value_kind, columns), key=lambda column: value_kind(column) == "ratings", default=None)
    if value is None:
        if not (count := next(filter(is_count, columns), None)):
            return []
        remark = "looks like a count; remove it if it is not"
        return [setting("value", count.name, remark), setting("feedback", "implicit")]
    kind, ratings = value_kind(value), as_numbers(value)
    lines = [setting("value", value.name), setting("feedback", kind, '"implicit" for counts, "ratings" for stars')]
    if kind == "ratings" and ratings is not None and (ratings == 0).mean() > 0.3 and ratings.max() > 1:
        lines.append(setting("unrated", 0, "so many zeros probably mean seen, not rated"))
    return lines


def _basket(log: Surveyed, columns: list[Seen]) -> str | None:
    if log.join:
        return log.join.link
    for column in columns:
        rest = [word for word in words_of(column.name) if not hints(word, f"{BASKET}|id|no|nr|number|uuid|key|ref")]
        if hints(column.name, BASKET) and not rest and not is_time(column):
            return column.name
    return None


def _money(log: Surveyed, columns: list[Seen]) -> tuple[Seen | None, Seen | None]:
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


def _not_themselves(database: Database, reading: Reading) -> list[str]:
    people = reading.item
    name = f"t.{database.quote((people.key or people.column).name)}"
    pairs = f"{name} AS {database.quote('user_id')}, {name} AS {database.quote('item_id')}"
    query = f"SELECT DISTINCT {pairs} FROM {from_clause(database, people.table or reading.log)}"
    return ["", "[rules]", setting("exclude", {"query": query}, "no one is offered themselves")]


def _side(draft: _Draft, role: str, reading: Reading, spare: list[Surveyed]) -> list[str]:
    roles = {"user": reading.user, "item": reading.item}
    own = roles[role]
    lines, features = [], []
    if own.table and own.key:
        # People are as private when they are the items.
        lines, features = _catalogue(draft, "user" if reading.of_people else role, own.table, own.key)
    lines += _long_tables(draft, role, own, roles[OTHER[role]], spare)
    if not lines:
        return []
    if features:
        lines += ["", f"[{role}s.features]", *features]
    return ["", f"[{role}s]", *lines]


def _long_tables(draft: _Draft, role: str, own: Role, other: Role, spare: list[Surveyed]) -> list[str]:
    """Tag tables, and a similarity."""

    def is_ours(column: Seen) -> bool:
        fit = coverage(column, own.key or own.column)
        if not fit or hints(column.name, WORDS[OTHER[role]][0]) or hints(column.name, TAG):
            return False
        is_named = hints(column.name, WORDS[role][0]) or column.name == own.column.name
        return is_named or fit >= coverage(column, other.key or other.column)

    tag_tables: list[dict[str, Any]] = []
    links: dict[str, Any] = {}
    for table in spare:
        keys = list(filter(is_ours, draft.ids[table]))
        if not keys:
            continue
        rest = [column for column in table.columns if column not in keys]
        is_pairs = len(keys) == 2 and len(rest) <= 2 and not any(hints(column.name, TAG) for column in rest)
        if len(keys) == 1 and (tag := _tag(role, table, keys[0])):
            tag_tables.append({"table": table.name, "id": keys[0].name, "tag": tag.name})
            draft.unused.pop(table.name, None)
        elif is_pairs and not links:
            links = {"table": table.name, "left": keys[0].name, "right": keys[1].name}
            if weight := next((c for c in rest if hints(c.name, "weight|score|similarity|strength")), None):
                links["value"] = weight.name
            draft.unused.pop(table.name, None)
        elif table.name in draft.unused:
            why = "there can be only one similarity" if is_pairs else "no column looks like tags"
            draft.unused[table.name] = f"{keys[0].name} holds {role} ids, but {why}. A `query` could join it"
    lines = [setting("tag_tables", tag_tables)] if tag_tables else []
    if links and cholmod_installed():
        lines.append(setting("similarity", links))
    elif links:
        lines.append(comment(setting("similarity", links, "needs the cholmod extra")))
    return lines


def _tag(role: str, table: Surveyed, key: Seen) -> Seen | None:
    columns = [c for c in table.columns if c is not key and len(c.distinct) > 1 and not is_time(c)]
    columns = [c for c in columns if not is_sensitive(c) and not is_operational(c, role)]
    is_tag_table = hints(table.name, TAG)
    named = [column for column in columns if hints(column.name, TAG)]
    if named and (is_tag_table or len(table.columns) <= 4):
        return named[0]
    if key.is_unique or len(table.columns) > 4:
        return None
    words = [column for column in columns if as_numbers(column) is None and feature_of(column, role)[0]]
    return next((column for column in words if is_tag_table or not could_be_id(column)), None)


def _catalogue(draft: _Draft, role: str, table: Surveyed, key: Seen) -> tuple[list[str], list[str]]:
    """The section's lines, and those of its features."""
    columns = [column for column in table.columns if column is not key]
    conditions = availability(draft.database, table, columns, role)
    lines = [setting("table", table.name), setting("id", key.name)]
    if len(conditions) == 1 and conditions[0].is_plain:
        lines.append(setting("available", conditions[0].column.name))
    elif conditions:
        available = _free_name("available", table)
        flag = f"CASE WHEN {_all_of(conditions)} THEN 1 ELSE 0 END AS {draft.database.quote(available)}"
        lines[0] = setting("query", f"SELECT t.*, {flag} FROM {from_clause(draft.database, table)}")
        lines.append(setting("available", available))
    if conditions and (role == "user" or len(conditions) > 1 or not conditions[0].is_plain):
        doubt = f"That a row of {table.name} is published only if {_meaning(conditions)}."
        if doubt not in draft.doubts:
            draft.doubts.append(doubt)
    columns = [column for column in columns if column not in [condition.column for condition in conditions]]

    for column in columns:
        is_start = hints(column.name, "created|listed|added|joined|registered|signup|signed")
        if is_start and is_time(column) and is_clear_time(column):
            lines.append(setting("created", column.name))
            columns.remove(column)
            break
    kinds = {column: feature_of(column, role) for column in columns}
    kinds |= {column: (None, "says nothing of taste") for column in columns if is_operational(column, role)}
    titles = [column for column in columns if hints(column.name, "title|name") and is_text(column.values)]
    titles += [column for column in columns if kinds[column][0] == "text"]
    if role == "item" and titles:
        lines.append(setting("label", titles[0].name, "shown in reports"))
    features = [
        setting(column.name, kind) if kind else comment(f'"{column.name}" is left out: {why_not}')
        for column, (kind, why_not) in kinds.items()
    ]
    return lines, features


def _all_of(conditions: list[Condition]) -> str:
    return " AND ".join(condition.sql for condition in conditions)


def _meaning(conditions: list[Condition]) -> str:
    return ", and ".join(condition.meaning for condition in conditions)


def _free_name(name: str, table: Surveyed) -> str:
    while any(column.name.lower() == name for column in table.columns):
        name = f"computed_{name}"
    return name
