"""`forget` erases everything, or says what is left."""

import os
import shutil
from pathlib import Path

import pytest

from recmill.core import storage
from recmill.core.selection import training
from recmill.sql.output import offers
from recmill.tasks.runtime.config import Config
from recmill.tasks.runtime.offers import unpacked
from tests.support.interposing import during
from tests.support.project import FIXED, SHOP, USER, Project, named_shop, shop_frames


def stored(project):
    """All that recmill keeps, as bytes."""
    files = [path.read_bytes() for path in project.state.rglob("*") if path.is_file()]
    tables = [project.sql(f"SELECT * FROM {table}") for table in project.tables() if table.startswith("shop__")]
    offer = unpacked(offers.load(Config.load(project.config).run_store()))
    return b"".join(files) + f"{tables} {offer.users.to_pylist()}".encode()


def other_host(project):
    return Project(project.folder / "laptop", project.url).configure(SHOP + FIXED)


def test_no_trace_is_left_and_none_comes_back(anywhere):
    named_shop(anywhere, FIXED + '[output]\naudiences = "all"').call("run")
    anywhere.call("backfill", "--from", "2024-04-01", "--to", "2024-04-01")
    anywhere.call("report")
    user = storage.load(anywhere.state / "overviews" / "1.npz").content["samples"][1]["user"]
    assert any(user in audience for audience in anywhere.lists("audiences").values())
    assert "no longer hold" in anywhere.call("forget", user).out
    for command in ("report", "refresh", "run", "rollback", "refresh"):
        anywhere.call(command)
        assert user.encode() not in stored(anywhere)
        assert len(anywhere.lists()) == 119
        assert len(anywhere.lists("audiences")) == 40


@pytest.mark.parametrize("command", [["run"], ["backfill", "--from", "2024-04-01", "--to", "2024-04-01"]])
def test_a_run_that_is_under_way_stores_no_trace(project, monkeypatch, command):
    named_shop(project).call("run", "--as-of", "2024-03-20")
    during(monkeypatch, training, "train", lambda: project.call("forget", USER))
    project.call(*command)
    assert USER.encode() not in stored(project)
    assert project.sql("SELECT COUNT(*) FROM shop_recommendation_history WHERE run_id = 2") != [(0,)]


@pytest.mark.parametrize("command", [["refresh"], ["explain", "user-1001"]])
def test_another_host_says_what_is_left_and_the_next_to_open_the_state_finishes(project, command):
    named_shop(project).call("run")
    laptop = other_host(project)
    told = laptop.call("forget", USER, expect=1).out
    assert str(project.state) in told
    assert "no longer hold" not in told
    assert USER not in project.lists()
    assert USER.encode() in stored(project)
    project.call(*command)
    assert USER.encode() not in stored(project)
    laptop.call("forget", USER)


def test_a_lost_folder_is_struck_off_by_hand_or_by_its_successor(project):
    named_shop(project).call("run")
    shutil.rmtree(project.state)
    project.call("forget", USER, expect=1)
    project.call("run")
    project.call("forget", USER)
    shutil.rmtree(project.state)
    project.call("forget", "user-1043", expect=1)
    project.call("forget", "user-1043", "--lost-folders")


def test_an_unreadable_file_is_named_and_kept(project):
    named_shop(project).call("run")
    (model,) = project.state.glob("models/*")
    whole = model.read_bytes()
    model.write_bytes(whole[:-100])
    assert str(model) in project.call("forget", USER, expect=1).out
    assert model.read_bytes() == whole[:-100]
    model.write_bytes(whole)
    project.call("refresh")
    assert USER.encode() not in stored(project)


def test_a_feature_value_that_only_the_user_had_goes_too(project):
    named_shop(project).sql(f"UPDATE users SET taste = 'unmistakable' WHERE user_id = '{USER}'")
    project.call("run")
    project.call("forget", USER)
    assert b"unmistakable" not in stored(project)
    project.call("refresh")


@pytest.mark.real_prefect
def test_an_error_shows_user_ids_on_the_terminal_and_stores_none(project, prefect_records):
    named_shop(project).call("run")
    project.sql(f"INSERT INTO users VALUES ('{USER}', 'another')")
    assert USER in project.call("run", expect=2).err
    ((error,),) = project.sql("SELECT error FROM shop_runs WHERE run_id = 2")
    assert "twice" in error
    assert USER not in error
    assert b"twice" in prefect_records()
    assert USER.encode() not in prefect_records()


@pytest.fixture
def prefect_records(prefect):
    home = Path(os.environ["PREFECT_HOME"])
    return lambda: b"".join(path.read_bytes() for path in home.rglob("*.db*"))


def test_an_id_that_is_not_text(project):
    assert "UTF-8" in project.shop().call("forget", "caf\udce9", expect=2).err


def test_an_id_typed_as_a_spreadsheet_saves_it(project):
    frames = shop_frames()
    for name in ("events", "users"):
        frames[name]["user_id"] = frames[name].user_id.astype(str)
    project.load(**frames).configure(SHOP + FIXED).call("run")
    project.call("forget", "1042.0")
    assert "1042" not in project.lists()
