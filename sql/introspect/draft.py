"""A config in the making."""

from dataclasses import dataclass, field

from ..dialects.database import Database
from .event_tables import Ids
from .sampling import SampledTable


@dataclass
class Draft:
    database: Database
    ids: Ids
    unused: dict[str, str]  # the reason, by the table's name
    doubts: list[str] = field(default_factory=list)


def free_name(name: str, table: SampledTable) -> str:
    while any(column.name.lower() == name for column in table.columns):
        name = f"computed_{name}"
    return name
