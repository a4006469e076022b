"""Writing list rows."""

import threading

import pyarrow as pa
import pytest

from recmill.core.errors import RecmillError
from recmill.sql import lists
from recmill.sql.id_types import IdType
from recmill.tasks.config import Config


def test_a_shard_is_written_once_and_never_after_its_run(anywhere, monkeypatch):
    anywhere.shop().call("run")
    ledger = Config.load(anywhere.config).ledger()
    monkeypatch.setattr(type(ledger.database), "WRITE_ROWS", 3)
    state, run = ledger.state(), ledger.begin("run", ledger.live().as_of, "")
    types = {side: IdType.stored(getattr(state, f"{side}_type"), ledger.database) for side in ("user", "item")}
    rows = pa.table({"item_id": ["i01"] * 8, "position": range(1, 9), "user_id": range(8), "score": [1.0] * 8})
    written = f"SELECT COUNT(*) FROM shop__audiences WHERE generation = {run}"
    shards = lists.ListWriter(ledger, run, run, types)._shards
    tries = [threading.Thread(target=shards.write, args=("audiences", 0, rows[:count])) for count in (6, 8, 8)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, tries))
    assert anywhere.sql(written) == [(8,)]
    lists.clear_debris(ledger)
    with pytest.raises(RecmillError, match="taken over"):
        shards.write("audiences", 0, rows)
    assert anywhere.sql(written) == [(0,)]
