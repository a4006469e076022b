"""The least that reading, scoring and writing could take, after a run with the script's model."""

from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from recmill.sql.dialects.connect import open_database
from recmill.sql.dialects.database import Relation
from tests.support.project import Project

from .script import RANK
from .timing import timed


def floors(project: Project) -> list[dict[str, Any]]:
    database = open_database(project.url, project.folder)
    users, items = project.sql("SELECT users, items FROM shop_runs WHERE is_live")[0]

    def read(table: str, columns: list[str]) -> list[pa.RecordBatch]:
        with database.snapshot("UTC") as snapshot:
            return list(database.batches(snapshot, Relation(table), columns))

    def multiply() -> None:
        left, right, out = (np.ones(shape, np.float32) for shape in ((512, RANK), (RANK, items), (512, items)))
        for _ in range(users // 512):
            np.matmul(left, right, out=out)

    names = ["user_id", "position", "item_id", "score", "source", "because_item_id"]
    lists = pa.concat_tables(
        [pa.table(batch) for batch in read("shop_recommendations", names)], promote_options="permissive"
    )
    project.sql(f"CREATE TABLE bare AS SELECT {', '.join(names)} FROM shop_recommendations LIMIT 0")

    def write() -> None:
        with database.writing() as connection:
            database.insert(connection, sa.Table("bare", sa.MetaData()), lists)

    works = {
        "the driver's read of the events into Arrow": lambda: read("events", ["user_id", "item_id", "at"]),
        "the bare product of the factors": multiply,
        "the driver's bulk write of the users' lists, with no index": write,
    }
    return [{"what": what, "s": timed(work, 1)[0]} for what, work in works.items()]
