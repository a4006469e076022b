"""What a run does with no [models]."""

import numpy as np
import pandas as pd
import pytest

from tests.support import patterns
from tests.support.rescoring import assert_views_equal, rescored_views

EVENTS = '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\n'
IN_ORDER = EVENTS + 'order = "step"\n'


def mixed_log():
    """Walks along a ring, with noise: no one scorer is enough."""
    walks, noise = patterns.series(users=900, length=8), patterns.noise(users=900, length=8, seed=1)
    is_noise = np.random.default_rng(0).random(len(walks)) < 0.3
    return walks.assign(item_id=np.where(is_noise, noise.item_id, walks.item_id))


def test_a_run_ranks_compares_the_papers_models_and_shows_what_each_scorer_added(project):
    project.load(events=mixed_log()).configure(IN_ORDER).call("run")
    assert "ranker" in project.sql("SELECT model FROM shop_runs")[0][0]
    rows = project.sql("SELECT model, metric, value, protocol FROM shop_metrics WHERE cohort = 'warm'")
    assert {"hybrid_svd", "cmf", "neighbours", "sequence", "ranker", "linear ranker"} <= {row[0] for row in rows}
    assert {row[3] for row in rows} == {"next_item"}
    added = {metric.removeprefix("ndcg_from_"): value for _, metric, value, _ in rows if "_from_" in metric}
    assert max(added, key=added.get) == "sequence"
    project.call("report", "--output", project.folder / "report.html")
    assert "What does each scorer add?" in (project.folder / "report.html").read_text()


def test_the_ranker_obeys_rules_explains_itself_refreshes_and_forgets(project):
    events = mixed_log()
    groups = pd.DataFrame({"item_id": range(80), "brand": np.arange(80) // 10})
    rules = '[rules]\nvariety = { table = "groups", group = "brand", at_most = 1 }\n'
    ranker = '[models.ranked]\nkind = "ranker"\nrank = 8\ncandidates = 10\n[output]\ntop_n = 8\n'
    project.load(events=events, groups=groups).configure(IN_ORDER + rules + ranker).call("run")
    lists = project.lists()
    assert all(sorted(item // 10 for item in items) == list(range(8)) for items in lists.values())
    reasons = pd.read_sql("SELECT user_id, because_item_id AS item_id FROM shop_recommendations", project.engine)
    assert len(reasons.dropna().merge(events[["user_id", "item_id"]].drop_duplicates())) == reasons.item_id.count() > 0

    explained = project.call("explain", 5, "--json").json
    assert [int(entry["item"]) for entry in explained["items"]] == lists[5]
    assert int(explained["items"][0]["because"][0]["item"]) in set(events.item_id[events.user_id == 5])

    project.load("append", events=patterns.log([(5, lists[5][0], 99)]))
    project.call("refresh")
    assert [user for user, items in project.lists().items() if items != lists[user]] == [5]
    assert project.sql("SELECT rows_written FROM shop_runs WHERE run_id = 2") == [(8,)]
    assert_views_equal(project.views(), rescored_views(project))

    project.call("forget", 5)
    project.call("refresh")
    assert 5 not in project.lists()


def test_on_noise_the_choice_is_no_worse_than_best_sellers(project):
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, 81)
    histories = [random.choice(80, 6, replace=False, p=shares / shares.sum()) for _ in range(900)]
    events = patterns.log([(user, item, step) for user, own in enumerate(histories) for step, item in enumerate(own)])
    past, last = patterns.without_last(events)
    project.load(events=past).configure(IN_ORDER).call("run")
    sellers = past.item_id.value_counts().index
    plain = np.mean([last[user] in sellers.difference(histories[user][:5], sort=False)[:10] for user in last.index])
    assert np.mean([last[user] in items for user, items in project.lists().items()]) > plain - 0.02


def test_on_a_handful_of_events_shared_buyers_count(project):
    baskets = [["tea", "mug"]] * 3 + [["beer", "crisps"]] * 5 + [["tea"]]
    events = pd.DataFrame([(user, item) for user, basket in enumerate(baskets) for item in basket])
    project.load(events=events.set_axis(["user_id", "item_id"], axis=1)).configure(EVENTS).call("run")
    found = project.sql("SELECT item_id, source FROM shop_recommendations WHERE user_id = 8 ORDER BY position")
    assert found == [("mug", "history"), ("beer", "popular"), ("crisps", "popular")]


def test_with_one_event_each_users_are_served_by_their_attributes(project):
    random = np.random.default_rng(0)
    users = pd.DataFrame({"user_id": range(1200), "taste": [f"t{user % 4}" for user in range(1200)]})
    events = pd.DataFrame({"user_id": range(1100), "item_id": 4 * random.integers(6, size=1100) + np.arange(1100) % 4})
    described = '[users]\ntable = "users"\nid = "user_id"\nfeatures = { taste = "category" }\n[output]\ntop_n = 4\n'
    project.load(events=events, users=users).configure(EVENTS + described).call("run")
    found = pd.read_sql("SELECT * FROM shop_recommendations", project.engine)
    assert set(found.source) == {"user_features"}
    assert (found.item_id % 4 == found.user_id % 4).all()


@pytest.mark.parametrize("users", [60, 900])
def test_an_item_that_most_people_dislike_is_not_offered(project, users):
    """Everyone tries item 0, so it has the most likes, though seven in ten give it one star."""
    random = np.random.default_rng(0)
    rows = [(user, 0, 5 if user % 10 < 3 else 1) for user in range(users * 9 // 10)]
    rows += [(user, item, 5) for user in range(users) for item in 1 + random.choice(30, 5, replace=False)]
    project.load(events=pd.DataFrame(rows, columns=["user_id", "item_id", "stars"]))
    project.configure(EVENTS + 'value = "stars"\nfeedback = "ratings"\n[output]\ntop_n = 3\n').call("run")
    assert project.sql("SELECT COUNT(*) FROM shop_recommendations WHERE item_id = 0")[0][0] <= users // 100
