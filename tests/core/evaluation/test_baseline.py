"""One baseline everywhere, and figures that say what they are."""

import re
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import Dataset, HybridSVD, Popular, Workspace
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.live_metrics import acting_users, score_lists
from recmill.core.recommend.rule_tables import build_rules
from recmill.core.recommend.rules import Rules
from recmill.core.recommend.scope import Scope
from recmill.core.selection.selector import RULES_NOTE, ModelSelector
from recmill.core.settings import Evaluation, ListOptions
from recmill.tasks.runtime.comparisons import comparison_rows
from tests.support.project import FIXED, SHOP, START, Project, shop_frames

SVD = Candidate(HybridSVD(rank=8, trend=1.0))


def seasonal_frames():
    """Items come into fashion and go, so that recent best sellers beat those of all time by far."""
    random = np.random.default_rng(0)
    users, days = random.integers(600, size=6000), random.uniform(0, 100, 6000)
    in_fashion = (days * 0.25 + random.normal(0, 1.5, 6000)).astype(int).clip(0, 29) * 4 + users % 4
    items = np.where(random.random(6000) < 0.15, random.integers(12, size=6000), in_fashion)
    events = {
        "user_id": 1000 + users,
        "item_id": [f"i{item:02}" for item in items],
        "at": START + pd.to_timedelta((days * 86400).astype(int), "s"),
    }
    return shop_frames(600, 120) | {"events": pd.DataFrame(events)}


def selector(grids, **more):
    data = Dataset.from_frames(seasonal_frames()["events"], time="at")
    return ModelSelector(data, grids, Evaluation(folds=3), ListOptions(), Workspace(), **more)


def ndcg(comparison, model):
    (row,) = (m for m in comparison.measurements if (m.model, m.cohort, m.metric) == (model, "warm", "ndcg"))
    return row.value


@pytest.mark.parametrize("grids", [{}, {"svd": [SVD]}], ids=["automatic", "pinned"])
def test_the_lift_is_over_recent_best_sellers_in_a_search_and_in_a_recheck(grids):
    searched = selector(grids).search()
    for comparison in (searched, selector(grids).recheck(searched)):
        assert "recent_days" in comparison.settings["popular warm"]
        assert comparison.lift.value == pytest.approx(
            ndcg(comparison, comparison.choice["warm"].name) / ndcg(comparison, "popular")
        )
        assert comparison.lift_over_all_time.value > 1.5 * comparison.lift.value


def test_a_model_named_popular_does_not_stand_in_for_the_baseline():
    comparison = selector({"svd": [SVD], "popular": [Candidate(Popular())]}).search()
    assert comparison.lift.value == pytest.approx(ndcg(comparison, "svd") / ndcg(comparison, "best sellers"))
    assert comparison.lift_over_all_time.value == pytest.approx(ndcg(comparison, "svd") / ndcg(comparison, "popular"))


def as_of_the_first_release(comparison):
    kept = (m for m in comparison.measurements if m.metric not in ("lift", "ndcg_vs_baseline"))
    return replace(comparison, measurements=tuple(replace(m, metric=m.metric.split("_over")[0]) for m in kept))


def test_an_old_lift_is_compared_with_its_like_and_never_shown():
    today = selector({"svd": [SVD]}).search()
    old = as_of_the_first_release(today)
    assert old.lift is None
    assert old.lift_over_all_time.value == today.lift_over_all_time.value
    assert selector({"svd": [SVD]}).recheck(old) is not None
    rows = comparison_rows({"metrics": [vars(m) for m in old.measurements], "details": {}}, "ndcg")["warm"]
    assert [row["lift"] for row in rows] == [None, None]


def test_the_reports_headline_is_what_its_table_shows(project):
    project.load(**seasonal_frames()).configure(SHOP + '[models.svd]\nkind = "hybrid_svd"\nrank = [4, 8]\ntrend = 1')
    project.call("run")
    page = Path(project.call("report").out.strip()).read_text()
    headline = re.search(r"<b>([\d.]+)&times;</b>as good as best sellers", page)[1]
    chosen = re.search(r'svd(?:</b>)?</td>\s*<td class="figure">([\d.]+)', page)[1]
    popular = re.search(r'popular</td>\s*<td class="figure">([\d.]+)', page)[1]
    assert "recent_days" in page
    assert float(headline) == pytest.approx(float(chosen) / float(popular), abs=0.06)


