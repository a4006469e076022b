"""Events split by user must give the lists that one dataset gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core.data.assemble import assemble
from recmill.core.data.catalogue import Catalogue, LinkTable
from recmill.core.data.event_log import Horizon
from recmill.core.data.spill import SpilledStore
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.comparison import ROLES, Pick
from recmill.core.evaluation.live_metrics import acting_users, score_lists
from recmill.core.models.baselines.popular import Popular
from recmill.core.models.registry import expand
from recmill.core.models.workspace import Workspace
from recmill.core.publishing.edition import first_edition
from recmill.core.publishing.refresh import next_edition
from recmill.core.recommend.explanation import explain
from recmill.core.recommend.profile import profile
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rule_tables import build_rules
from recmill.core.recommend.rules import Rules
from recmill.core.recommend.scope import Scope
from recmill.core.selection.selector import ModelSelector
from recmill.core.selection.training import train, without_events
from recmill.core.settings import CatalogueColumns, Clock, Evaluation, EventColumns, ListOptions
from tests.core.distributed.apart import Apart

USERS, ITEMS = 240, 60


def events(seed=0, count=4000, items=ITEMS - 4):
    random = np.random.default_rng(seed)
    user = (random.random(count) ** 2 * (USERS - 6)).astype(int)
    item = (4 * (random.random(count) ** 2 * items / 4).astype(int) + (user + (random.random(count) < 0.2)) % 4) % items
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(10**7, size=count), "s")
    value = np.append(random.integers(1, 6, count - 1), 5000)
    return pd.DataFrame({"user": [f"u{n:03}" for n in user], "item": item, "at": at, "value": value})


def read(frame, store=None, like=None, **feedback):
    random = np.random.default_rng(1)
    ids = pa.array([f"u{n:03}" for n in range(USERS)])
    users = pa.table({"id": ids, "taste": np.arange(USERS) % 4, "age": random.random(USERS)})
    items = pa.table({"id": np.arange(ITEMS), "genre": np.arange(ITEMS) % 4, "v": random.random((ITEMS, 5)).tolist()})
    friends = LinkTable(ids[4:], ids[:-4])
    return assemble(
        pa.Table.from_pandas(frame).to_batches(300),
        EventColumns(user="user", item="item", time="at", value="value", **feedback),
        Catalogue(
            CatalogueColumns.parse({"id": "id", "features": {"taste": "category", "age": "number"}}),
            users,
            links=friends,
        ),
        Catalogue(CatalogueColumns.parse({"id": "id", "features": {"genre": "category", "v": "vector"}}), items),
        Clock(),
        Horizon(forgotten=lambda ids: [at for at, user in enumerate(ids.to_pylist()) if user == "u007"]),
        like,
        store,
    )


@pytest.fixture
def store(tmp_path):
    made = []
    yield lambda: made.append(SpilledStore(Apart(), tmp_path)) or made[-1]
    for one in made:
        one.close()
    assert not list(tmp_path.iterdir())


def rules(data):
    ids = data.users.ids
    tables = {
        "exclude": [ids[::2], pa.array(np.arange(len(ids[::2])) % 9)],
        "score_users": [ids[3:]],
        "user_segments": [ids, pa.array(["a", "b"] * len(ids))[: len(ids)]],
        "segment_items": [pa.array(["a"] * ITEMS + ["b"] * 50), pa.array([*range(ITEMS), *range(10, 60)])],
    }
    return build_rules(data, tables, 0)


def assert_alike(found, expected):
    """Near-ties may swap places, so scores are compared everywhere and members nearly everywhere."""
    for name, lists in expected.lists.items():
        own = found.lists[name]
        np.testing.assert_array_equal(own.rows, lists.rows)
        scale = np.abs(lists.scores[lists.columns >= 0]).max()
        np.testing.assert_allclose(own.scores, lists.scores, atol=2e-3 * scale, err_msg=name)
        assert (own.columns == lists.columns).mean() > 0.95, name
        assert (own.because == lists.because).mean() > 0.95, name


RATINGS, LOG = {"feedback": "ratings"}, {"transform": "log"}
SVD, ALS = {"kind": "hybrid_svd", "rank": 6}, {"rank": 5, "regularization": 2.0, "iterations": 4}
CASES = [
    (SVD | {"scaling": 0.4, "trend": 0.5, "fade_days": 20, "attribute_events": 2.0}, LOG),
    (SVD | {"beta": 0.4, "cold_start": "paper", "transform": "graded", "feature_weights": {"genre": 2}}, RATINGS),
    (ALS | {"kind": "cmf", "tolerance": 0.01, "scale_regularization": True}, LOG),
    (ALS | {"kind": "cmf", "side_rank": 2, "cold_start": "ridge"}, RATINGS),
    (ALS | {"kind": "cmf", "rated_weight": 0.5}, RATINGS),
    (ALS | {"kind": "offsets"}, {}),
    (ALS | {"kind": "offsets", "attribute_rank": 2}, RATINGS),
    ({"kind": "ease", "regularization": 20.0, "user_scaling": 0.5}, LOG),
    ({"kind": "popular", "recent_days": 10.0, "cold_start": "ridge"}, {}),
    ({"kind": "sim"}, {}),
    ({"kind": "lce", "rank": 5, "iterations": 5}, {}),
]


@pytest.mark.parametrize(("settings", "feedback"), CASES, ids=lambda case: case.get("kind", ""))
def test_a_run_and_a_refresh_give_the_same_lists(store, settings, feedback):
    (model,), (partner,) = expand(settings, "m", None, 0), expand({"kind": "pure_svd", "rank": 3}, "m", None, 0)
    is_blend = "trend" in settings
    choice = dict.fromkeys(ROLES, Pick("m", Candidate(model, partner, 0.3) if is_blend else Candidate(model)))
    options = ListOptions(top_n=5, audiences="all", repeat_items=is_blend)
    editions, later = [], pd.concat([events(), events(1, 150, ITEMS - 2)], ignore_index=True)
    for make_store in (store, lambda: None):
        data = read(events(), make_store(), **feedback)
        recommender = replace(train(data, choice, options, Workspace()), rules=rules(data))
        first = first_edition(recommender)
        newer = read(later, make_store(), first.frame, **feedback)
        editions.append((first, next_edition(without_events(recommender).on(newer, rules(newer)), first)[0]))
    for found, expected in zip(*editions, strict=True):
        assert_alike(found, expected)
        np.testing.assert_array_equal(found.user_prints, expected.user_prints)


@pytest.mark.parametrize("feedback", [LOG, RATINGS])
def test_the_figures_are_exact_and_no_part_holds_much(store, feedback):
    split, whole = read(events(), store(), **feedback), read(events(), **feedback)
    for name in ("timeline", "item_counts", "user_counts", "item_has_events", "event_count", "has_repeats", "dropped"):
        np.testing.assert_equal(getattr(split, name), getattr(whole, name))
    if whole.is_ratings:
        assert split.liked_from == whole.liked_from == 4
    else:
        assert split.value_cap == whole.value_cap < 5000
    sent = split.stored.executor.events_sent
    assert sum(sent) == whole.event_count
    assert max(sent) < 0.4 * whole.event_count
    assert not len(split.events.user)
    assert profile(split, Rules(), ListOptions()) == profile(whole, Rules(), ListOptions())
    some = np.arange(1, 200, 7)
    np.testing.assert_equal(vars(split.of_users(some).events), vars(whole.of_users(some).events))


def test_a_search_and_an_explanation_are_the_same(store):
    grids = {"m": [Candidate(model) for model in expand(SVD | {"rank": [2, 6], "alpha": [0.1, 0.6]}, "m", None, 0)]}
    found = []
    for data, workspace in ((read(events(), store()), Workspace(executor=Apart())), (read(events()), Workspace())):
        comparison = ModelSelector(data, grids, Evaluation(folds=2), ListOptions(), workspace).search()
        told = explain(train(data, comparison.choice, ListOptions(), workspace), "u200", "58")
        found.append((comparison, told["absent" if "absent" in told else "liked"], told["user"]))
    assert found[0] == found[1]


def test_segments_and_past_lists_are_the_same(store):
    tables = {
        "user_segments": [pa.array([f"u{n:03}" for n in range(200)]), pa.array(np.arange(200) % 3)],
        "segment_items": [pa.array(np.arange(80) % 3), pa.array(np.arange(80) % 50)],
    }
    published = pd.Timestamp("2024-04-01").value // 1000
    found = []
    for data in (read(events(), store()), read(events())):
        scope = Scope(data, build_rules(data, tables, 0), ListOptions(top_n=5))
        recommender = replace(Recommender.of(data, scope.options, Popular().fit(data)), rules=scope.rules)
        items = np.arange(ITEMS)
        live = score_lists(acting_users(scope, published, Evaluation()), [], [0, 1], "m", 5, "ndcg")
        found.append((recommender.similar_items(items).columns, recommender.audiences(items).columns, live))
    np.testing.assert_equal(*found)


def test_groups_of_items_are_joined_across_parts(store):
    """Items 0 to 2 hang together only through two users who are far apart; the factor must not reach item 50."""
    pairs = [
        ("u000", 0),
        ("u000", 1),
        ("u230", 1),
        ("u230", 2),
        ("u100", 50),
        *((f"u{n:03}", 0) for n in range(10, 60)),
    ]
    frame = pd.DataFrame(pairs, columns=["user", "item"]).assign(at=pd.Timestamp("2024-01-01"), value=1)
    (model,) = expand({"kind": "pure_svd", "rank": 1}, "m", None, 0)
    assert np.flatnonzero(model.fit(read(frame, store())).is_trained).tolist() == [0, 1, 2]
