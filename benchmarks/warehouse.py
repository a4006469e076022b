"""A generated shop of any size, loaded into a database."""

import json
import tomllib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from recmill.sql.dialects.connect import open_database
from tests.support.data import generated_events
from tests.support.project import Project

from .script import PENALTY, RANK, ROUNDS

SIZES = {  # users, items, events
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
FEATURES = tomllib.loads(CONFIG)["items"]["features"]
SCRIPTS_MODEL = {"kind": "cmf", "rank": RANK, "iterations": ROUNDS, "regularization": PENALTY, "item_weight": 0}
_SCALABLE = {
    "cmf, as the script's": SCRIPTS_MODEL,
    "cmf": {"kind": "cmf"},
    "offsets": {"kind": "offsets"},
    "hybrid_svd": {"kind": "hybrid_svd", "rank": 100, "scaling": 0.4},
    "pure_svd": {"kind": "pure_svd", "rank": 100},
    "popular": {"kind": "popular"},
}
_ALL = _SCALABLE | {kind: {"kind": kind} for kind in ("ease", "sim", "lce", "fm", "sgd", "random")}
MODELS = {"small": _ALL, "usual": _SCALABLE, "large": _SCALABLE}
_START = 1_704_067_200  # 2024-01-01, in epoch seconds
_YEAR = 365 * 86_400


def section(model: dict[str, Any]) -> str:
    return "[models.m]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in model.items())


def config(model: dict[str, Any]) -> str:
    """The shop's config, with this one model."""
    return CONFIG + section(model)


def user_ids(users: np.ndarray) -> pa.Array:
    """Text in no useful order. Multiplying by an odd number permutes the 32-bit integers."""
    scrambled = users.astype(np.int64) * 2654435761 % 2**32
    return pc.binary_join_element_wise("user-", pa.array(scrambled).cast(pa.string()), "")


def tables(size: str) -> tuple[pd.DataFrame, Iterator[pa.Table]]:
    """The items, and the events in batches. Events lie in time order, as in a real log."""
    users, items, events = SIZES[size]
    user, item, groups = generated_events(users, items, events)
    random = np.random.default_rng(2)

    def words(prefix: str, count: int, separator: str, vocabulary: int) -> list[str]:
        """For each item, words that are typical of its group, and one from the whole vocabulary."""
        typical = groups[:, None] * 7 + random.integers(12, size=(items, count - 1))
        stray = random.integers(vocabulary, size=(items, 1))
        return [separator.join(f"{prefix}{word}" for word in row) for row in np.hstack([typical, stray])]

    catalogue = {
        "item_id": np.arange(items),
        "category": [f"c{group // 4}" for group in groups],
        "tags": words("t", 3, ",", 1500),
        "title": words("w", 5, " ", 10_000),
    }

    def batches() -> Iterator[pa.Table]:
        order = random.permutation(events)
        for start in range(0, events, 10**6):
            rows = order[start : start + 10**6]
            times = pa.array(_START + (start + np.arange(len(rows))) * _YEAR // events, pa.timestamp("s"))
            yield pa.table({"user_id": user_ids(user[rows]), "item_id": item[rows], "at": times})

    return pd.DataFrame(catalogue), batches()


def build(project: Project, size: str, with_serial_key: bool = False) -> Project:
    """The key is for PostgreSQL."""
    items, batches = tables(size)
    key = ", id bigserial" if with_serial_key else ""
    project.load(items=items).sql(f"CREATE TABLE events (user_id text, item_id integer, at timestamp{key})")
    database = open_database(project.url, project.folder)
    for batch in batches:
        with database.writing() as connection:
            spelled = batch.set_column(2, "at", batch["at"].cast(pa.string()))
            database.insert(connection, sa.Table("events", sa.MetaData()), spelled)
    if with_serial_key:
        project.sql("ALTER TABLE events ADD PRIMARY KEY (id)")
    if project.kind == "postgresql":
        with project.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    return project


def change_users(project: Project, share: float, seed: int = 3) -> None:
    """Gives that share of the users one more event each."""
    count = project.sql("SELECT users FROM shop_runs WHERE is_live")[0][0]
    random = np.random.default_rng(seed)
    users = user_ids(random.choice(count, int(count * share), replace=False)).to_pylist()
    items = random.integers(1000, size=len(users))  # every size has that many
    events = pd.DataFrame({"user_id": users, "item_id": items, "at": pd.Timestamp("2024-12-31")})
    project.load("append", events=events)


def add_events(project: Project, count: int, day: int, in_a_visit: int) -> None:
    """So many more on this day of 2025. Each visit's user is drawn as the history's are. It needs the serial key."""
    project.sql(
        "INSERT INTO events (user_id, item_id, at) "
        f"SELECT user_id, (item_id + step) % 1000, DATE '2025-01-01' + {day} "
        f"FROM events, generate_series(1, {in_a_visit}) step "
        f"WHERE id > {day * count} AND id <= {day * count + count // in_a_visit}"
    )
