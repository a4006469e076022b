"""The [items] and [users] sections of a first config."""

from typing import Any

from ...core.data.parsing.columns import is_text
from ...core.linalg.cholesky import cholmod_installed
from ..dialects.names import TAG, hints
from .conditions import all_of, availability, from_clause, is_operational, meaning_of
from .config_text import comment, setting
from .draft import Draft, free_name
from .event_tables import OTHER, WORDS, Reading, Role, coverage
from .guessing import as_numbers, could_be_id, feature_of, is_clear_time, is_sensitive, is_time
from .sampling import SampledColumn, SampledTable


def side_section(draft: Draft, role: str, reading: Reading, spare: list[SampledTable]) -> list[str]:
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


def _long_tables(draft: Draft, role: str, own: Role, other: Role, spare: list[SampledTable]) -> list[str]:
    """Tag tables, and a similarity."""

    def is_ours(column: SampledColumn) -> bool:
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


def _tag(role: str, table: SampledTable, key: SampledColumn) -> SampledColumn | None:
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


def _catalogue(draft: Draft, role: str, table: SampledTable, key: SampledColumn) -> tuple[list[str], list[str]]:
    """The section's lines, and those of its features."""
    columns = [column for column in table.columns if column is not key]
    conditions = availability(draft.database, table, columns, role)
    lines = [setting("table", table.name), setting("id", key.name)]
    if len(conditions) == 1 and conditions[0].is_plain:
        lines.append(setting("available", conditions[0].column.name))
    elif conditions:
        available = free_name("available", table)
        flag = f"CASE WHEN {all_of(conditions)} THEN 1 ELSE 0 END AS {draft.database.quote(available)}"
        lines[0] = setting("query", f"SELECT t.*, {flag} FROM {from_clause(draft.database, table)}")
        lines.append(setting("available", available))
    if conditions and (role == "user" or len(conditions) > 1 or not conditions[0].is_plain):
        doubt = f"That a row of {table.name} is published only if {meaning_of(conditions)}."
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
