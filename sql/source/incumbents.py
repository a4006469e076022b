"""Reading another recommender's lists."""

from datetime import datetime

from ...core.data.any_dataset import AnyDataset
from ...core.recommend.given_lists import GivenLists
from ...core.settings import Clock, fold
from ..dialects.database import Database
from .reading import Reader, reading
from .settings import Incumbent


def incumbent_columns(reader: Reader, name: str, table: Incumbent) -> list[str]:
    """Item and position, then the user if it has any. Raises if one is missing."""
    where = f"models.{name}"
    has_users = table.user or "user_id" in (fold(str(column)) for column in reader.describe(where, table))
    columns = [table.item, table.position, *([table.user or "user_id"] if has_users else [])]
    reader.columns(where, table, columns)
    return columns


def read_incumbent(
    database: Database, clock: Clock, name: str, table: Incumbent, data: AnyDataset, as_of: datetime
) -> GivenLists:
    with reading(database, as_of, clock) as reader:
        items, positions, *users = reader.read(f"models.{name}", table, incumbent_columns(reader, name, table))
    return GivenLists.of(data, users[0] if users else None, items, positions, f"models.{name}")
