"""The [items] and [users] sections of a first config."""

from ...core.data.parsing.columns import is_text
from ...core.linalg.cholesky import cholmod_installed
from ..dialects.names import TAG, hints, words_of
from .conditions import Condition, all_of, availability, from_clause, is_operational, meaning_of, untested
from .config_text import comment, setting
from .draft import Draft, free_name
from .event_tables import ID_WORDS, OTHER_ROLE, EventTable, Role, coverage
from .features import FeatureEntry, LeftOut, feature_of
from .guessing import as_numbers, could_be_id, is_clear_time, is_sensitive, is_time
from .sampling import SampledColumn, SampledTable

_MEAN_VARIANTS = 12  # at most; a parent with more items is a category
_NARROW = 4  # columns, at most, in a table that holds only tags or pairs


def side_section(draft: Draft, role: str, events: EventTable, spare: list[SampledTable]) -> list[str]:
    """`spare` are the tables that are neither the events nor a catalogue."""
    roles = {"user": events.user, "item": events.item}
    ours = roles[role]
    lines: list[str] = []
    features: list[str] = []
    if ours.table and ours.key:
        # People are as private when they are the items.
        lines, features = _catalogue(draft, "user" if events.of_people else role, ours.table, ours.key)
    lines += _long_tables(draft, role, roles, spare)
    if not lines:
        return []
    if features:
        lines += ["", f"[{role}s.features]", *features]
    return ["", f"[{role}s]", *lines]


def _catalogue(draft: Draft, role: str, table: SampledTable, key: SampledColumn) -> tuple[list[str], list[str]]:
    """The section's lines, and those of its features."""
    columns = [column for column in table.columns if column is not key]
    conditions = availability(draft.database, table, columns, role)
    lines = _source(draft, role, table, key, conditions)
    columns = untested(columns, conditions)

    if created := next(filter(_is_creation_time, columns), None):
        lines.append(setting("created", created.name))
        columns.remove(created)

    if role == "item" and (parent := next(filter(_names_product, columns), None)):
        lines.append(setting("variant_of", parent.name))
        draft.doubts.append(f"That items with the same {parent.name} are sizes or editions of one product.")
        columns.remove(parent)

    features = {column: _feature(column, role) for column in columns}
    titles = [column for column in columns if hints(column.name, "title|name") and is_text(column.values)]
    titles += [column for column in columns if features[column] == "text"]
    if role == "item" and titles:
        lines.append(setting("label", titles[0].name, "shown in reports"))
    return lines, [_feature_line(column.name, feature) for column, feature in features.items()]


def _source(draft: Draft, role: str, table: SampledTable, key: SampledColumn, conditions: list[Condition]) -> list[str]:
    """The lines for the table or query, its id, and who or what is available."""
    whole_table = [setting("table", table.name), setting("id", key.name)]
    if not conditions:
        return whole_table
    is_one_flag = len(conditions) == 1 and conditions[0].is_plain
    doubt = f"That a row of {table.name} is published only if {meaning_of(conditions)}."
    if (role == "user" or not is_one_flag) and doubt not in draft.doubts:
        draft.doubts.append(doubt)
    if is_one_flag:
        return [*whole_table, setting("available", conditions[0].column.name)]
    available = free_name("available", table)
    flag = f"CASE WHEN {all_of(conditions)} THEN 1 ELSE 0 END AS {draft.database.quote(available)}"
    query = f"SELECT t.*, {flag} FROM {from_clause(draft.database, table)}"
    return [setting("query", query), setting("id", key.name), setting("available", available)]


def _names_product(column: SampledColumn) -> bool:
    words = words_of(column.name)
    says_no_more = all(hints(word, "parent|variant|of|id|sku|product|item|code") for word in words)
    is_shared = _MEAN_VARIANTS * len(column.distinct) >= len(column.texts) > len(column.distinct)
    return hints(column.name, "parent") and says_no_more and is_shared


def _is_creation_time(column: SampledColumn) -> bool:
    is_named = hints(column.name, "created|listed|added|joined|registered|signup|signed")
    return is_named and is_time(column) and is_clear_time(column)


def _feature(column: SampledColumn, role: str) -> FeatureEntry | LeftOut:
    return LeftOut("says nothing of taste") if is_operational(column, role) else feature_of(column, role)


def _feature_line(name: str, feature: FeatureEntry | LeftOut) -> str:
    if isinstance(feature, LeftOut):
        return comment(f'"{name}" is left out: {feature.reason}')
    return setting(name, feature)


def _long_tables(draft: Draft, role: str, roles: dict[str, Role], spare: list[SampledTable]) -> list[str]:
    """Tag tables, and a similarity."""
    tag_tables = []
    similarity = None
    for table in spare:
        keys = [column for column in draft.id_columns[table] if _holds_ids_of(role, column, roles)]
        if not keys:
            continue
        rest = [column for column in table.columns if column not in keys]
        is_pairs = len(keys) == 2 and len(table.columns) <= _NARROW and not any(hints(each.name, TAG) for each in rest)
        if len(keys) == 1 and (tag := _tag_column(role, table, keys[0])):
            tag_tables.append({"table": table.name, "id": keys[0].name, "tag": tag.name})
            draft.unused.pop(table.name, None)
        elif is_pairs and not similarity:
            similarity = {"table": table.name, "left": keys[0].name, "right": keys[1].name}
            weights = [column for column in rest if hints(column.name, "weight|score|similarity|strength")]
            if weights:
                similarity["value"] = weights[0].name
            draft.unused.pop(table.name, None)
        elif table.name in draft.unused:
            why = "there can be only one similarity" if is_pairs else "no column looks like tags"
            draft.unused[table.name] = f"{keys[0].name} holds {role} ids, but {why}. A `query` could join it"

    lines = [setting("tag_tables", tag_tables)] if tag_tables else []
    if similarity and cholmod_installed():
        lines.append(setting("similarity", similarity))
    elif similarity:
        lines.append(comment(setting("similarity", similarity, "needs the cholmod extra")))
    return lines


def _holds_ids_of(role: str, column: SampledColumn, roles: dict[str, Role]) -> bool:
    other_role = OTHER_ROLE[role]
    covered = coverage(column, roles[role].ids)
    if not covered or hints(column.name, ID_WORDS[other_role]) or hints(column.name, TAG):
        return False
    is_named = hints(column.name, ID_WORDS[role]) or column.name == roles[role].column.name
    return is_named or covered >= coverage(column, roles[other_role].ids)


def _tag_column(role: str, table: SampledTable, key: SampledColumn) -> SampledColumn | None:
    def is_usable(column: SampledColumn) -> bool:
        if column is key or len(column.distinct) < 2:
            return False
        return not (is_time(column) or is_sensitive(column) or is_operational(column, role))

    columns = list(filter(is_usable, table.columns))
    is_tag_table = hints(table.name, TAG)
    is_narrow = len(table.columns) <= _NARROW
    named = [column for column in columns if hints(column.name, TAG)]
    if named and (is_tag_table or is_narrow):
        return named[0]
    if key.is_unique or not is_narrow:
        return None
    for column in columns:
        holds_words = as_numbers(column) is None and not isinstance(feature_of(column, role), LeftOut)
        if holds_words and (is_tag_table or not could_be_id(column)):
            return column
    return None
