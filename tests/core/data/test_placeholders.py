"""One id for all guests."""

import numpy as np
import pandas as pd
import pytest

from recmill.core import Dataset
from recmill.core.data.placeholders import find_placeholders
from tests.support.project import FIXED, SHOP, Project, shop_frames
from tests.support.rescoring import assert_views_equal, rescored_views

GUEST = 987654321


def with_guests(events):
    """As many events again."""
    shuffled = events.item_id.sample(frac=1, random_state=0).to_numpy()
    return pd.concat([events, events.assign(user_id=GUEST, item_id=shuffled)])


@pytest.mark.parametrize(
    ("busiest", "others", "placeholders"),
    [
        ([7983, 5903, 5128, 4642], [90] * 4368, 0),  # Online Retail's wholesalers
        ([135_080, 7983, 5903, 5128, 4642], [90] * 4368, 1),  # and its guests
        ([9000, 8000, 3000, 40], [5] * 3000, 3),
        ([20_000, 500], [50] * 100_000, 1),
        ([400], [5] * 3000, 0),
        ([150], [2] * 100, 0),
        ([5000], [5] * 20, 0),
    ],
)
def test_who_stands_out(busiest, others, placeholders):
    flags = find_placeholders(np.array([0, *busiest, *others]), like=None)
    flagged = [] if flags is None else np.flatnonzero(flags).tolist()
    assert flagged == list(range(1, 1 + placeholders))


def test_guests_change_nothing_that_is_learned():
    events = shop_frames()["events"]
    data = Dataset.from_frames(with_guests(events), time="at")
    assert (data.liked[:-1] != Dataset.from_frames(events, time="at").liked).nnz == 0
    assert data.dropped == {"placeholder user": len(events)}
    assert data.reachable.tolist() == [True] * (len(data.users) - 1) + [False]


def test_it_may_be_a_real_user():
    events = with_guests(shop_frames()["events"])
    assert Dataset.from_frames(events, drop_placeholders=False).event_count == len(events)


def test_a_refresh_keeps_the_decision():
    events = shop_frames()["events"]
    with_one = Dataset.from_frames(with_guests(events))
    few_guests = pd.concat([events, events[:3].assign(user_id=GUEST), events[:1].assign(user_id=1)])
    assert Dataset.from_frames(few_guests, like=with_one).dropped == {"placeholder user": 3}
    assert Dataset.from_frames(with_guests(events), like=Dataset.from_frames(events)).dropped == {}


def test_the_id_is_named_on_the_terminal_and_stored_nowhere_once_forgotten(tmp_path):
    frames = shop_frames()
    frames["events"] = with_guests(frames["events"])
    frames["users"].loc[len(frames["users"])] = [GUEST, "t0"]
    project = Project(tmp_path).load(**frames)
    project.configure(SHOP.replace("[items]", "drop_placeholders = false\n[items]") + FIXED).call("run")

    project.configure(SHOP + FIXED + "[output]\naudience = 200")
    assert f"user {GUEST}" in project.call("check").out
    run = project.call("run")  # the gate takes the events that are left out for no loss
    assert f"user {GUEST}" in run.err
    assert "One user id holds 50.0% of the events" in run.out
    assert all(GUEST not in audience for audience in project.lists("audiences").values())

    project.add_events((GUEST, "i38", "2024-04-11"), (1000, "i37", "2024-04-11"))
    project.call("refresh")
    assert_views_equal(project.views(), rescored_views(project))

    project.call("forget", GUEST)
    assert str(GUEST) not in project.call("refresh").err
    for table in project.tables() - set(frames):
        assert str(GUEST) not in str(project.sql(f"SELECT * FROM {table}")), table
