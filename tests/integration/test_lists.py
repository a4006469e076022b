"""Named lists on a live pipeline."""

import threading

import pandas as pd
import pytest
import sqlalchemy as sa

from tests.support.project import FIXED, SHOP
from tests.support.site import site_frames

SITE = SHOP.replace('time = "at"', 'time = "at"\nbasket = "order_id"') + FIXED
AISLE = '[lists.aisle]\nkind = "for_you"\nper = "aisle"\ntop_n = 2\n'
AGAIN = '[lists.again]\nkind = "buy_again"\n'
LOCAL = '[lists.local]\nkind = "popular"\namong = "country"\ntop_n = 3\n'
FANS = '[lists.fans]\nkind = "audience"\ntop_n = 3\n'
MAIL = '[lists.mail]\nkind = "for_you"\ntop_n = 3\n'
WEEKLY = MAIL + "every_days = 7\nno_repeat_days = 10\n"
EVERYTHING = AISLE + AGAIN + LOCAL + FANS + MAIL
VIEWS = ("aisle", "again", "local", "fans", "mail", "bought_together")


def site(project, lists):
    return project.load(**site_frames()).configure(SITE + lists)


def frame(project, view):
    return pd.read_sql(sa.text(f"SELECT * FROM shop_{view}"), project.engine)


def contents(project):
    return {
        view: sorted(map(str, frame(project, view).drop(columns=["run_id", "score"]).values.tolist())) for view in VIEWS
    }


def assert_no_gaps(rows):
    key = list(rows.columns[: rows.columns.get_loc("position")])
    assert (rows.sort_values("position").groupby(key).cumcount().sort_index() + 1 == rows.position).all()


def test_every_view_has_its_columns_and_takes_part_in_rollback_forget_and_backfill(anywhere):
    project = site(anywhere, EVERYTHING)
    project.call("run")
    assert {view: list(frame(project, view).columns) for view in VIEWS} == {
        "aisle": ["user_id", "item_group", "position", "item_id", "score", "source", "because_item_id", "run_id"],
        "again": ["user_id", "position", "item_id", "score", "source", "because_item_id", "run_id"],
        "mail": ["user_id", "position", "item_id", "score", "source", "because_item_id", "run_id"],
        "local": ["user_group", "position", "item_id", "score", "run_id"],
        "fans": ["item_id", "position", "user_id", "score", "run_id"],
        "bought_together": ["item_id", "position", "other_item_id", "score", "run_id"],
    }
    first = contents(project)
    assert all(first.values())

    withdrawn = frame(project, "local").item_id.mode()[0]
    project.sql(f"UPDATE items SET available = 0 WHERE item_id = '{withdrawn}'")
    project.call("run")
    project.call("rollback")
    for view, rows in contents(project).items():
        assert len(rows) == sum(f"'{withdrawn}'" not in row for row in rows) > 0.6 * len(first[view])
        assert_no_gaps(frame(project, view))
    project.sql("UPDATE items SET available = 1")
    project.call("refresh")
    assert contents(project) == first

    user = frame(project, "fans").user_id.mode()[0]
    project.call("backfill", "--from", "2024-03-15", "--to", "2024-03-15")
    for view in VIEWS:
        assert pd.to_datetime(frame(project, f"{view}_history").as_of, utc=True, format="mixed").min().month == 3
    project.call("forget", user)
    for view in ("aisle", "again", "fans", "mail"):
        assert user not in set(frame(project, f"{view}_history").user_id)
        assert_no_gaps(frame(project, view))


