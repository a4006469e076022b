"""Which event types take an item off a user's lists."""

from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import Dataset, InputError, Popular
from recmill.core.data.assemble import assemble
from recmill.core.data.catalogue import Catalogue
from recmill.core.data.event_log import Horizon
from recmill.core.data.spill import SpilledStore
from recmill.core.publishing.fingerprints import user_fingerprints
from recmill.core.recommend.recommender import Recommender
from recmill.core.selection.training import data_key
from recmill.core.settings import Clock, EventColumns, ListOptions
from recmill.tasks.runtime.config import Config
from tests.core.distributed.apart import Apart
from tests.support.project import FIXED, Project, shop_frames
from tests.support.rescoring import assert_views_equal, rescored_views

WEIGHTS = {"view": 1, "purchase": 5, "return": -5}
LOOKS_THEN_BUYS = [(1, "a", "view", 1), (1, "a", "purchase", 2), (1, "b", "view", 3), (2, "c", "purchase", 1)]
BUYS_THEN_LOOKS = [(1, "a", "view", 2), (1, "a", "purchase", 1), (1, "b", "view", 3), (2, "c", "purchase", 1)]


def frame(rows):
    return pd.DataFrame(rows, columns=["user_id", "item_id", "kind", "step"])


def read(rows, **settings):
    return Dataset.from_frames(frame(rows), **{"type": "kind", "weights": WEIGHTS, "order": "step"} | settings)


def barred_items(data, repeats=False):
    """Of the first user."""
    return data.items.ids.take(data.barred(repeats)[[0]].indices).to_pylist()


def recommender(data):
    return Recommender.of(data, ListOptions(), Popular().fit(data))


def test_a_view_leaves_the_item_in_lists_and_the_user_in_its_audience():
    lists = recommender(read(LOOKS_THEN_BUYS, consumed=[" Purchase"]))
    assert set(lists.recommendations(np.array([0]), 2).columns[0]) == {1, 2}
    assert lists.audiences(np.array([0, 1]), 2).columns.tolist() == [[1, -1], [0, 1]]


@pytest.mark.parametrize("consumed", [None, list(WEIGHTS)])
def test_every_type_may_consume(consumed):
    data = read(LOOKS_THEN_BUYS, consumed=consumed)
    assert data.events.is_consumed is None
    assert barred_items(data) == ["a", "b"]


def test_with_repeats_only_what_was_returned_is_barred():
    rows = [*LOOKS_THEN_BUYS, (1, "c", "purchase", 4), (1, "c", "return", 5)]
    assert barred_items(read(rows, consumed=["purchase"]), repeats=True) == ["c"]


def test_no_events_bar_nothing():
    assert read(LOOKS_THEN_BUYS, consumed=["purchase"]).without_events().barred(False).nnz == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"consumed": ["purchased"]}, "names 'purchased'.*purchase"),
        ({"consumed": "purchase"}, "give a list"),
        ({"consumed": ["purchase"], "type": None, "weights": {}}, "needs `type`"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(InputError, match=message):
        read(LOOKS_THEN_BUYS, **settings)


def test_views_that_lead_to_purchases_do_not_bar():
    data = read([*LOOKS_THEN_BUYS, (1, "c", "return", 4)], consumed="auto")
    assert barred_items(data) == ["a", "c"]
    assert data.notes[0].startswith("50% of 'purchase' events follow a 'view' event")


def test_views_that_lead_nowhere_bar():
    data = read(BUYS_THEN_LOOKS, consumed="auto")
    assert data.events.is_consumed is None
    assert "any event takes an item off" in data.notes[0]


def test_with_no_sequence_a_view_of_the_same_item_is_enough():
    assert barred_items(read(BUYS_THEN_LOOKS, consumed="auto", order=None)) == ["a"]


@pytest.mark.parametrize(("trained", "later"), [(LOOKS_THEN_BUYS, BUYS_THEN_LOOKS), (BUYS_THEN_LOOKS, LOOKS_THEN_BUYS)])
def test_a_refresh_keeps_the_decision(trained, later):
    training = read(trained, consumed="auto")
    refreshed = read(later, consumed="auto", like=training.without_events())
    assert barred_items(refreshed) == barred_items(training)


def test_a_view_that_becomes_a_purchase_is_a_change():
    settings = {"weights": {"view": 1, "purchase": 1}, "consumed": ["purchase"]}
    before = read(LOOKS_THEN_BUYS, **settings)
    after = read([*LOOKS_THEN_BUYS[:2], (1, "b", "purchase", 3), LOOKS_THEN_BUYS[3]], **settings)
    is_changed = user_fingerprints(recommender(before)) != user_fingerprints(recommender(after))
    assert is_changed.tolist() == [True, False]
    assert data_key(before) != data_key(after)


@pytest.mark.parametrize("rows", [LOOKS_THEN_BUYS, BUYS_THEN_LOOKS])
def test_partitions_decide_alike(tmp_path, rows):
    names = EventColumns(user="user_id", item="item_id", type="kind", weights=WEIGHTS, order="step", consumed="auto")
    batches = pa.Table.from_pandas(frame(rows)).to_batches()
    whole = read(rows, consumed="auto")
    with closing(SpilledStore(Apart(), tmp_path)) as store:
        data = assemble(batches, names, Catalogue(), Catalogue(), Clock(), Horizon(), store=store)
        assert (data.notes, data.feedback) == (whole.notes, whole.feedback)
        assert data.partitions.total(lambda part: part.barred(False).nnz) == whole.barred(False).nnz


@pytest.mark.parametrize(("models", "consumed"), [({}, "auto"), ({"best": {"kind": "popular"}}, None)])
def test_only_a_config_with_no_models_decides(models, consumed):
    events = {"table": "events", "user": "u", "item": "i", "type": "kind", "weights": WEIGHTS}
    config = Config.parse({"name": "shop", "database": "sqlite://", "interactions": events, "models": models})
    assert config.sources.interactions.consumed == consumed


def test_a_refresh_takes_off_what_was_viewed_and_is_now_bought(tmp_path):
    events = shop_frames()["events"].assign(kind="view")
    events = pd.concat([events, events[1::2].assign(kind="purchase")])
    viewed = events.item_id.iloc[0]
    project = Project(tmp_path).load(events=events)
    project.configure(
        '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\ntype = "kind"\n'
        f'weights = {{ view = 1, purchase = 1 }}\nconsumed = ["purchase"]\n[output]\ntop_n = 40\n{FIXED}'
    )
    project.call("run")
    assert viewed in project.lists()[1000]
    project.sql(f"UPDATE events SET kind = 'purchase' WHERE user_id = 1000 AND item_id = '{viewed}'")
    project.call("refresh")
    assert viewed not in project.lists()[1000]
    assert_views_equal(project.views(), rescored_views(project))
