"""Incumbents, measured backfills, experiments and warnings, as an operator uses them."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from tests.support.project import FIXED, SHOP, START, shop_frames
from tests.support.web import web_server

PAID = SHOP.replace('time = "at"', 'time = "at"\namount = "paid"')
SELLERS = "SELECT item_id, -COUNT(*) AS position FROM events WHERE at < :as_of GROUP BY item_id"
OLD = '[models.old]\nkind = "table"\nquery = "{}"\n'
TWO_ARMS = '[experiment]\nname = "spring"\narms = { recmill = 0.5, popular = 0.5 }\ncontrol = "popular"\n'


def shop(project, more, users=400):
    frames = shop_frames(users)
    return project.load(**frames | {"events": frames["events"].assign(paid=2.5)}).configure(PAID + more)


def frame(project, query):
    return pd.read_sql(sa.text(query), project.engine)


def arms(project):
    return dict(project.sql("SELECT user_id, arm FROM shop_arms"))


def spend(project, users, paid, day):
    at = START + pd.Timedelta(days=day)
    project.load("append", events=pd.DataFrame({"user_id": users, "item_id": "i00", "at": at, "paid": paid}))


def test_an_incumbent_is_judged_as_of_each_cut_and_never_published(project):
    printed = shop(project, FIXED + OLD.format(SELLERS), users=2000).call("run").out
    assert "recmill beats 'old'" in printed
    assert "unfair" not in printed
    assert project.sql("SELECT model FROM shop_runs") == [("svd",)]
    values = dict(project.sql("SELECT model, value FROM shop_metrics WHERE cohort = 'warm' AND metric = 'ndcg'"))
    ((ratio,),) = project.sql("SELECT value FROM shop_metrics WHERE metric = 'chosen_over_it'")
    assert ratio == pytest.approx(values["svd"] / values["old"])
    assert values["old"] == pytest.approx(values["popular"], rel=0.15)
    assert "recmill beats &#39;old&#39;" in (project.state / "reports" / "run-1.html").read_text()


def test_an_incumbent_that_has_seen_the_future_is_called_unfair(project):
    cheat = "SELECT user_id, item_id, -julianday(at) AS position FROM events WHERE user_id < 1200"
    printed = shop(project, FIXED + OLD.format(cheat)).call("evaluate").out
    assert "unfair in its favour" in printed
    assert "has lists for only" in printed
    project.configure(PAID + OLD.format("SELECT item_id FROM items"))
    assert "no column 'position'" in project.call("check", expect=2).err


def test_a_backfill_is_scored_in_hits_and_money_against_what_followed(project):
    shop(project, FIXED).call("backfill", "--from", "2024-03-01", "--to", "2024-03-11", "--every", "10d")
    events = frame(project, "SELECT * FROM events")
    later = events[(events["at"] >= "2024-03-01") & (events["at"] < "2024-03-11")]
    later = later[later.user_id.isin(events.user_id[events["at"] < "2024-03-01"])]
    listed = frame(project, "SELECT user_id, item_id FROM shop_recommendation_history WHERE run_id = 1")
    hits = len(later.merge(listed)) / later.user_id.nunique()
    rows = frame(project, "SELECT * FROM shop_metrics WHERE run_id = 1 AND protocol = 'backfill' AND cohort = 'warm'")
    values = rows.set_index(["model", "metric"]).value
    assert values["svd", "hits"] == pytest.approx(hits)
    assert values["svd", "matched_amount"] == pytest.approx(2.5 * hits)
    assert values["popular", "hits"] < hits
    project.call("report", 1, "--output", project.folder / "report.html")
    page = (project.folder / "report.html").read_text()
    assert "spent on them" in page
    assert "earned" not in page.replace("learned", "")


def test_each_arm_gets_its_own_lists_through_the_ordinary_views(anywhere):
    models = FIXED + '[models.near]\nkind = "neighbours"\n' + OLD.format("SELECT 'i07' AS item_id, 1 AS position")
    mail = '[lists.mail]\nkind = "for_you"\n'
    project = shop(anywhere, FIXED + mail)
    project.call("run")
    plain, popular = (
        project.lists(),
        [item for (item,) in project.sql("SELECT item_id FROM shop_popular ORDER BY position")],
    )
    shares = "{ recmill = 0.2, popular = 0.2, none = 0.4, near = 0.1, old = 0.1 }"
    project.configure(PAID + models + mail + f'[experiment]\nname = "x"\narms = {shares}\ncontrol = "none"\n')
    assert "needs its model trained" in project.call("refresh").out
    project.call("run")

    lists, assigned = project.lists(), arms(project)
    had = frame(project, "SELECT * FROM events").groupby("user_id").item_id.agg(set).to_dict()
    assert len(assigned) == 400
    assert lists.keys() == project.lists("mail").keys() == {user for user, arm in assigned.items() if arm != "none"}
    for user, arm in assigned.items():
        unseen = [item for item in popular if item not in had.get(user, ())]
        assert arm != "recmill" or lists[user] == plain[user]
        assert arm != "popular" or lists[user][: len(unseen)] == unseen
        assert arm != "old" or lists[user][0] == "i07" or "i07" in had[user]
    assert any(lists[user] != plain[user] for user, arm in assigned.items() if arm == "near")
    assert project.call("refresh", "--json").json["rows_written"] == 0

    user = next(user for user, arm in assigned.items() if arm == "popular")
    assert project.call("explain", user, "--json").json["arm"] == "popular"
    project.call("forget", user)
    project.call("rollback")
    assert not any(assigned[user] == "none" for user in project.lists())
    assert "experiment waits" in project.call("refresh").out  # that training has no model for the arm `near`
    assert len(arms(project)) == 399

    project.configure(PAID + FIXED + mail).call("refresh")
    assert len(project.lists()) == 399
    assert len(project.call("experiment", "--json").json["experiments"][0]["results"]) == 15


def test_an_experiment_waits_then_finds_a_gain_and_survives_new_shares(project):
    def verdict(day):
        project.call("refresh", "--as-of", str(START + pd.Timedelta(days=day)), "--force")
        return project.call("experiment", "--json").json["experiments"][0]

    assert "would likely detect a gain in amount per user of" in shop(project, FIXED + TWO_ARMS).call("check").out
    project.call("run", "--as-of", str(START + pd.Timedelta(days=101)))
    assert "too early to tell" in project.call("experiment").out
    first = arms(project)
    random = np.random.default_rng(0)
    users = np.array(list(first))
    is_treated = np.array([arm == "recmill" for arm in first.values()])

    spend(project, users, random.uniform(0, 20, 400), day=102)
    assert "too early to tell recmill from popular in amount per user" in verdict(103)["verdict"]
    spend(project, users, 5.0 + 8 * is_treated, day=110)
    standing = verdict(120)
    assert "more amount per user than popular" in standing["verdict"]
    row = next(row for row in standing["results"] if (row["arm"], row["metric"]) == ("recmill", "amount_per_user"))
    assert row["ci_low"] < 8 < row["ci_high"] < 12
    assert project.call("status", "--json").json["experiments"][0]["verdict"] == standing["verdict"]
    project.call("report", "--output", project.folder / "report.html")
    assert "more amount per user" in (project.folder / "report.html").read_text()

    project.configure(PAID + FIXED + TWO_ARMS.replace("0.5, popular = 0.5", "0.9, popular = 0.1"))
    spend(project, np.arange(5000, 5300), 1.0, day=121)
    assert "more amount per user" in verdict(122)["verdict"]
    later = arms(project)
    assert {user: later[user] for user in first} == first
    assert 250 < sum(later[user] == "recmill" for user in range(5000, 5300)) < 290

    project.sql(
        "DELETE FROM shop__arms WHERE arm = 'popular' AND user_id % 4 > 0",
        "UPDATE shop__arms SET arm = 'recmill' WHERE user_id % 2 = 1",
    )
    project.sql(
        "DELETE FROM events WHERE user_id NOT IN (SELECT user_id FROM shop__arms)",
        "DELETE FROM users WHERE user_id NOT IN (SELECT user_id FROM shop__arms)",
    )
    assert "sizes do not match" in verdict(123)["verdict"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("popular = 0.5", "popular = 0.2"), "add up to 0.7"),
        (("recmill =", "recmil ="), "Did you mean 'recmill'"),
        (('control = "popular"', 'control = "none"'), "one of `arms`"),
        (('time = "at"\n', ""), "needs a `time` column"),
    ],
)
def test_an_experiment_that_cannot_run_is_an_error_that_says_why(project, change, cause):
    project.configure((PAID + TWO_ARMS).replace(*change))
    assert cause in project.call("check", expect=2).err


def test_status_and_the_webhook_warn_when_live_quality_falls(project):
    with web_server() as hook:
        shop(project, FIXED + f'[gate]\nwebhook = "{hook.address}"\nwebhook_on_success = true\n', users=2000)
        for day in (60, 68, 76, 84, 92):
            project.call("run", "--as-of", str(START + pd.Timedelta(days=day)))
        assert [request.json["status"] for request in hook.requests] == ["published"] * 5
        health = project.call("status", "--json").json
        assert health["ok"]
        assert health["live_lift"]["ci_low"] > 1

        # Tastes turn round.
        other_genre = "'i' || printf('%02d', (CAST(SUBSTR(item_id, 2) AS INTEGER) + 1) % 38)"
        project.sql(f"UPDATE events SET item_id = {other_genre} WHERE at >= '2024-04-02'")
        project.call("run", "--force")
    assert [request.json["status"] for request in hook.requests[5:]] == ["warning", "published"]
    assert "Live quality has fallen" in project.call("status", expect=1).out
