"""A rollback never brings back what was withdrawn."""

import shutil

import pandas as pd

from tests.support import released
from tests.support.project import FIXED, SHOP
from tests.support.rescoring import assert_views_equal, rescored_views

RULES = '[rules]\nexclude = { table = "bans" }\n'
SEGMENTS = """
[rules]
user_segments = { table = "users", segment = "taste" }
segment_items = { table = "stock" }
"""


def shows(project, value):
    return any(value in row for rows in project.views().values() for row in rows)


def test_withdrawn_items_pairs_and_users_stay_out_unless_exact(anywhere):
    anywhere.shop(FIXED + RULES).load(bans=pd.DataFrame({"user_id": [1000], "item_id": ["i00"]})).call("run")
    first_views, first_lists = anywhere.views(), anywhere.lists()
    banned = next(item for item in first_lists[1001] if item != "i02")
    anywhere.sql(
        "UPDATE items SET available = 0 WHERE item_id = 'i02'",
        f"INSERT INTO bans VALUES (1001, '{banned}')",
        "DELETE FROM users WHERE user_id = 1118",
    )
    anywhere.call("run")
    shutil.move(anywhere.state, anywhere.folder / "away")
    anywhere.sql("ALTER TABLE events RENAME TO away")

    assert anywhere.call("rollback", "--json").json["restored_run"] == 1
    expected = {user: [item for item in items if item != "i02"] for user, items in first_lists.items() if user != 1118}
    expected[1001].remove(banned)
    assert anywhere.lists() == expected
    assert not shows(anywhere, "i02")
    anywhere.call("report", "-o", anywhere.folder / "report.html")

    anywhere.call("rollback", 1, "--exact")
    assert_views_equal(anywhere.views(), first_views)

    shutil.move(anywhere.folder / "away", anywhere.state)
    anywhere.sql("ALTER TABLE away RENAME TO events")
    anywhere.call("refresh")
    assert_views_equal(anywhere.views(), rescored_views(anywhere))


def test_a_withdrawal_holds_over_two_rollbacks_and_back_to_an_early_refresh(project):
    project.shop().call("run")
    project.add_events((1001, "i30", "2024-05-01"))
    for command in ("refresh", "run", "run"):
        project.call(command)
    project.sql("UPDATE items SET available = 0 WHERE item_id = 'i02'")
    project.call("refresh")
    for arguments in ([], [], [1]):
        project.call("rollback", *arguments)
        assert not shows(project, "i02")
        assert len(project.lists()) == 120


def test_segments_have_popular_lists_and_hold_after_a_rollback(anywhere):
    stock = pd.DataFrame([(f"t{taste}", f"i{item:02}") for taste in range(4) for item in range(40)])
    anywhere.shop(FIXED + SEGMENTS).load(stock=stock.set_axis(["segment", "item_id"], axis=1)).call("run")
    best = "SELECT item_id FROM shop_segment_popular WHERE segment = '{}' AND position = 1"
    ((best_seller,),) = anywhere.sql(best.format("t1"))
    anywhere.sql(f"DELETE FROM stock WHERE segment = 't1' AND item_id = '{best_seller}'")
    for command in ("refresh", "run", "rollback 1"):
        anywhere.call(*command.split())
        assert anywhere.sql(best.format("t0")) == [(best_seller,)]
        assert anywhere.sql(best.format("t1")) != [(best_seller,)]
        assert not any(best_seller in items for user, items in anywhere.lists().items() if user % 4 == 1)
        assert not any(best_seller in items for items in anywhere.lists("similar_items").values())


def test_a_rollback_that_would_empty_a_view_is_refused(project):
    project.shop().call("run")
    project.sql("UPDATE events SET user_id = user_id + 5000", "UPDATE users SET user_id = user_id + 5000")
    project.call("run", "--force")
    assert "--exact" in project.call("rollback", expect=3).err
    assert min(project.lists()) == 6000


def test_what_a_released_version_withdrew_stays_out_too(project):
    released.restore(project).sql(
        *(f"DELETE FROM shop__{name} WHERE generation = 4 AND item_id = 'i02'" for name in released.VIEWS[:4]),
        "DELETE FROM shop__similar_items WHERE generation = 4 AND similar_item_id = 'i02'",
    )
    assert "did not record its rules" in project.call("rollback").out
    assert not shows(project, "i02")
    assert len(project.lists()) == 39


def test_with_a_pin_and_lost_state_the_advice_works(project):
    project.shop().call("run")
    project.configure(SHOP + FIXED.replace("4", "3")).call("run")
    project.call("rollback")
    shutil.rmtree(project.state)
    assert "`recmill rollback --release` and then `recmill run`" in project.call("refresh", expect=2).err
    for command in (["rollback", "--release"], ["run"], ["refresh"]):
        project.call(*command)
