"""Which Prefect server is used, what happens when it fails, and the records of our own.

Prefect is imported inside the tests, since it must find its server running.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from recmill.flows import records, server_process
from recmill.flows.records import Records
from recmill.flows.user_settings import user_setting
from tests.support.project import FIXED, Project
from tests.support.servers import wait_for
from tests.support.web import web_server

pytestmark = pytest.mark.real_prefect

GROWING = ["flow_run", "flow_run_state", "task_run", "task_run_state", "log", "artifact", "events"]
PROFILES = (
    'active = "a"\n[profiles.a]\nPREFECT_API_URL = "http://a/api"\n[profiles.b]\nPREFECT_API_URL = "http://b/api"'
)
SOURCES = {
    ".env": "export PREFECT_API_URL='http://dotenv/api'",
    "prefect.toml": '[api]\nurl = "http://toml/api"',
    "pyproject.toml": '[tool.prefect]\napi.url = "http://pyproject/api"',
    "profiles.toml": PROFILES,
}


@pytest.mark.parametrize(
    ("files", "variables", "host"),
    [
        (SOURCES, {"PREFECT_API_URL": "http://variable/api"}, "variable"),
        (SOURCES, {"PREFECT_API_URL": ""}, None),
        (SOURCES, {}, "dotenv"),
        (SOURCES | {".env": ""}, {}, "toml"),
        (SOURCES | {".env": "", "prefect.toml": ""}, {}, "pyproject"),
        ({"profiles.toml": PROFILES}, {}, "a"),
        ({"profiles.toml": PROFILES}, {"PREFECT_PROFILE": "b"}, "b"),
        ({"other.toml": PROFILES, "prefect.toml": 'profiles_path = "other.toml"'}, {}, "a"),
        ({}, {}, None),
    ],
)
def test_we_find_the_server_that_prefect_finds(prefect, tmp_path, monkeypatch, files, variables, host):
    from prefect.settings.models.api import APISettings

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL")
    for name, value in (variables | {"PREFECT_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        Path(name).write_text(text)
    assert user_setting("api.url") == (host and f"http://{host}/api")
    assert user_setting("api.url") == (APISettings().url or None)


@pytest.mark.parametrize("command", ["run", "serve"])
@pytest.mark.parametrize(("status", "told"), [(503, "answered 503"), (401, "PREFECT_API_KEY"), (200, "cannot be used")])
def test_a_failing_server_is_one_line_and_a_webhook_call(project, command, status, told):
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with web_server() as webhook, web_server(lambda path: (status, b"<html>")) as server:
        project.shop(f'{FIXED}[gate]\nwebhook = "{webhook.address}"\n[schedule]\nrun = "0 2 * * *"')
        address = server.address.replace("//", "//me:S3CR3T@")
        with temporary_settings({PREFECT_API_URL: f"{address}/api", PREFECT_CLIENT_MAX_RETRIES: 0}):
            (line,) = project.call(command, expect=1).err.splitlines()
    assert told in line
    assert "S3CR3T" not in line
    assert [f"recmill: {request.json['error']}" for request in webhook.requests] == [line]


@pytest.mark.filterwarnings("ignore:Artifact creation outside")
def test_an_artifact_that_prefect_refuses_is_a_warning(project):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from recmill.tasks.runtime.artifacts import leave_artifact

    summary = project.shop().call("run", "--json").json
    with web_server(lambda path: (500, b"")) as server, temporary_settings({PREFECT_API_URL: server.address}):
        assert "could not be left" in leave_artifact(summary, "ndcg")
    assert server.requests


def sql(database, statement):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("PRAGMA foreign_keys = ON")
        return connection.execute(statement).fetchall()


@pytest.fixture(scope="module")
def used_database(prefect, tmp_path_factory):
    """A copy of our server's real database after a run, without what other tests have put in it."""
    folder = tmp_path_factory.mktemp("used")
    Project(folder).shop().call("run")
    live = Path(os.environ["PREFECT_HOME"]) / "prefect.db"
    wait_for(lambda: all(sql(live, f"SELECT 1 FROM {table}") for table in GROWING), "the server to store the run")
    sql(live, f"VACUUM INTO '{folder}/prefect.db'")
    for table in ("work_pool", "block_type"):
        sql(folder / "prefect.db", f"DELETE FROM {table}")
    sql(folder / "prefect.db", "DELETE FROM flow WHERE name NOT LIKE 'recmill-%'")
    return folder / "prefect.db"


@pytest.fixture
def home(used_database, tmp_path):
    ours = Records(tmp_path)
    ours.folder.mkdir()
    ours.log.touch()
    return SimpleNamespace(records=ours, usual=Path(shutil.copy(used_database, tmp_path)))


def create_tables(database):
    sql(database, "CREATE TABLE alembic_version AS SELECT 'head' AS version_num")


def test_our_own_database_is_used_again(home):
    assert home.records.open(create_tables) == home.usual
    assert sql(home.usual, "SELECT 1 FROM flow_run")


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE recmill_owner",
        "UPDATE recmill_owner SET prefect = '3.99.0'",
        "UPDATE alembic_version SET version_num = 'newer'",
        "INSERT INTO flow (name) VALUES ('theirs')",
        "INSERT INTO block_type (name, slug) VALUES ('Secret', 'secret')",
    ],
)
def test_a_database_of_the_user_or_of_another_version_is_left_alone(home, change):
    sql(home.usual, change)
    before = home.usual.read_bytes()
    assert home.records.open(create_tables).parent == home.records.folder
    assert home.usual.read_bytes() == before


def test_a_database_that_we_were_killed_in_making_is_made_again(home):
    sql(home.usual, "UPDATE recmill_owner SET revision = NULL")
    assert home.records.open(create_tables) == home.usual
    assert sql(home.usual, "SELECT revision FROM recmill_owner") == [("head",)]


def test_a_lasting_server_prunes_records_as_they_grow_old(home, monkeypatch):
    sql(home.usual, "DELETE FROM flow_run WHERE state_type = 'SCHEDULED'")
    filled = []

    def an_hour_passes(_seconds):
        filled.append([table for table in GROWING if sql(home.usual, f"SELECT 1 FROM {table}")])
        monkeypatch.setattr(records, "KEPT_FOR", timedelta(minutes=-1))
        return len(filled) == 2

    server_process.keep_pruned(home.records, home.usual, SimpleNamespace(wait=an_hour_passes))
    assert filled == [GROWING, []]
