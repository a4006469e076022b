"""`Auto` and `evaluate`, and a pipeline's lists as the yardstick for the Python API's."""

import numpy as np
import pandas as pd
import pytest

from recmill.core import CMF, Auto, Dataset, HybridSVD, InputError, PipelineModel, evaluate, load
from recmill.core.data.splits import splits
from recmill.core.publishing.storefront import Storefront
from recmill.core.recommend.recommender import Recommender
from recmill.core.selection import auto_model
from recmill.core.settings import Evaluation
from tests.support.project import SHOP, shop_frames

RULES = """
[rules]
exclude = { table = "exclude" }
score_users = { table = "score_users" }
boosts = { table = "boosts" }
variety = { table = "variety", group = "kind", at_most = 3 }
user_segments = { table = "user_segments" }
segment_items = { table = "segment_items" }
"""
ITEMS = [f"i{number:02}" for number in range(40)]
TABLES = {
    "exclude": pd.DataFrame({"user_id": range(1000, 1040), "item_id": ITEMS}),
    "score_users": pd.DataFrame({"user_id": [*range(1005, 1120), *range(2000, 2010)]}),
    "boosts": pd.DataFrame({"item_id": ["i30", "i02"], "boost": [4.0, 0.3]}),
    "variety": pd.DataFrame({"item_id": ITEMS, "kind": np.arange(40) % 5}),
    "user_segments": pd.DataFrame({"user_id": range(1000, 1060), "segment": ["adult", "young"] * 30}),
    "segment_items": pd.DataFrame({"segment": ["adult"] * 40 + ["young"] * 35, "item_id": ITEMS + ITEMS[5:]}),
}


def shop():
    """With baskets, variants and an unavailable item."""
    frames = shop_frames()
    events = frames["events"]
    events["basket"] = events.user_id * 2 + np.arange(len(events)) % 2
    frames["items"]["parent"] = [f"p{number % 36}" for number in range(38)] + [None, None]
    frames["items"].loc[6, "available"] = 0
    return frames


def configured(project, frames, more):
    text = SHOP.replace('time = "at"', 'time = "at"\nbasket = "basket"').replace(
        "label =", 'variant_of = "parent"\nlabel ='
    )
    return project.load(**frames, **TABLES).configure(text + RULES + more)


def dataset(frames, **more):
    described = {"items": frames["items"], "item_features": {"genre": "category"}, "item_available": "available"}
    described |= {"users": frames["users"], "user_features": {"taste": "category"}, "item_variant_of": "parent"}
    return Dataset.from_frames(frames["events"], time="at", basket="basket", **described, **more)


def assert_published(project, view, found, where="1 = 1"):
    published = pd.read_sql(f"SELECT {', '.join(found.columns)} FROM shop_{view} WHERE {where}", project.engine)
    order = list(found.columns[:2])
    assert len(published)
    pd.testing.assert_frame_equal(
        found.sort_values(order, ignore_index=True),
        published.sort_values(order, ignore_index=True),
        check_dtype=False,
        rtol=1e-3,
    )


def test_auto_with_rules_gives_the_lists_of_a_default_run_and_so_does_its_file(project, tmp_path):
    frames = shop()
    configured(project, frames, "[output]\nnew_item_slots = 1\n[evaluation]\nfolds = 1").call("run")
    model = Auto(new_item_slots=1, folds=1).fit(dataset(frames)).with_rules(**TABLES, at_most=3)
    model.save(tmp_path / "auto.npz")
    loaded = load(tmp_path / "auto.npz")
    assert loaded.chosen == model.chosen
    for each in (model, loaded, loaded.on(dataset(frames, like=loaded.data))):
        assert_published(project, "recommendations", each.recommend())
        assert_published(project, "similar_items", each.similar_items())
        assert_published(project, "bought_together", each.bought_together())
        assert_published(project, "audiences", each.audiences())


def refreshed(project, monkeypatch):
    """The live model, from the stored recommender and the one that the refresh scored with."""
    live = []
    on = Recommender.on

    def noting(stored, data, rules):
        today = on(stored, data, rules)
        live.append(PipelineModel.live(stored, Storefront.of(today)))
        return today

    with monkeypatch.context() as patch:
        patch.setattr(Recommender, "on", noting)
        project.call("refresh")
    return live[0]


