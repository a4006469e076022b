"""A visitor gets the list that a new user with the same history would."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recmill.core import Dataset, HybridSVD, InputError, PipelineModel, Ranker, Sequence, storage
from recmill.core.api.rules import read_rules
from recmill.core.data.spill import SpilledStore
from recmill.core.models.registry import parse_model
from recmill.core.publishing.storefront import Storefront
from recmill.core.recommend.list_kinds import RECOMMENDATIONS
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.tables import as_table
from recmill.core.selection.training import without_events
from recmill.core.settings import ListOptions
from tests.core.distributed import test_partitioned
from tests.core.distributed.apart import Apart
from tests.core.models.test_contract import MODELS
from tests.support.project import shop_frames

LATER = pd.Timestamp("2024-06-01")
# i38 has its first events after the training, and i40 is not even in the catalogue until then.
HISTORIES = {
    2001: {"i04": 5},
    2002: {"i01": 5, "i05": 2, "i38": 5, "i09": 4},
    2003: {"i02": 1},
    2004: {"i40": 5, "i03": 5},
}


def read(frames, like=None, **settings):
    described = {"items": frames["items"], "item_features": {"genre": "category"}, "item_available": "available"}
    described |= {"users": frames["users"], "user_features": {"taste": "category"}}
    return Dataset.from_frames(frames["events"], time="at", value="stars", like=like, **described, **settings)


def before_and_after(**settings):
    frames = shop_frames()
    events = frames["events"]
    events["stars"] = np.where(events.user_id % 4 == events.item_id.str[1:].astype(int) % 4, 5, 2)
    frames["items"]["parent"] = [f"p{number % 32}" for number in range(40)]
    frames["items"].loc[38:, "parent"] = None
    before = read(frames, **settings)

    rows = [(user, "i38", LATER, 5) for user in range(1002, 1040, 4)]
    for user, history in HISTORIES.items():
        rows += [(user, item, LATER + pd.Timedelta(seconds=at), history[item]) for at, item in enumerate(history)]
    frames["events"] = pd.concat([events, pd.DataFrame(rows, columns=events.columns)])
    arrival = pd.DataFrame({"item_id": ["i40"], "genre": "g0", "available": 1})
    frames["items"] = pd.concat([frames["items"], arrival], ignore_index=True)
    frames["items"].loc[[0, 9], "available"] = 0
    return before, read(frames, before.without_events(), **settings)


def every_rule(data):
    items = data.items.ids.to_pylist()
    tables = {
        "boosts": pd.DataFrame({"item_id": ["i07", "i33"], "boost": [3.0, 2.0]}),
        "variety": pd.DataFrame({"item_id": items, "group": np.arange(len(items)) % 5}),
        "user_segments": pd.DataFrame({"user_id": [1000, 1001], "segment": ["customer 1000", "b"]}),
        "segment_items": pd.DataFrame({"segment": ["customer 1000"] * 41 + ["b"] * 37, "item_id": items + items[4:]}),
        "exclude": pd.DataFrame({"user_id": [1000], "item_id": ["i08"]}),
    }
    return read_rules(data, tables, at_most=2)


def as_stored(value):
    return storage.from_bytes(storage.as_bytes(value))


def refreshed(model, before, after, rules, **options):
    """The recommender of a refresh, and the live model that it leaves."""
    options = ListOptions(**options)
    stored = as_stored(without_events(Recommender.of(before, options, model.for_lists(options).fit(before))))
    today = stored.on(after, rules)
    return today, PipelineModel.live(stored, as_stored(Storefront.of(today, today.similar_items(np.arange(41)))))


def assert_same_list(found, expected):
    columns = ["position", "item_id", "source", "because_item_id"]
    pd.testing.assert_frame_equal(found[columns], expected[columns].reset_index(drop=True))
    np.testing.assert_allclose(found.score, expected.score, rtol=2e-3, atol=1e-5)


def assert_visitors_are_like_new_users(today, live):
    data = today.data
    lists = today.recommendations(data.users.require(list(HISTORIES), "user"), reasons=True)
    published = as_table(RECOMMENDATIONS, lists, {"user": data.users.ids, "item": data.items.ids}).to_pandas()
    for user, history in HISTORIES.items():
        found = live.recommend_for(list(history), values=list(history.values()))
        assert_same_list(found, published[published.user_id == user])


@pytest.fixture(scope="module")
def rated():
    return before_and_after(feedback="ratings")


@pytest.fixture(scope="module")
def with_variants():
    return before_and_after(item_variant_of="parent", transform="log")


@pytest.fixture(scope="module")
def fitted(rated):
    return HybridSVD(rank=4).fit(rated[0])


@pytest.mark.parametrize("name", [name for name in MODELS if name != "ranker linear"])
def test_every_model_gives_a_visitor_a_new_users_list(name, rated):
    model = parse_model({"kind": name.split()[0], **MODELS[name]}, "test")
    assert_visitors_are_like_new_users(*refreshed(model, *rated, read_rules(rated[1], {}, None)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ranker", {"new_item_slots": 1}),
        ("hybrid_svd timed", {"repeat_items": True, "new_item_slots": 1}),
        ("cmf", {}),
        ("sequence", {"repeat_items": True}),
        ("ease", {}),
    ],
    ids=str,
)
def test_so_they_do_with_rules_and_variants_and_calls_leave_nothing_behind(name, options, with_variants):
    model = parse_model({"kind": name.split()[0], **MODELS[name]}, "test")
    today, live = refreshed(model, *with_variants, every_rule(with_variants[1]), **options)
    remembered = []
    for _ in range(2):
        assert_visitors_are_like_new_users(today, live)
        gc.collect(0)
        remembered.append(len(live._visitors._memo))
    assert remembered[0] == remembered[1]


@pytest.mark.parametrize("name", ["hybrid_svd", "neighbours"])
def test_a_live_models_similar_items_are_those_of_the_refresh(name, with_variants):
    model = parse_model({"kind": name, **MODELS[name]}, "test")
    today, live = refreshed(model, *with_variants, every_rule(with_variants[1]))
    pd.testing.assert_frame_equal(live.similar_items(), PipelineModel(today).similar_items())


@pytest.mark.parametrize("name", ["hybrid_svd", "neighbours"])
def test_a_storefront_offers_no_more_than_it_is_told_to(name, with_variants):
    model = parse_model({"kind": name, **MODELS[name]}, "test")
    _, live = refreshed(model, *with_variants, read_rules(with_variants[1], {}, None))
    storefront = live.storefront.offering(pa.array(["i00", "i05", "i33", "i12", "nothing"]))
    narrowed = PipelineModel.live(live.recommender, storefront)
    assert set(narrowed.recommend_for(["i04"]).item_id) == {"i05", "i33", "i12"}  # i00 was unavailable already
    assert set(narrowed.similar_items().similar_item_id) <= {"i05", "i33", "i12"}


def test_a_storefront_holds_nothing_about_any_user(rated):
    today, _ = refreshed(HybridSVD(rank=4), *rated, every_rule(rated[1]))
    arrays = {}
    manifest = str(storage._encode(Storefront.of(today), arrays, {}))
    assert not {len(today.data.users), len(today.data.users) + 1} & {len(array) for array in arrays.values()}
    assert b"customer 1000" not in b"".join(array.tobytes() for array in arrays.values())
    assert "taste" not in manifest


def test_a_storefront_is_the_same_from_a_cluster(tmp_path):
    first = test_partitioned.events()
    later = pd.concat([first, test_partitioned.events(seed=1, count=300, items=test_partitioned.ITEMS)])
    before = test_partitioned.read(first)
    stored = without_events(Recommender.of(before, ListOptions(), HybridSVD(rank=4).fit(before)))
    store = SpilledStore(Apart(), tmp_path)
    lists = []
    for after in (test_partitioned.read(later, like=before), test_partitioned.read(later, store, like=before)):
        storefront = Storefront.of(stored.on(after, test_partitioned.rules(after)))
        lists.append(PipelineModel.live(stored, as_stored(storefront)).recommend_for([3, 57, 11], n=60))
    store.close()
    assert_same_list(*lists)


def test_a_live_model_says_what_needs_events(rated, tmp_path):
    _, live = refreshed(HybridSVD(rank=4), *rated, read_rules(rated[1], {}, None))
    for call in (live.recommend, live.audiences, live.bought_together, lambda: live.save(tmp_path / "model.npz")):
        with pytest.raises(InputError, match="need events"):
            call()
    with pytest.raises(InputError, match="need events"):
        replace(live, storefront=None).recommend_for(["i04"])
    assert len(live.on(rated[1]).recommend(3, users=[2001])) == 3


@pytest.mark.parametrize(
    "history",
    ["i04", ("i04",), ["unknown", "i04", None, 7], iter(["i04"]), np.array(["i04"]), pl.Series(["i04"]), ["i04"] * 2],
    ids=lambda history: type(history).__name__,
)
def test_a_history_may_be_spelled_in_many_ways(history, fitted):
    assert_same_list(fitted.recommend_for(history), fitted.recommend_for(["i04"]))


@pytest.mark.parametrize("history", [[], ["unknown"], "", None])
def test_with_no_known_item_the_list_is_the_popular_one(history, fitted):
    found = fitted.recommend_for(history, n=3)
    assert (
        found.item_id.tolist()
        == fitted.data.items.ids.take(np.argsort(-fitted.data.item_counts, stable=True)[:3]).to_pylist()
    )
    assert set(found.source) == {"popular"}


@pytest.mark.parametrize(
    "day", [date(2024, 5, 1), np.datetime64("2024-05-01"), pd.Timestamp("2024-05-01", tz="UTC")], ids=type
)
def test_one_time_serves_a_whole_basket(day, rated):
    model = Sequence().fit(rated[0])
    basket = model.recommend_for(["i04", "i09"], times=day)
    assert_same_list(basket, model.recommend_for(["i09", "i04"], times=["2024-05-01"] * 2))
    assert basket.item_id.tolist() != model.recommend_for(["i04", "i09"]).item_id.tolist()


def test_whole_number_ids_may_come_as_text_and_stay_whole():
    model = HybridSVD(rank=2).fit(Dataset.from_matrices(np.random.default_rng(0).random((30, 12)) < 0.3))
    found = model.recommend_for(["3", "03"], n=11)
    assert_same_list(found, model.recommend_for(3, n=11))
    assert {type(reason) for reason in found.because_item_id.dropna().tolist()} == {int}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "at least one entry"),
        ({"n": "5"}, "whole number"),
        ({"n": 10**9}, "at most 1,000"),
        ({"values": [5]}, "has 2 items, but `values` has 1"),
        ({"values": ["good", "bad"]}, "not a plain number"),
        ({"times": ["soon", "later"]}, "`times`"),
    ],
)
def test_bad_arguments_are_named(arguments, message, fitted):
    with pytest.raises(InputError, match=message):
        fitted.recommend_for(["i04", "i08"], **arguments)


def test_threads_get_the_lists_that_one_would(rated):
    model = Ranker(rank=4).fit(rated[0])
    histories = [[f"i{first:02}", f"i{first * 7 % 38:02}"] for first in range(24)]
    with ThreadPoolExecutor(6) as pool:
        lists = list(pool.map(model.recommend_for, histories))
    alone = pickle.loads(pickle.dumps(model))
    for history, found in zip(histories, lists, strict=True):
        pd.testing.assert_frame_equal(found, alone.recommend_for(history))