def test_lists_are_added_changed_and_removed_while_a_reader_reads(anywhere):
    project = site(anywhere, MAIL)
    project.call("run")
    project.sql("CREATE VIEW own AS SELECT user_id, item_id FROM shop_mail")
    counts, stop = [], threading.Event()

    def read():
        while not stop.wait(0.01):
            try:
                counts.append(project.sql("SELECT COUNT(DISTINCT user_id) FROM own")[0][0])
            except sa.exc.DBAPIError as error:
                counts.append(error)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        waiting = project.configure(SITE + MAIL + 'per = "aisle"\n' + LOCAL + AGAIN).call("refresh")
        assert set(frame(project, "mail").item_group) == {"a", "b", "c"}
        assert len(frame(project, "local")) == 9
        assert "lists.again needs a model of its own" in waiting.out
        project.configure(SITE + MAIL + AGAIN).call("run")
    finally:
        stop.set()
        reader.join()
    assert set(counts) == {60}
    assert len(frame(project, "mail")) == 180
    assert len(frame(project, "again"))

    printed = project.configure(SITE + MAIL).call("refresh").out
    assert frame(project, "again").empty
    assert frame(project, "local").empty
    (advice,) = (line for line in printed.splitlines() if "shop_again is empty" in line)
    project.sql(*advice.partition("To drop it: ")[2].rstrip("; ").split(";"))
    assert "shop_again" not in project.call("refresh").out


def test_a_change_of_owner_waits_until_the_old_views_are_dropped(project):
    site(project, MAIL).call("run")
    project.configure(SITE + '[lists.mail]\nkind = "popular"\n')
    for command in ("check", "refresh", "run"):
        assert "DROP VIEW" in project.call(command, expect=2).err
    project.sql("DROP VIEW shop_mail", "DROP VIEW shop_mail_history")
    project.call("refresh")
    assert list(frame(project, "mail").position) == list(range(1, 11))


def test_a_name_that_a_users_table_has_is_refused(project):
    site(project, MAIL).sql("CREATE TABLE shop_mail (address TEXT)")
    assert "'shop_mail' already exists" in project.call("run", expect=2).err


def test_a_weekly_list_holds_across_trainings_replaces_only_the_withdrawn_and_does_not_repeat(project):
    def on(day, command):
        project.call(command, "--as-of", f"2024-05-{day:02}", "--force")
        return project.lists("mail")

    site(project, WEEKLY)
    first = on(1, "run")
    project.load("append", events=site_frames(seed=5)["events"].dropna().query("user_id > 1030"))
    withdrawn = first[1000][0]
    project.sql(f"UPDATE items SET available = 0 WHERE item_id = '{withdrawn}'")
    held = on(3, "run")
    for user in range(1000, 1031):
        kept = [item for item in first[user] if item != withdrawn]
        assert held[user][: len(kept)] == kept
        assert len(held[user]) == 3
    assert on(7, "refresh") == held

    second, third = on(8, "refresh"), on(15, "run")
    for user in held:
        assert len({*held[user], *second[user], *third[user]}) == 9
    assert "no_repeat_days" in project.call("explain", 1000, "--list", "mail", "--item", second[1000][0]).out
    fourth = on(22, "refresh")
    assert any(set(fourth[user]) & set(held[user]) for user in held)
    assert not any(set(fourth[user]) & {*second[user], *third[user]} for user in held)

    project.call("forget", 1000)
    assert 1000 not in on(23, "refresh")


def test_the_gate_refuses_a_list_that_has_emptied(project):
    site(project, MAIL + "items = { query = \"SELECT item_id FROM items WHERE brand = 'b1'\" }\n").call("run")
    project.sql("UPDATE items SET brand = 'b2'")
    assert "shop_mail would be empty" in project.call("refresh", expect=3).err
    assert len(frame(project, "mail"))
    project.call("refresh", "--force")
    project.call("refresh")


def test_users_lists_can_be_turned_off(project):
    site(project, LOCAL + "[output]\ntop_n = 0\n").call("run")
    for command in ("refresh", "run", "report", "status"):
        project.call(command)
    assert frame(project, "recommendations").empty
    assert frame(project, "bought_together").position.max() == 10


