"""What Prefect shows of each flow."""

from html import escape
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from tests.support.project import SHOP
from tests.support.servers import wait_for
from tests.support.web import api

pytestmark = pytest.mark.real_prefect


def latest_runs(address, count):
    return api(address, "flow_runs/filter", {"sort": "START_TIME_DESC", "limit": count})


def of_run(address, what, run):
    return api(address, f"{what}/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})


def edges(address, run):
    """Pairs of task names, once the last task's record has arrived."""
    wait_for(lambda: any(task["name"] == "finish_run" for task in of_run(address, "task_runs", run)), "the tasks")
    tasks = of_run(address, "task_runs", run)
    names = {task["id"]: task["name"] for task in tasks}
    return {
        (names[source["id"]], task["name"])
        for task in tasks
        for sources in task["task_inputs"].values()
        for source in sources
    }


def test_a_default_training_has_a_name_a_graph_and_real_roots(project, prefect):
    project.shop("").call("run", "--as-of", "2024-05-01T02:00")
    (run,) = latest_runs(prefect, 1)
    assert run["name"] == "shop training as of 2024-05-01 02:00 UTC"
    chain = ["ingest", "gate_source", "similarity", "cholesky", "evaluate", "train", "score", "gate", "publish"]
    assert set(pairwise([*chain, "finish_run"])) <= edges(prefect, run)
    logs = api(prefect, "logs/filter", {"logs": {"flow_run_id": {"any_": [run["id"]]}}})
    assert any("The root for 40 rows by 4 shared features" in log["message"] for log in logs)


def test_the_artifact_is_readable_and_keeps_text_as_text(project, prefect):
    name = "<b>*x*</b> | [a](http://127.0.0.1)"
    project.shop().configure(f'{SHOP}[models."{name}"]\nkind = "pure_svd"\nrank = [2, 4]').call("run")
    (artifact,) = of_run(prefect, "artifacts", latest_runs(prefect, 1)[0])
    page = MarkdownIt("commonmark").enable("table").render(artifact["data"])
    assert "<h2>run 1: published</h2>" in page
    assert "<td>1,200</td>" in page
    assert f"<td>{escape(name)}</td>" in page


def test_a_refusal_is_a_failed_run_that_says_why(project, prefect):
    project.shop().call("run")
    project.sql("DELETE FROM events WHERE user_id > 1005")
    project.call("refresh", expect=3)
    refused, published = latest_runs(prefect, 2)
    assert (published["state_type"], refused["state_type"]) == ("COMPLETED", "FAILED")
    assert "volume" in refused["state"]["message"]


def test_each_date_of_a_backfill_is_a_subflow(project, prefect):
    project.shop().call("backfill", "--from", "2024-03-01", "--to", "2024-03-08")
    second, first, whole = latest_runs(prefect, 3)
    assert whole["name"] == "shop backfill from 2024-03-01 to 2024-03-08"
    assert first["name"] == "shop backfill as of 2024-03-01 00:00 UTC"
    assert first["parent_task_run_id"]
    assert second["parent_task_run_id"]
