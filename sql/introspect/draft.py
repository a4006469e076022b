"""A config in the making."""

from dataclasses import dataclass, field

from ..dialects.database import Database
from .event_tables import IdColumns
from .sampling import SampledTable


@dataclass
class Draft:
    database: Database
    id_columns: IdColumns
    unused: dict[str, str]  # the reason, by the table's name
    doubts: list[str] = field(default_factory=list)


def free_name(name: str, table: SampledTable) -> str:
    """For a computed column, beside all of the table's own."""
    while any(column.name.lower() == name for column in table.columns):
        name = f"computed_{name}"
    return name