def test_explain_knows_every_list(project):
    pins = 'pins = { query = "SELECT \'i35\' AS item_id, 2 AS position" }\nnot_in = ["recommendations"]\n'
    site(project, EVERYTHING + pins).call("run")

    def explained(name, *arguments):
        assert project.call("explain", *arguments, "--list", name).out
        return project.call("explain", *arguments, "--list", name, "--json").json

    mail = explained("mail", 1001)["items"]
    assert [entry["item"].split()[0] for entry in mail] == project.lists("mail")[1001]
    assert mail[1]["source"] == "pinned"
    assert "`not_in`" in explained("mail", 1001, "--item", project.lists()[1001][0])["absent"]
    assert "has had it" in explained("aisle", 1001, "--item", project.lists("again")[1001][0])["absent"]
    assert "has not had it" in explained("again", 1001, "--item", "i35")["absent"]
    assert explained("bought_together", "i01")["items"][0]["source"] == "from shared baskets"
    assert "same product" in explained("bought_together", "i01", "--item", "i01")["absent"]
    assert len(explained("local", " FR")["items"]) == len(explained("fans", "i01")["items"]) == 3
    assert "Did you mean 'mail'" in project.call("explain", 1001, "--list", "mial", expect=2).err


def test_each_list_is_measured_beside_its_baseline_and_shown_in_the_report(project):
    more = '[lists.new]\nkind = "new_arrivals"\n[lists.rising]\nkind = "trending"\n[lists.alike]\nkind = "similar"\n'
    project.load(**site_frames(users=1500)).configure(SITE + EVERYTHING + more).call("run", "--retune")
    lifts = dict(project.sql("SELECT model, value FROM shop_metrics WHERE cohort = 'list' AND metric = 'lift'"))
    assert {*VIEWS, "alike"} - {"fans"} <= lifts.keys()
    assert lifts["mail"] > 1.3
    project.call("report", "--output", project.folder / "report.html")
    page = (project.folder / "report.html").read_text()
    assert all(text in page for text in ("How good are the other lists?", "aisle, a", "local, de", "<li>Title "))


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ('[lists.popular]\nkind = "popular"', "would clash"),
        ('[lists.mail_history]\nkind = "popular"', "would clash"),
        ('[lists."a; DROP"]\nkind = "popular"', "lower-case"),
        (MAIL + 'among = "country"', "for_you has one"),
        (MAIL + 'not_in = ["similar_items"]', "other owners"),
        (MAIL + 'not_in = ["recomendations"]', "Did you mean 'recommendations'"),
        (MAIL + 'not_in = ["mail"]', "circle"),
        (MAIL + 'per = "asile"', "Did you mean 'aisle'"),
        (MAIL + "pins = { query = \"SELECT 'i01' AS item_id, 4 AS position\" }", "from 1 to"),
        (FANS + 'per = "aisle"', "holds users"),
        (AGAIN + 'pins = { table = "items" }', "only what the user has had"),
    ],
)
def test_a_list_that_makes_no_sense_is_an_error_that_says_why(project, section, cause):
    assert cause in site(project, section).call("check", expect=2).err


def test_check_refuses_a_list_of_too_many_rows(project):
    frames = site_frames()
    frames["users"] = pd.DataFrame({"user_id": range(6000), "taste": "t1", "country": "fr"})
    project.load(**frames).configure(SITE + '[lists.huge]\nkind = "for_you"\nper = "title"\ntop_n = 1000\n')
    assert "lists.huge could have 216,000,000 rows" in project.call("check", expect=2).err


def test_groups_that_differ_in_case_or_spaces_are_one(project):
    site(project, AISLE + LOCAL).call("run")
    clean = [frame(project, view).drop(columns="run_id") for view in ("aisle", "local")]
    project.sql(
        "UPDATE items SET aisle = UPPER(aisle) || ' ' WHERE rowid % 9 = 0",
        "UPDATE users SET country = ' ' || country WHERE rowid % 2",
    )
    project.call("run")
    for view, expected in zip(("aisle", "local"), clean, strict=True):
        pd.testing.assert_frame_equal(frame(project, view).drop(columns="run_id"), expected)
