"""Leaving it running: the gate, refreshes, backfills, rollbacks and forgetting."""

import errno
import shutil
from collections import Counter

import pytest

from recmill.core.publishing import refresh
from recmill.core.selection import training
from recmill.sql.dialects.database import TransientError
from recmill.sql.output.writer import ListWriter
from tests.support import drills
from tests.support.interposing import during, raiser
from tests.support.project import FIXED, SHOP, Project
from tests.support.rescoring import assert_views_equal, rescored_views

GRID = FIXED.replace("rank = 4", "rank = [2, 4]")


def live(project):
    return project.sql("SELECT DISTINCT run_id FROM shop_recommendations")[0][0]


def test_a_refresh_takes_in_every_kind_of_change_and_writes_little(anywhere):
    anywhere.shop().call("run")
    before = anywhere.lists()
    assert anywhere.call("refresh", "--json").json["rows_written"] == 0
    gone = anywhere.sql("SELECT item_id FROM events WHERE user_id = 1005")[0][0]
    anywhere.sql(f"DELETE FROM events WHERE user_id = 1005 AND item_id = '{gone}'")
    anywhere.add_events((1001, before[1001][0], "2023-06-01"), (7, "i02", "2024-05-01"))
    anywhere.call("refresh")
    after = anywhere.lists()
    assert before[1001][0] not in after[1001] and gone in after[1005] and int(after[7][0][1:]) % 4 == 2
    assert drills.stored_rows(anywhere, "valid_from = 3") == 30 and live(anywhere) == 3
    assert anywhere.sql("SELECT COUNT(*) FROM shop_recommendation_history WHERE run_id = 1") == [(1200,)]
    best = anywhere.sql("SELECT item_id FROM shop_popular WHERE position = 1")[0][0]
    anywhere.sql(
        f"UPDATE items SET available = 0 WHERE item_id = '{best}'", "INSERT INTO items VALUES ('a1', 'g1', 'New', 1)"
    )
    anywhere.call("refresh")
    for view, column in (("recommendations", "item_id"), ("popular", "item_id"), ("similar_items", "similar_item_id")):
        assert not anywhere.sql(f"SELECT 1 FROM shop_{view} WHERE {column} = '{best}'")
    assert "a1" in anywhere.lists("audiences") and "a1" in anywhere.lists("similar_items")
    assert any("a1" in items for items in anywhere.lists().values())


@pytest.mark.parametrize(
    "more",
    [
        FIXED + "trend = 0.5\nfade_days = 20\nattribute_events = 1",
        '[models.m]\nkind = "cmf"\nrank = 4\nregularization = 2',
        '[models.m]\nkind = "offsets"\nrank = 4\nregularization = 2\n[output]\nnew_item_slots = 1',
        '[models.m]\nkind = "ease"\n[output]\nrepeat_items = true',
        '[models.m]\nkind = "popular"',
        FIXED + '[output]\nsubstitutes = true\n[rules]\nvariety = { table = "items", group = "genre", at_most = 4 }',
    ],
    ids=["svd", "cmf", "offsets", "ease", "popular", "rules"],
)
def test_a_refresh_gives_the_lists_that_folding_in_everyone_would(project, more):
    project.shop(more).sql("UPDATE items SET available = 0 WHERE item_id = 'i01'")
    project.call("run")
    changes = [
        [
            "UPDATE items SET available = item_id <> 'i02'",
            "UPDATE users SET taste = 't1' WHERE user_id IN (1118, 1003)",
        ],
        [
            "INSERT INTO items VALUES ('n1', 'g2', '', 1), ('n2', NULL, '', 1)",
            "INSERT INTO events SELECT user_id, 'n2', at FROM events WHERE item_id = 'i03'",
        ],
        [
            "DELETE FROM events WHERE user_id = 1010",
            "DELETE FROM users WHERE user_id = 1010",
            "UPDATE events SET at = '2024-05-01' WHERE rowid % 50 = 0",
        ],
    ]
    for statements in changes:
        project.sql(*statements)
        project.call("refresh")
        assert_views_equal(project.views(), rescored_views(project))
    assert 1010 not in project.lists()
    assert "n2" in project.lists("similar_items")


@pytest.mark.parametrize(("before", "after"), [(None, 3), (4, 3), (3, 4)])
def test_a_refresh_follows_a_new_or_changed_variety(project, before, after):
    def with_cap(cap):
        return FIXED + (f'[rules]\nvariety = {{ table = "items", group = "genre", at_most = {cap} }}' if cap else "")

    project.shop(with_cap(before)).call("run")
    project.configure(SHOP + with_cap(after)).call("refresh")
    genres = [Counter(int(item[1:]) % 4 for item in items) for items in project.lists().values()]
    assert max(max(counts.values()) for counts in genres) == after


