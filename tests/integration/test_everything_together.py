"""Every kind of list, an incumbent and an experiment at once, on data of several shapes."""

import uuid

import pandas as pd
import pytest

from recmill.core import load
from recmill.sql.source import cursor
from tests.support.project import FIXED, SHOP
from tests.support.site import site_frames

LISTS = """
[lists]
aisle = { kind = "for_you", per = "aisle", top_n = 2 }
again = { kind = "buy_again", per = "aisle" }
alike = { kind = "similar", not_in = ["cart"], every_days = 2, no_repeat_days = 3 }
cart = { kind = "bought_together", per = "aisle" }
fans = { kind = "audience" }
local = { kind = "popular", among = "country", every_days = 2 }
new = { kind = "new_arrivals" }
[models.old]
kind = "table"
query = "SELECT item_id, 1 AS position FROM items"
"""
IN_TIME = """
[lists.rising]
kind = "trending"
among = "country"
[experiment]
name = "x"
arms = { recmill = 0.4, old = 0.3, none = 0.3 }
control = "none"
"""
SITE = SHOP.replace("label", 'created = "created"\nvariant_of = "parent"\nlabel')


def with_text_ids(frames):
    for name in ("events", "users"):
        frames[name]["user_id"] = [
            None if pd.isna(user) else str(uuid.UUID(int=int(user))) for user in frames[name].user_id
        ]
    return 'time = "at"\nbasket = "order_id"'


def with_ratings(frames):
    frames["events"]["stars"] = 1 + frames["events"].index % 5
    return 'time = "at"\nvalue = "stars"\nfeedback = "ratings"'


def with_views(frames):
    frames["events"]["kind"] = ["view" if row % 3 else "purchase" for row in frames["events"].index]
    return 'time = "at"\ntype = "kind"\nweights = { view = 1, purchase = 5 }\nconsumed = ["purchase"]'


def with_a_handful(frames):
    frames["events"] = frames["events"].dropna().iloc[[0, 1, 7, 8, 20]]
    return 'time = "at"\nbasket = "order_id"'


SHAPES = {
    "text ids and guests": with_text_ids,
    "ratings": with_ratings,
    "views": with_views,
    "a handful of events": with_a_handful,
    "an order": lambda _: 'order = "order_id"',
    "no order": lambda _: "",
}


@pytest.mark.parametrize(
    ("shape", "models"),
    [*((shape, FIXED) for shape in SHAPES), ("a handful of events", "")],
    ids=[*SHAPES, "automatic"],
)
def test_every_command_works(project, shape, models, monkeypatch):
    frames = site_frames()
    columns = SHAPES[shape](frames)
    frames["events"] = frames["events"].assign(line=range(len(frames["events"])))
    monkeypatch.setattr(cursor, "FEWEST_RECENT", 20)
    sections = [SITE.replace('time = "at"', f'{columns}\ncursor = "line"'), LISTS, models, '[export]\nto = "out"\n']
    project.load(**frames).configure("".join([*sections, IN_TIME] if "time" in columns else sections))
    project.call("check")
    project.call("run")
    user, item = project.sql("SELECT user_id, item_id FROM shop_aisle")[0]
    project.sql(f"UPDATE items SET available = 0 WHERE item_id = '{item}'")
    for command in (
        ["refresh"],
        ["run"],
        ["rollback"],
        ["explain", user, "--list", "again"],
        ["forget", user],
        ["refresh"],
        ["report"],
        ["status"],
    ):
        project.call(*command)
    notes = [note for run in project.call("status", "--json").json["runs"] for note in run["details"]["notes"]]
    assert not [note for note in notes if "Warning" in note]
    assert sum("Every event was read" in note for note in notes) == 1  # by the refresh after the rollback
    assert project.call("refresh", "--json").json["details"]["event_rows_read"] < 5
    visitors_list = list(load(project.config).recommend_for(frames["events"].item_id[:2]).item_id)
    assert visitors_list
    assert item not in visitors_list
    for view in ("aisle", "again", "fans", "recommendations"):
        rows = project.sql(f"SELECT user_id, item_id FROM shop_{view}")
        assert rows or view == "again"
        assert not [row for row in rows if row[0] == user or row[1] == item]