def test_only_its_owner_may_read_a_report(project, tmp_path):
    project.shop().call("run")
    older = tmp_path / "older.html"
    older.touch()
    older.chmod(0o644)
    for options in ([], ["-o", older]):
        path = Path(project.call("report", *options).out.strip())
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_comparison_says_that_it_ignores_rules():
    ruled = selector({"svd": [SVD]}, rules=Rules(boost=np.ones(120)))
    searched = ruled.search()
    assert searched.notes == (RULES_NOTE,)
    assert ruled.recheck(searched).notes == (RULES_NOTE,)
    assert selector({"svd": [SVD]}).search().notes == ()


def linked_shop():
    frames = shop_frames(400, 120)
    ids = frames["items"].item_id
    links = pd.DataFrame([(a, b) for i, a in enumerate(ids) for b in ids[i % 4 :: 4]])
    return Dataset.from_frames(frames["events"], items=frames["items"], item_similarity=links)


def test_the_comparison_with_no_features_drops_supplied_links_too():
    grids = {"ridge": [Candidate(Popular(cold_start="ridge"))]}
    comparison = ModelSelector(
        linked_shop(), grids, Evaluation(protocol="cold_items"), ListOptions(), Workspace()
    ).search()
    (gain,) = (m for m in comparison.measurements if m.metric == "ndcg_vs_no_features")
    assert gain.ci_low > 0


def test_a_model_without_links_does_not_inherit_anothers_similarity():
    data, workspace = linked_shop(), Workspace()
    HybridSVD(rank=4).fit(data, workspace)
    unlinked = HybridSVD(rank=4, supplied_similarity=False).fit(data, workspace)
    np.testing.assert_allclose(unlinked.singular_values, HybridSVD(rank=4, alpha=0).fit(data).singular_values, 1e-4)


def live_figures(lists, popular, scored):
    """Users 1 to 4 go on to buy `new`, which overtook `old` just before the publication."""
    rows = [(user, "first", 0) for user in range(1, 5)]
    rows += [(user, "old", 1) for user in range(10, 40)]
    rows += [(user, "new", 98) for user in range(40, 45)]
    rows += [(user, "new", 101) for user in range(1, 5)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "day"])
    data = Dataset.from_frames(events.assign(at=START + pd.to_timedelta(events.day, "D")), time="at")
    scope = Scope(data, build_rules(data, {"score_users": [pa.array(scored)]}, 0), ListOptions())
    acting = acting_users(scope, (START + pd.Timedelta(days=100)).value // 1000, Evaluation())
    measurements = score_lists(acting, [(user, 1, item) for user, item in lists.items()], popular, "svd", 1, "hit_rate")
    return {(m.model, m.metric): m.value for m in measurements}


def test_live_metrics_leave_out_only_users_who_were_not_meant_to_have_a_list():
    lists = {1: "new", 2: "old"}
    assert live_figures(lists, ["old"], scored=[1, 2])["svd", "hit_rate"] == 1 / 2
    assert live_figures(lists, ["old"], scored=[2])["svd", "hit_rate"] == 1 / 2
    assert live_figures(lists, ["new"], scored=[1, 2, 3])["svd", "hit_rate"] == 2 / 3
    assert live_figures(lists, [], scored=[1, 2, 3])["svd", "hit_rate"] == 1 / 3


def test_live_metrics_have_the_best_sellers_of_that_day_as_their_baseline():
    figures = live_figures({1: "new", 2: "old"}, [], scored=[1, 2])
    assert figures["popular", "hit_rate"] == 1
    assert figures["svd", "lift"] == 1 / 2


def test_past_lists_are_scored_though_a_users_id_does_not_fit(tmp_path, prefect, postgresql):
    project = Project(tmp_path, postgresql.new_database()).shop(FIXED)
    project.sql("ALTER TABLE users ALTER user_id TYPE integer")
    project.call("run", "--as-of", "2024-03-20")
    project.add_events((2**40, "i01", "2024-04-01"))
    project.call("run")
    assert project.sql("SELECT DISTINCT run_id FROM shop_metrics WHERE protocol = 'live'") == [(1,)]
