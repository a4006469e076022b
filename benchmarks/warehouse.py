"""A generated shop of any size, loaded into a database."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from recmill.sql.connect import open_database
from tests.support.data import generated_events
from tests.support.project import Project

SIZES = {
    "small": (2_000, 1_000, 100_000),
    "usual": (200_000, 30_000, 10_000_000),
    "large": (2_000_000, 30_000, 100_000_000),
}
CONFIG = """
[interactions]
table = "events"
user = "user_id"
item = "item_id"
time = "at"

[items]
table = "items"
id = "item_id"
label = "title"
features = { category = "category", tags = "tags", title = "text" }
"""
_START, _YEAR = 1_704_067_200, 365 * 86_400


def user_ids(users: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(
        "user-", pa.array(users.astype(np.int64) * 2654435761 % 2**32).cast(pa.string()), ""
    )


def build(project: Project, size: str) -> Project:
    """Events lie in time order, as in a real log."""
    users, items, events = SIZES[size]
    user, item, groups = generated_events(users, items, events)
    random = np.random.default_rng(2)

    def words(prefix: str, count: int, separator: str, vocabulary: int) -> list[str]:
        own, stray = (
            groups[:, None] * 7 + random.integers(12, size=(items, count - 1)),
            random.integers(vocabulary, size=(items, 1)),
        )
        return [separator.join(f"{prefix}{word}" for word in row) for row in np.hstack([own, stray])]

    catalogue = {"item_id": np.arange(items), "category": [f"c{group // 4}" for group in groups]}
    project.load(
        items=pd.DataFrame(catalogue | {"tags": words("t", 3, ",", 1500), "title": words("w", 5, " ", 10_000)})
    )
    project.sql("CREATE TABLE events (user_id text, item_id integer, at timestamp)")
    database, order = open_database(project.url, project.folder), random.permutation(events)
    for start in range(0, events, 10**6):
        rows = order[start : start + 10**6]
        times = pa.array(_START + (start + np.arange(len(rows))) * _YEAR // events, pa.timestamp("s")).cast(pa.string())
        with database.writing() as connection:
            batch = pa.table({"user_id": user_ids(user[rows]), "item_id": item[rows], "at": times})
            database.insert(connection, sa.Table("events", sa.MetaData()), batch)
    if project.kind == "postgresql":
        with project.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    return project


def change_users(project: Project, share: float) -> None:
    count = project.sql("SELECT users FROM shop_runs WHERE is_live")[0][0]
    random = np.random.default_rng(3)
    users = user_ids(random.choice(count, int(count * share), replace=False)).to_pylist()
    project.load(
        "append",
        events=pd.DataFrame(
            {"user_id": users, "item_id": random.integers(1000, size=len(users)), "at": pd.Timestamp("2024-12-31")}
        ),
    )
