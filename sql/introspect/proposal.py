"""From a survey of a database to a commented config."""

from ...core.errors import InputError
from ..dialects.database import Database
from .conditions import from_clause
from .config_text import comment, setting
from .draft import Draft
from .event_section import events_section
from .event_tables import Reading, id_columns, readings
from .sampling import sample_tables
from .side_section import side_section

_CLOSE_CALL = 4.0  # in the points of `Reading.plausibility`


def propose(database: Database, name: str, address: str, schema: str | None) -> str:
    found = sample_tables(database, schema)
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
    draft = Draft(database, ids, found.unusable | {table.name: "no ids of the users or items" for table in spare})
    _note_rivals(draft, ranked)

    lines = ["# Written by `recmill init` from a sample of the data. Read it over, then run `recmill check`."]
    lines += [setting("name", name, "the prefix of every table that recmill writes"), setting("database", address)]
    if not database.TAKES_OUTPUT:
        lines.append(setting("output_database", f"sqlite:///{name}_lists.db", "this source cannot take output"))
    lines += events_section(draft, best)
    lines += side_section(draft, "item", best, spare)
    lines += side_section(draft, "user", best, spare)
    if best.of_people:
        lines += _not_themselves(database, best)
    lines += ["", "# With no [models] section, recmill chooses the models itself.", "[output]", "top_n = 10"]
    if draft.doubts:
        lines += ["", "# Unsure of:", *(comment(f"- {doubt}") for doubt in draft.doubts)]
    if draft.unused:
        lines += ["", "# Not used:", *(comment(f"- {table}: {reason}") for table, reason in draft.unused.items())]
    return "\n".join([*lines, ""])


def _note_rivals(draft: Draft, ranked: list[Reading]) -> None:
    best = ranked[0]
    user, item = best.user.column.name, best.item.column.name
    if not best.of_people and min(best.user.evidence, best.item.evidence) <= 0:
        draft.doubts.append(f"That {user} holds the users and {item} the items.")
    rival = next((reading for reading in ranked if reading.log.name != best.log.name), None)
    if rival and rival.plausibility > best.plausibility - _CLOSE_CALL:
        draft.doubts.append(f"That the events are in {best.log.name}, and not in {rival.log.name}.")


def _not_themselves(database: Database, reading: Reading) -> list[str]:
    people = reading.item
    name = f"t.{database.quote((people.key or people.column).name)}"
    pairs = f"{name} AS {database.quote('user_id')}, {name} AS {database.quote('item_id')}"
    query = f"SELECT DISTINCT {pairs} FROM {from_clause(database, people.table or reading.log)}"
    return ["", "[rules]", setting("exclude", {"query": query}, "no one is offered themselves")]
