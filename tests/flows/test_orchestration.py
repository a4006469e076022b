"""The examples of docs/orchestration.md that need no other scheduler."""

import fcntl
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.integration.test_docs import ROOT, blocks
from tests.support.project import RECMILL
from tests.support.web import api

PAGE = [ROOT / "docs" / "orchestration.md"]


def test_the_flows_are_imported_only_when_asked_for():
    program = "import sys, recmill.flows.local_server; print('prefect' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.real_prefect
def test_a_training_is_a_subflow_of_the_users_own_which_can_catch_a_refusal(project, prefect):
    def runs(key, state):
        return api(prefect, "flow_runs/filter", {"flow_runs": {key: {"any_": [str(state.state_details.flow_run_id)]}}})

    def child_of(state):
        (child,) = runs("parent_flow_run_id", state)
        return child

    script = project.shop().folder / "nightly.py"
    script.write_text(blocks("py", PAGE)[0])
    nightly = runpy.run_path(str(script))["nightly"]

    state = nightly(str(project.config), return_state=True)
    assert state.result() == 1
    assert child_of(state)["state_type"] == "COMPLETED"
    (parent,) = runs("id", state)
    as_of = project.call("status", "--json").json["live"]["as_of"]
    assert datetime.fromisoformat(as_of) == datetime.fromisoformat(parent["expected_start_time"])

    project.sql("DELETE FROM events WHERE user_id > 1005")
    state = nightly(str(project.config), return_state=True)
    assert state.result() is None
    assert "The gate refused" in child_of(state)["state"]["message"]


@pytest.mark.real_prefect
def test_they_run_in_a_thread_and_in_a_task(project):
    from prefect import flow, task

    from recmill.flows import refresh, run

    config = str(project.shop().config)
    with ThreadPoolExecutor() as threads:
        assert threads.submit(run, config).result()["status"] == "published"

    @task
    def refreshing():
        return refresh(config)

    @flow
    def hourly():
        return refreshing.submit().result()

    assert hourly()["status"] == "published"


@pytest.mark.skipif(not shutil.which("flock"), reason="flock is Linux's")
def test_the_crontab_is_silent_unless_a_run_fails(project, prefect):
    def mailed(line):
        command = line.split(maxsplit=5)[5]
        command = command.replace("/opt/recmill/bin/recmill", RECMILL).replace("/srv/shop", str(project.folder))
        # A server of its own would take longer to start than all the rest.
        variables = ["PATH=/usr/bin:/bin", f"HOME={project.folder}", f"PREFECT_API_URL={prefect}/api"]
        shell = ["env", "-i", *variables, "/bin/sh", "-c", command]
        return subprocess.check_output(shell, cwd="/", stderr=subprocess.STDOUT, text=True)

    (crontab,) = blocks("crontab", PAGE)
    nightly, hourly = crontab.splitlines()
    assert mailed(nightly) == "recmill run: exit 2\n"  # there is no config yet
    project.shop().call("run")
    with (project.folder / "refresh.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert mailed(hourly) == ""
    assert mailed(hourly) == ""
    assert project.sql("SELECT kind, status FROM shop_runs") == [("run", "published"), ("refresh", "published")]
