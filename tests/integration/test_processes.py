"""Real processes: readers, kills, outages, schedules and workers."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

from recmill.tasks.runtime.config import Config
from tests.support import drills, servers
from tests.support.project import FIXED, SHOP, Project
from tests.support.servers import free_port, wait_for
from tests.support.web import api, web_server

ROOT = Path(__file__).parents[2]
SIGNAL_IN_TRAINING = """
import signal
from recmill.cli.main import main
from recmill.core.models.hybrid_svd import HybridSVD

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
HybridSVD.learn = lambda *_: signal.raise_signal({number:d})
main()
"""


def no_server(tmp_path):
    return {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"} | {
        "PREFECT_HOME": str(tmp_path / "prefect")
    }


def published(project):
    return "shop_runs" in project.tables() and project.sql("SELECT as_of FROM shop_runs WHERE status = 'published'")


def has_rows(database, table):
    with suppress(sa.exc.OperationalError):  # it is still being made
        return database.sql(f"SELECT 1 FROM {table}")


def assert_ends_with_its_children(process, stop):
    children = psutil.Process(process.pid).children(recursive=True)
    stop()
    output = process.communicate(timeout=60)
    wait_for(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children), "children to end", 30
    )
    return output


def test_a_reader_never_sees_an_empty_partial_or_mixed_list(anywhere):
    drills.reader_during_publications(anywhere, 10)


@pytest.mark.parametrize("anywhere", ["sqlite", "postgresql"], indirect=True)
def test_sigkill_loses_nothing(anywhere):
    assert drills.killed_runs(anywhere, 3) >= 1


def test_the_server_stops_mid_write(prefect, tmp_path):
    with servers.Postgres() as server:
        drills.server_stopped_mid_write(Project(tmp_path, server.new_database()), server, long_outage=False)


def test_a_write_waits_for_our_own_long_read_without_locking_the_application_out(project):
    project.shop().call("run")
    with Config.load(project.config).source().snapshot("UTC") as reading:
        reading.execute("SELECT * FROM events").fetchone()
        writer = project.spawn("rollback", "--release")
        with pytest.raises(subprocess.TimeoutExpired):
            writer.wait(4)
        with closing(sqlite3.connect(project.folder / "shop.db", timeout=0)) as application:
            assert application.execute("SELECT COUNT(*) FROM shop_popular").fetchone() == (10,)
    assert "Unpinned" in writer.communicate()[0]


def test_two_first_runs_at_once(anywhere):
    processes = [anywhere.shop().spawn("run", "--as-of", "2024-05-01"), anywhere.spawn("run", "--as-of", "2024-05-01")]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    first, second = anywhere.sql("SELECT started_at, finished_at FROM shop_runs ORDER BY run_id")
    assert first[1] <= second[0]
    assert len(anywhere.lists()) == 120


def test_with_no_server_a_run_starts_its_own_quietly_and_leaves_none_behind(project, tmp_path):
    # The user's settings for a server of their own must not reach ours.
    theirs = f"sqlite+aiosqlite:///{tmp_path}/theirs.db"
    (tmp_path / "prefect.toml").write_text(f'server.database.connection_url = "{theirs}"\nserver.api.base_path = "/x"')
    environment = no_server(tmp_path) | {"PREFECT_API_DATABASE_CONNECTION_URL": theirs}
    result = project.shop().command("run", env=environment, cwd=tmp_path)
    assert not (tmp_path / "theirs.db").exists()
    assert [line.split()[0] for line in result.err.splitlines()] == [
        "ingest",
        "similarity",
        "train",
        "score",
        "gate",
        "publish",
    ]
    records = Project(tmp_path, f"sqlite:///{tmp_path}/prefect/prefect.db")
    assert records.sql("SELECT state_type, COUNT(*) FROM task_run GROUP BY 1") == [("COMPLETED", 14)]
    process = project.spawn("run", env=no_server(tmp_path))
    wait_for(psutil.Process(process.pid).children, "the server's process")
    assert_ends_with_its_children(process, process.kill)


def test_a_run_that_outlives_prefect_is_published_with_a_warning(project, tmp_path):
    with web_server() as webhook, closing(sqlite3.connect(project.folder / "shop.db")) as application:
        project.shop(f'{FIXED}[gate]\nwebhook = "{webhook.address}"')
        application.execute("BEGIN IMMEDIATE")  # holds the run at its first write, while its server is killed
        process = project.spawn("run", env=no_server(tmp_path))
        records = Project(tmp_path, f"sqlite:///file:{tmp_path}/prefect/prefect.db?mode=ro&uri=true")
        wait_for(lambda: has_rows(records, "log"), "the flow to begin")
        (server,) = psutil.Process(process.pid).children()
        server.kill()
        application.rollback()
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert errors.splitlines()[-1].startswith("recmill: warning: Prefect's server failed")
    assert published(project)
    assert webhook.requests == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_in_one_line_and_its_record_says_so(project, number):
    project.shop()
    process = subprocess.run(
        [sys.executable, "-c", SIGNAL_IN_TRAINING.format(number=number), "run", "--config", project.config],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 128 + number
    assert "Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1].startswith("recmill: Stopped by")
    assert project.sql("SELECT status FROM shop_runs WHERE error LIKE 'Stopped by%'") == [("interrupted",)]


def test_a_cron_slot_fires_through_serve_and_sigterm_stops_it(project, tmp_path):
    project.shop(f'{FIXED}[schedule]\nrun = "* * * * *"\ntime_zone = "Asia/Tokyo"')
    process = project.spawn("serve", "--port", free_port(), env=no_server(tmp_path), stderr=subprocess.STDOUT)
    try:
        as_of = wait_for(lambda: process.poll() is not None or published(project), "a scheduled run", 240)
        wait_for(lambda: len(psutil.Process(process.pid).children()) == 1, "the run's process to end")
    finally:
        output, _ = assert_ends_with_its_children(process, process.terminate)
    assert process.returncode == 0 and "Traceback" not in output, output
    slot = datetime.fromisoformat(as_of[0][0])
    assert (slot.second, slot.microsecond) == (0, 0)


def test_serve_ends_when_its_own_server_dies(project):
    with web_server() as webhook:
        project.shop(f'{FIXED}[gate]\nwebhook = "{webhook.address}"\n[schedule]\nrun = "0 2 29 2 *"')
        port = free_port()
        process = project.spawn("serve", "--port", port, env=no_server(project.folder))
        process.stdout.readline()
        wait_for(lambda: len(api(f"http://127.0.0.1:{port}", "deployments/filter")) == 4, "the deployments")
        (server,) = psutil.Process(process.pid).children()
        server.kill()
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("recmill: Prefect's server")
    assert webhook.requests[0].json["kind"] == "serve"


def test_the_shipped_deployments_run_on_a_worker(project, prefect, tmp_path):
    project.shop()
    api(prefect, "work_pools/", {"name": "recmill", "type": "process", "base_job_template": _process_template()})
    environment, command = (
        os.environ | {"RECMILL_CONFIG": str(project.config), "DO_NOT_TRACK": "1"},
        [sys.executable, "-m", "prefect"],
    )
    deploy = [*command, "--no-prompt", "deploy", "--all", "--prefect-file", str(ROOT / "deployments" / "prefect.yaml")]
    subprocess.run(deploy, env=environment, cwd=tmp_path, check=True)
    deployments = {found["name"]: found["id"] for found in api(prefect, "deployments/filter")}
    assert set(deployments) == {"run", "refresh", "evaluate", "backfill"}
    api(prefect, f"deployments/{deployments['run']}/create_flow_run")
    worker = subprocess.Popen(
        [*command, "worker", "start", "--pool", "recmill"],
        env=environment,
        cwd=tmp_path,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # The worker stops by sending itself SIGINT, which a script's background job inherits as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_for(lambda: worker.poll() is not None or published(project), "the worker's run")
        wait_for(lambda: not psutil.Process(worker.pid).children(), "the run's process to end")
    finally:
        output, _ = assert_ends_with_its_children(worker, worker.terminate)
    assert len(project.lists()) == 120 and "Traceback" not in output, output


def _process_template():
    from prefect.workers.process import ProcessWorker

    return ProcessWorker.get_default_base_job_template()


@pytest.mark.parametrize("cron", ["", 'run = "every night"'])
def test_serve_needs_a_real_schedule(project, cron):
    assert "0 2 * * *" in project.configure(f"{SHOP}[schedule]\n{cron}").command("serve", expect=2).err