def test_a_refresh_drops_a_deleted_item_as_a_reason(project):
    project.shop().call("run")
    reasons = "SELECT COUNT(*) FROM shop_recommendations WHERE because_item_id = 'i01'"
    assert project.sql(reasons) != [(0,)]
    project.sql("DELETE FROM items WHERE item_id = 'i01'")
    project.call("refresh")
    assert project.sql(reasons) == [(0,)]


def test_a_refresh_needs_the_live_model_and_a_run_rebuilds_it(project):
    assert "recmill run" in project.shop().call("refresh", expect=2).err
    project.call("run")
    assert (
        "genre has changed"
        in project.configure(SHOP.replace('genre = "category"', 'genre = "text"')).call("refresh", expect=2).err
    )
    (model,) = project.configure(SHOP + FIXED).state.glob("models/*")
    shutil.copy(next(project.state.glob("editions/*")), model)
    assert "differs" in project.call("refresh", expect=2).err
    shutil.rmtree(project.state)
    project.call("refresh", expect=2)
    project.call("run")
    project.call("refresh")


def test_rollback_pins_and_retention_keeps_three(anywhere):
    assert "nothing to return to" in (anywhere.shop().call("run") and anywhere.call("rollback", expect=2).err)
    first = anywhere.lists()
    anywhere.configure(SHOP + FIXED.replace("4", "3")).call("run")
    anywhere.call("rollback")
    assert anywhere.lists() == first and live(anywhere) == 1
    for _ in range(3):
        assert anywhere.call("run", "--json").json["status"] == "held"
    anywhere.add_events((1001, first[1001][0], "2024-05-01"))
    anywhere.call("refresh")
    assert {user for user, items in anywhere.lists().items() if items != first[user]} == {1001}
    anywhere.call("rollback", 2)
    assert live(anywhere) == 2
    anywhere.call("rollback", 3, expect=2)
    anywhere.call("rollback", "--release")
    for _ in range(3):
        anywhere.call("run")
    assert sorted(anywhere.sql("SELECT DISTINCT run_id FROM shop_recommendation_history")) == [(7,), (8,), (9,)]
    assert drills.stored_rows(anywhere) == 3600 and len(list(anywhere.state.glob("editions/*"))) == 3


def test_backfills_see_only_their_past_and_leave_the_live_lists_alone(anywhere):
    anywhere.shop(GRID).add_events((1000, "i30", None))
    anywhere.call("run")
    before, dates = anywhere.lists(), ("--from", "2024-02-01", "--to", "2024-02-15", "--every", "7d")

    def history():
        return anywhere.sql(
            "SELECT as_of, user_id, position, item_id FROM shop_recommendation_history WHERE run_id > 1 "
            "ORDER BY 1, 2, 3"
        )

    assert "today's" in anywhere.call("backfill", *dates[:3], "2024-02-08").out
    done = anywhere.call("backfill", *dates, "--json").json
    assert (len(done["runs"]), done["skipped"]) == (1, 2) and done["runs"][0]["dropped"]["no time"] == 1
    first = history()
    assert len({row[0] for row in first}) == 3 and not {1118, 1119, "i38", "i39"} & {
        cell for row in first for cell in row
    }
    anywhere.sql("INSERT INTO items VALUES ('n1', 'g9', '', 1)")
    anywhere.add_events(*[(user, "n1", "2024-02-15") for user in range(990, 1050)])
    anywhere.call("backfill", *dates, "--redo")
    assert history() == first and anywhere.lists() == before and live(anywhere) == 1
    anywhere.call("backfill", *dates, "--drop")
    assert not history() and drills.stored_rows(anywhere) == 1200
    assert "`time` column" in anywhere.configure(SHOP.replace('time = "at"', "")).call("backfill", *dates, expect=2).err


def test_created_hides_rows_until_then(project):
    project.shop().sql(
        "ALTER TABLE items ADD listed TEXT DEFAULT '2023-01-01'",
        "UPDATE items SET listed = '2024-03-01' WHERE item_id = 'i39'",
        "UPDATE items SET listed = '2024-02-10' WHERE item_id = 'i38'",
    )
    project.configure(SHOP.replace("label", 'created = "listed"\nlabel') + FIXED).call("run", "--as-of", "2024-02-20")
    assert set(project.lists("audiences")) == {"i38"}


def test_an_older_run_needs_force_and_a_newer_one_scores_it(project):
    project.shop().call("run", "--as-of", "2024-03-20")
    assert "before the live training" in project.call("run", "--as-of", "2024-03-10", expect=3).err
    shown = project.lists()
    later = project.sql(
        "SELECT user_id, item_id FROM events WHERE at >= '2024-03-20' AND user_id IN (SELECT user_id "
        "FROM events WHERE at < '2024-03-20')"
    )
    hit_rate = len({user for user, item in later if item in shown[user]}) / len({user for user, _ in later})
    project.call("run")
    scored = project.sql(
        "SELECT run_id, value FROM shop_metrics "
        "WHERE protocol = 'live' AND model = 'svd' AND cohort = 'warm' AND metric = 'hit_rate'"
    )
    assert scored == [(1, pytest.approx(hit_rate))]
    project.call("run", "--as-of", "2024-03-10", "--force")
    assert live(project) == 4


