"""From a sample of a database to a commented config."""

from ...core.errors import InputError
from ..dialects.database import Database
from .conditions import from_clause
from .config_text import comment, setting
from .draft import Draft
from .event_section import events_section
from .event_tables import TELLING_NAME, EventTable, event_tables, id_columns
from .list_sections import list_sections
from .sampling import DatabaseSample, sample_tables
from .side_section import side_section

_CLOSE_CALL = TELLING_NAME  # in the points of `EventTable.plausibility`
_MOST_TABLES_NAMED = 40  # in an error


def propose(database: Database, name: str, address: str, schema: str | None) -> str:
    """The text of a config called `name`, whose `database` is `address`."""
    sample = sample_tables(database, schema)
    ids = {table: id_columns(table) for table in sample.tables}
    ranked = event_tables(database, ids)
    if not ranked:
        raise _no_events(sample)
    best = ranked[0]
    catalogues = [role.table.name for role in (best.user, best.item) if role.table]
    spare = [table for table in sample.tables if table.name not in (*best.log.spans, *catalogues)]
    unused = sample.unusable | {table.name: "no ids of the users or items" for table in spare}
    draft = Draft(database, ids, unused)
    _note_rivals(draft, ranked)

    lines = ["# Written by `recmill init` from a sample of the data. Read it over, then run `recmill check`."]
    lines += [setting("name", name, "the prefix of every table that recmill writes"), setting("database", address)]
    if not database.TAKES_OUTPUT:
        lines.append(setting("output_database", f"sqlite:///{name}_lists.db", "this source cannot take output"))
    lines += events_section(draft, best)
    lines += side_section(draft, "item", best, spare)
    lines += side_section(draft, "user", best, spare)
    if best.of_people and not best.item.table:  # with a table, a run sees that users are items
        lines += _not_themselves(database, best)
    lines += ["", "# With no [models] section, recmill chooses the models itself.", "[output]", "top_n = 10"]
    lines += list_sections(best)
    if draft.doubts:
        lines += ["", "# Unsure of:", *(comment(f"- {doubt}") for doubt in draft.doubts)]
    if draft.unused:
        lines += ["", "# Not used:", *(comment(f"- {table}: {reason}") for table, reason in draft.unused.items())]
    return "\n".join([*lines, ""])


def _no_events(sample: DatabaseSample) -> InputError:
    message = "No table looks like events, with a user and an item in each row. Write the config by hand."
    reasons = sample.unusable | {table.name: "it lacks two columns of repeated ids" for table in sample.tables}
    if not reasons:
        return InputError(f"{message} There are no tables.")
    lines = [f"  {table}: {reason}" for table, reason in reasons.items()]
    return InputError("\n".join([message, *lines[:_MOST_TABLES_NAMED]]))


def _note_rivals(draft: Draft, ranked: list[EventTable]) -> None:
    best = ranked[0]
    if not best.of_people and min(best.user.evidence, best.item.evidence) <= 0:
        draft.doubts.append(f"That {best.user.column.name} holds the users and {best.item.column.name} the items.")
    rival = next((other for other in ranked if other.log.name != best.log.name), None)
    if rival and rival.plausibility > best.plausibility - _CLOSE_CALL:
        draft.doubts.append(f"That the events are in {best.log.name}, and not in {rival.log.name}.")


def _not_themselves(database: Database, events: EventTable) -> list[str]:
    """A rule for who follows whom, where no table lists the people."""
    people = events.item
    name = f"t.{database.quote(people.ids.name)}"
    pairs = f"{name} AS {database.quote('user_id')}, {name} AS {database.quote('item_id')}"
    query = f"SELECT DISTINCT {pairs} FROM {from_clause(database, events.log)}"
    return ["", "[rules]", setting("exclude", {"query": query}, "no one is offered themselves")]
