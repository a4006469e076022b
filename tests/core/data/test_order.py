"""A log with a sequence but no clock."""

from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import Dataset, InputError
from recmill.core.data.assemble import assemble
from recmill.core.data.catalogue import Catalogue
from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing.times import UNKNOWN
from recmill.core.data.spill import SpilledStore
from recmill.core.selection.training import data_key
from recmill.core.settings import Clock, EventColumns
from tests.core.distributed.apart import Apart
from tests.support.project import Project, shop_frames


def ordered(items, steps, **settings):
    """One user's events."""
    events = pa.table({"user_id": [1] * len(items), "item_id": list(items), "step": steps})
    return Dataset.from_frames(events, order="step", **settings)


def test_an_order_is_no_time():
    data = ordered("abac", [4, 2, 9, None], as_of="1970-01-01")
    assert data.has_order
    assert not data.has_times
    assert data.timeline is None
    assert data.liked_at.tolist() == [9, 2, UNKNOWN]
    assert data.dropped == {"no order (kept as old history)": 1}


def test_times_are_a_sequence_too():
    events = pd.DataFrame({"user_id": [1], "item_id": [1], "at": ["2024-01-01"]})
    timed = Dataset.from_frames(events, time="at")
    assert timed.has_order
    assert timed.events.sequence is timed.events.time
    assert not Dataset.from_frames(events).has_order


@pytest.mark.parametrize(
    "steps", [[-1, 7, None], [-1.0, 7.0, np.nan], ["-1", " 7", "N/A"], ["-1.0", "7.0", ""], [Decimal(-1), 7, None]]
)
def test_every_spelling_gives_the_same_order(steps):
    order = ordered("abc", steps).events.order
    assert order.dtype == np.int64
    assert order.tolist() == [-1, 7, UNKNOWN]


@pytest.mark.parametrize("spelled", [int, str])
def test_long_numbers_stay_apart(spelled):
    steps = [2**62, 2**62 + 1]
    assert ordered("ab", list(map(spelled, steps))).events.order.tolist() == steps


@pytest.mark.parametrize("step", [1.5, 1e30, "first"])
def test_other_values_are_refused(step):
    with pytest.raises(InputError, match="Column 'step' holds"):
        ordered("a", [step])


def test_order_with_time_is_refused():
    with pytest.raises(InputError, match="`time` already orders the events"):
        ordered("a", [1], time="step")


def test_the_latest_rating_wins():
    events = pd.DataFrame({"user_id": 1, "item_id": list("aaab"), "step": [2, 1, None, 1], "stars": [4, 1, 2, 3]})
    data = Dataset.from_frames(events, order="step", value="stars", feedback="ratings")
    assert data.ratings.data.tolist() == [4, 3]


def test_the_key_follows_the_order_and_not_the_rows():
    key = data_key(ordered("abba", [1, 2, 3, 4]))
    assert data_key(ordered("aabb", [4, 1, 3, 2])) == key
    assert data_key(ordered("baab", [1, 2, 3, 4])) != key


def test_partitions_keep_the_order(tmp_path):
    random = np.random.default_rng(0)
    events = pa.table({name: random.integers(30, size=500) for name in ("user", "item", "step")})
    names = EventColumns(user="user", item="item", order="step")

    def read(store):
        return assemble(events.to_batches(100), names, Catalogue(), Catalogue(), Clock(), Horizon(), store=store)

    with closing(SpilledStore(Apart(), tmp_path)) as store:
        partitioned = read(store)
        assert partitioned.has_order
        assert not partitioned.has_times
        liked_at = np.concatenate(list(partitioned.partitions.each(lambda part: part.liked_at)))
    np.testing.assert_array_equal(liked_at, read(None).liked_at)


def test_a_run_takes_an_order_and_a_backfill_does_not(tmp_path):
    events = shop_frames()["events"]
    project = Project(tmp_path).shop().load(events=events.assign(step=events.groupby("user_id").cumcount()))
    project.config.write_text(project.config.read_text().replace('time = "at"', 'order = "step"'))
    project.call("run")
    project.call("refresh")
    assert (
        "Name a `time` column" in project.call("backfill", "--from", "2024-02-01", "--to", "2024-02-02", expect=2).err
    )