def test_a_training_that_ends_after_a_refresh_folds_in_the_newer_events(anywhere, monkeypatch):
    anywhere.shop().call("run", "--as-of", "2024-05-01T01:00")
    bought = anywhere.lists()[1001][0]
    anywhere.add_events((1001, bought, "2024-05-01 02:30"), (1002, "i33", "2024-05-01 01:30"))
    during(monkeypatch, training, "train", lambda: anywhere.command("refresh", "--as-of", "2024-05-01T03:00"))
    run = anywhere.call("run", "--as-of", "2024-05-01T02:00", "--json").json
    assert live(anywhere) == run["run_id"] == 2 and bought not in anywhere.lists()[1001]
    assert (run["trained_as_of"][11:16], run["as_of"][11:16]) == ("02:00", "03:00")


def test_a_refresh_never_undoes_a_rollback_that_came_between(project, monkeypatch):
    project.shop().call("run")
    project.call("run")
    during(monkeypatch, refresh, "changed", lambda: project.call("rollback"))
    assert project.call("refresh", "--json").json["status"] == "superseded" and live(project) == 1


def test_a_full_disk_leaves_the_lists_and_the_next_run_reuses_the_finished_stages(anywhere, monkeypatch):
    anywhere.shop().call("run")
    before = anywhere.lists()
    during(monkeypatch, ListWriter, "loaded", raiser(OSError(errno.ENOSPC, "No space left on device")))
    assert "No space left" in anywhere.configure(SHOP + GRID).call("run", expect=1).err
    assert anywhere.lists() == before and drills.stored_rows(anywhere) == 2400
    progress = anywhere.call("run").err
    assert "reused from an unfinished run" in progress and "reused because nothing has changed" in progress
    drills.assert_no_debris(anywhere)


def test_a_sqlite_file_that_cannot_grow(project, monkeypatch):
    from recmill.sql.dialects.sqlite import Sqlite

    project.shop().call("run")
    before, connect = project.lists(), Sqlite._connect
    with monkeypatch.context() as full:
        full.setattr(Sqlite, "_connect", lambda self: connect(self).execute("PRAGMA max_page_count = 1").connection)
        assert "disk is full" in project.call("run", expect=1).err
    assert project.lists() == before
    project.call("run")
    drills.assert_no_debris(project)


@pytest.mark.real_prefect
def test_only_transient_errors_are_retried(project, monkeypatch):
    during(monkeypatch, ListWriter, "loaded", raiser(TransientError("connection lost")))
    project.shop().call("run")
    assert drills.stored_rows(project) == 1200
    during(monkeypatch, ListWriter, "loaded", raiser(PermissionError("read-only")))
    project.call("run", expect=1)


def test_the_choice_is_reused_until_there_is_a_reason_not_to(project):
    def selection(as_of, *more):
        return project.call("run", "--as-of", as_of, "--json", *more).json["details"]["selection"]

    project.shop(GRID, users=600)
    assert [
        selection("2024-05-01"),
        selection("2024-05-02"),
        selection("2024-05-03", "--retune"),
        selection("2024-06-05"),
    ] == [
        "searched",
        "kept from the last search",
        "searched",
        "searched",
    ]
    project.configure(SHOP + GRID + "alpha = 0.3")
    assert selection("2024-06-06") == "searched"


def test_a_warm_start_begins_from_the_live_model(project, monkeypatch):
    from recmill.core.models.cmf import CMF

    starts, start = [], CMF.start
    monkeypatch.setattr(CMF, "start", lambda *arguments: starts.append(arguments[3]) or start(*arguments))
    project.shop('[models.m]\nkind = "cmf"\nrank = 4\nregularization = 2\nwarm_start = true').call("run")
    project.add_events((1000, "i38", "2024-05-01"))
    project.call("run")
    assert [previous is not None for previous in starts] == [False, True]


def test_two_pipelines_share_a_database(project, tmp_path):
    project.shop().call("run")
    other = Project(tmp_path / "other", project.url).configure(SHOP + FIXED + "[output]\ntop_n = 2")
    other.config.write_text(other.config.read_text().replace('"shop"', '"mail"'))
    other.call("run")
    assert project.sql(
        "SELECT (SELECT COUNT(*) FROM shop_recommendations), (SELECT COUNT(*) FROM mail_recommendations)"
    ) == [(1200, 240)]
