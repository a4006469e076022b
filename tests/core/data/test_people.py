"""Who follows whom: the users are the items."""

import numpy as np
import pandas as pd
import pytest

from recmill.core import Dataset
from recmill.sql.source.settings import Described, Interactions, RuleSources, Sources
from tests.support.project import Project
from tests.support.rescoring import assert_views_equal, rescored_views

CONFIG = """
interactions = { table = "follows", user = "follower", item = "followed" }
users = { table = "people", id = "id" }
items = { table = "people", id = "id" }
output = { audiences = "all" }
models = { svd = { kind = "hybrid_svd", rank = 3 } }
"""
PEOPLE = pd.DataFrame({"id": range(30)})
FOLLOWS = pd.DataFrame(
    [(one, (one + step) % 30) for one in range(30) for step in (3, 6, 9, 15)], columns=["follower", "followed"]
)


def test_no_one_is_offered_themselves(tmp_path):
    project = Project(tmp_path).load(people=PEOPLE, follows=FOLLOWS).configure(CONFIG)
    project.call("run")
    project.sql("INSERT INTO people VALUES (30)", "INSERT INTO follows VALUES (30, 3), (30, 6), (0, 30), (3, 30)")
    project.call("refresh")
    for view in ("recommendations", "audiences"):
        lists = project.lists(view)
        assert len(lists) == 31
        assert [person for person, others in lists.items() if person in others] == []
    assert_views_equal(project.views(), rescored_views(project))
    assert project.call("explain", "4", "--item", "4", "--json").json["absent"] == "It is the user themselves."


@pytest.mark.parametrize("repeats", [False, True])
def test_one_frame_as_users_and_items(repeats):
    sides = {"users": PEOPLE, "user_id": "id", "items": PEOPLE, "item_id": "id"}
    data = Dataset.from_frames(FOLLOWS, user="follower", item="followed", **sides)
    assert data.barred(repeats).diagonal().all()
    assert data.of_users(np.array([7])).barred(repeats)[0, 7]


@pytest.mark.parametrize("items", [{"table": "people", "id": "employer"}, {"table": "films", "id": "id"}, {}])
def test_another_table_or_key_is_other_things(items):
    events = Interactions(table="events", user="u", item="i")
    sources = Sources(events, Described(table="people", id="id"), Described(**items), RuleSources(), events)
    assert not sources.users_are_items
