"""On a real Dask scheduler, with each worker in a process of its own."""

import logging
import operator
import os
import re
import signal
from pathlib import Path

import pytest
from distributed.cli import dask_worker
from distributed.system import MEMORY_LIMIT
from distributed.worker_memory import parse_memory_limit

from recmill.core.models import sweeps
from tests.integration.test_lists import EVERYTHING, SITE, contents
from tests.support import drills, servers
from tests.support.project import FIXED, SHOP, Project
from tests.support.site import site_frames

CMF = '[models.m]\nkind = "cmf"\nrank = 4\nregularization = 2\niterations = 4'
VIEWS = ("recommendations", "similar_items", "audiences")


@pytest.fixture(scope="module")
def client():
    with servers.dask_cluster() as client:
        yield client


@pytest.fixture
def shop(tmp_path, prefect, postgresql):
    return Project(tmp_path, postgresql.new_database())


def use(project, client, models):
    project.configure(SHOP + models, f'cluster = "{client.scheduler.address}"\nstate_dir = "split"')
    return project


def scores(project, view="recommendations", where="1 = 1"):
    owner = "user_id" if "recommendation" in view else "item_id"
    return [row[0] for row in project.sql(f"SELECT score FROM shop_{view} WHERE {where} ORDER BY {owner}, position")]


def done_on_workers(client):
    return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.task_prefixes))


def test_every_command_gives_what_one_machine_gives(shop, client, postgresql):
    def use_it(shop):
        compared = shop.call("run", "--json", "--as-of", "2024-04-01", "--force").json["details"]["compared"]
        shop.call("refresh", "--force")
        told = shop.call("explain", 1101, "--json").json["items"]
        views = [pytest.approx(scores(shop, view), abs=1e-3) for view in VIEWS]
        return compared, [entry["item"] for entry in told], shop.call("check", "--json").json, views

    grid = '[models.m]\nkind = "hybrid_svd"\nrank = [2, 4]\nalpha = [0.2, 0.6]'
    *alone, views = use_it(Project(shop.folder / "alone", postgresql.new_database()).shop(grid))
    assert list(use_it(use(shop.shop(), client, grid))[:3]) == alone
    assert [scores(shop, view) for view in VIEWS] == views
    assert {"fit", "outcomes", "write"} <= done_on_workers(client)
    servers.wait_for(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), "release")


def test_named_lists_are_those_of_one_machine(shop, client, postgresql):
    def use_it(project, top=""):
        config = (
            SITE.replace('label = "title"', 'label = "title"\nvariant_of = "parent"') + EVERYTHING + "every_days = 7\n"
        )
        project.load(**site_frames()).configure(config, top).call("run", "--retune")
        project.sql("UPDATE items SET available = 0 WHERE item_id = 'i01'")
        project.call("refresh")
        return contents(project), project.call("explain", 1001, "--list", "again", "--item", "i35", "--json").json

    alone = use_it(Project(shop.folder / "alone", postgresql.new_database()))
    assert use_it(shop, f'cluster = "{client.scheduler.address}"') == alone


def test_an_experiment_is_that_of_one_machine(shop, client, postgresql):
    def use_it(project, top=""):
        arms = '[experiment]\nname = "x"\narms = { recmill = 0.4, popular = 0.3, near = 0.3 }\ncontrol = "popular"\n'
        project.shop().configure(SHOP + FIXED + '[models.near]\nkind = "neighbours"\n' + arms, top)
        project.call("run", "--as-of", "2024-02-15")
        project.call("refresh", "--force")
        values = project.sql("SELECT value FROM shop_experiments ORDER BY arm, metric")
        return [*scores(project), *(value for (value,) in values)]

    alone = use_it(Project(shop.folder / "alone", postgresql.new_database()))
    assert use_it(shop, f'cluster = "{client.scheduler.address}"') == pytest.approx(alone, abs=1e-3)


def test_backfill_dates_share_the_workers(project, client):
    def backfill():
        runs = project.call("backfill", "--from", "2024-03-01", "--to", "2024-03-15", "--redo", "--json").json["runs"]
        return runs, [scores(project, "recommendation_history", f"run_id = {run['run_id']}") for run in runs]

    project.shop()
    _, alone = backfill()
    use(project, client, FIXED)
    runs, found = backfill()
    assert len(found) == 3
    assert found == [pytest.approx(one, abs=1e-3) for one in alone]
    assert runs[2]["started_at"] < runs[1]["finished_at"]
    assert {run["status"] for run in runs} == {"done"}
    drills.assert_no_debris(project)


def test_workers_killed_mid_fit_and_mid_write_lose_nothing(shop, client, monkeypatch, tmp_path):
    shop.shop(CMF, users=400).call("run")
    expected, calls, solve = scores(shop), [], sweeps.SplitEntries.solve

    def kill_in_the_third_sweep(*arguments):
        calls.append(1)
        if len(calls) == 3:
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        return solve(*arguments)

    monkeypatch.setattr(sweeps.SplitEntries, "solve", kill_in_the_third_sweep)
    drills.die_while_writing(client, tmp_path, transaction_rows=500)
    before = set(client.nthreads())
    use(shop, client, CMF).call("run")
    assert len(calls) > 3
    assert (tmp_path / "died").exists()
    assert before != set(client.nthreads())
    assert scores(shop) == pytest.approx(expected, abs=1e-3)
    assert len(shop.lists()) == 400
    drills.assert_no_debris(shop)


@pytest.mark.parametrize("sends_new_data", [True, False])
def test_a_worker_that_dies_between_steps_is_replaced(prefect, client, sends_new_data):
    from recmill.tasks.runtime.dask_executor import (
        DaskExecutor,  # it imports Prefect, which must find its server running
    )

    cluster = DaskExecutor(client, slice(None))
    kept = cluster.place(lambda: 20, keep=True)
    assert list(cluster.results([cluster.run(operator.neg, kept)])) == [-20]
    os.kill(client.run(os.getpid)[kept.address], signal.SIGKILL)
    servers.wait_for(lambda: kept.address not in client.nthreads(), "the scheduler to miss the worker")
    other = cluster.place(lambda: 1) if sends_new_data else 1
    assert list(cluster.results([cluster.run(operator.add, kept, other)])) == [21]


def test_the_documented_worker_gets_all_the_memory_of_a_large_machine():
    page = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
    arguments = re.search(r"^dask worker (.*)", page, re.MULTILINE)[1].split()
    given = dask_worker.main.make_context("worker", arguments).params
    limit = parse_memory_limit(given["memory_limit"], given["nthreads"], total_cores=16, logger=logging.getLogger())
    assert limit == MEMORY_LIMIT


def test_a_cluster_that_is_not_there(project, monkeypatch):
    monkeypatch.setattr("recmill.tasks.runtime.dask_executor._CONNECT_SECONDS", 1)
    project.shop().configure(SHOP + FIXED, f'cluster = "tcp://127.0.0.1:{servers.free_port()}"')
    assert "cannot be reached" in project.call("run", expect=1).err
    assert project.sql("SELECT status FROM shop_runs") == [("failed",)]