@pytest.mark.parametrize(
    ("model", "repeats"),
    [('kind = "ranker"\nrank = 4', "true"), ('kind = "cmf"\nrank = 4\nfade_days = 20', "false")],
    ids=["ranker", "cmf"],
)
def test_a_visitor_gets_what_a_refresh_publishes_for_a_new_user(project, monkeypatch, model, repeats):
    configured(project, shop(), f"[output]\nrepeat_items = {repeats}\n[models.m]\n{model}").call("run")
    histories = {2000: ["i08"], 2001: ["i37", "i05", "i38", "i05"], 2002: ["i06", "i10", "i14"]}
    days = ["2024-03-01", "2024-05-01", "2024-05-01"]
    for user, history in histories.items():
        times = days if user == 2002 else pd.date_range("2024-06-01", periods=len(history), freq="s")
        project.add_events(*((user, item, at) for item, at in zip(history, times, strict=True)))
    project.sql("UPDATE items SET available = 0 WHERE item_id = 'i12'")

    live = refreshed(project, monkeypatch)
    for user, history in histories.items():
        found = live.recommend_for(history, times=days if user == 2002 else None)
        assert_published(project, "recommendations", found, f"user_id = {user}")
    assert_published(project, "bought_together", live.bought_together())


def test_a_view_leaves_its_item_on_a_visitors_list_as_on_a_users():
    events = shop_frames()["events"].assign(kind="purchase")
    settings = {"time": "at", "type": "kind", "weights": {"view": 1, "purchase": 5}, "consumed": ["purchase"]}
    model = HybridSVD(rank=4).fit(Dataset.from_frames(events, **settings))
    visit = pd.DataFrame(
        {"user_id": 1, "item_id": ["i00", "i04"], "at": events["at"].max(), "kind": ["view", "purchase"]}
    )
    as_user = model.on(Dataset.from_frames(pd.concat([events, visit]), **settings, like=model.data)).recommend(users=1)
    found = model.recommend_for(visit.item_id, values=[1, 5], consumed=[False, True])
    assert "i00" in found.item_id.tolist()
    pd.testing.assert_frame_equal(found.drop(columns="because_item_id"), as_user.drop(columns="user_id"))


def test_evaluate_gives_the_metrics_view(project):
    frames = shop()
    configured(project, frames, '[models.svd]\nkind = "hybrid_svd"\nrank = 4\n[evaluation]\nfolds = 2').call("evaluate")
    found = evaluate({"svd": HybridSVD(rank=4)}, dataset(frames), folds=2)
    view = pd.read_sql("SELECT * FROM shop_metrics WHERE model IN ('svd', 'popular')", project.engine)
    pd.testing.assert_frame_equal(found, view.drop(columns="run_id"), check_dtype=False)


def test_auto_chooses_without_the_events_that_it_is_judged_on(monkeypatch):
    data = dataset(shop())
    searched = []
    selector = auto_model.ModelSelector
    monkeypatch.setattr(auto_model, "ModelSelector", lambda seen, *rest: searched.append(seen) or selector(seen, *rest))
    found = evaluate({"auto": Auto(folds=1), "svd": HybridSVD(rank=4)}, data, folds=1, window_days=30)
    (split,) = splits(data, Evaluation(folds=1, window_days=30))
    assert [seen.event_count for seen in searched] == [np.count_nonzero(data.events.time < split.cut)]
    ndcg = found.query("cohort == 'warm' and metric == 'ndcg'").set_index("model").value
    assert ndcg["auto"] > ndcg["popular"]


def test_auto_predicts_ratings_when_it_is_judged_on_those():
    data = Dataset.from_matrices(np.random.default_rng(0).integers(0, 6, (60, 20)), feedback="ratings")
    found = evaluate({"auto": Auto(folds=1), "cmf": CMF(rank=2)}, data, protocol="ratings", folds=1)
    assert set(found.query("metric == 'rmse'").model) == {"auto", "cmf"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: Auto(repeat_item=True), "repeat_items"),
        (lambda data: Auto(metric="best"), "Auto.metric"),
        (lambda data: evaluate([Auto()], data), "by name"),
        (lambda data: evaluate({"svd": HybridSVD(rank=2).fit(data)}, data), "not yet fitted"),
        (lambda data: evaluate({"auto": Auto(repeat_items=True)}, data), "Give it to evaluate"),
        (lambda data: evaluate({"auto": Auto()}, data), "too little data"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(Dataset.from_matrices(np.eye(4)))
