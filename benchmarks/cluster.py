"""The same job on one machine and on a Dask cluster, whose workers here share that machine's cores."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from recmill.flows.local_server import prefect_server
from tests.support import drills, servers
from tests.support.project import Project

from . import warehouse
from .pipeline import command, fresh_project
from .timing import show


def _loopback_gb() -> float:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 2**30


def _is_training(dask_scheduler: Any) -> bool:
    return "side_by_side" in dask_scheduler.task_prefixes


def _run(project: Project, model: dict[str, Any], client: Any = None, kill_in_training: bool = False) -> dict[str, Any]:
    """With the peak memory of the largest worker, and all that was sent."""
    project.configure(warehouse.config(model), f'cluster = "{client.scheduler.address}"' if client else "")
    worker_pids = list(client.run(os.getpid).values()) if client else []
    sent_before = _loopback_gb()
    peak = 0
    with ThreadPoolExecutor(1) as background:
        run = background.submit(command, project, model["kind"], "run", "--force", fresh=True)
        while not run.done():
            with suppress(psutil.Error):
                peak = max([peak, *(psutil.Process(pid).memory_info().rss for pid in worker_pids)])
            if kill_in_training and client.run_on_scheduler(_is_training):
                time.sleep(3)
                os.kill(worker_pids[0], signal.SIGKILL)
                kill_in_training = False
            time.sleep(0.1)
    row = run.result()
    assert not kill_in_training, "the run ended before a worker was killed"
    return {"workers": len(worker_pids)} | row | {"worker GB": peak / 2**30, "sent GB": _loopback_gb() - sent_before}


def _agreement(project: Project) -> dict[str, float]:
    """With the lists in `alone`: the share of places with the same item, and the largest gap in any place's score."""
    joined = "FROM alone a FULL JOIN shop_recommendations b USING (user_id, position)"
    same, gap = project.sql(
        f"SELECT AVG(((a.item_id = b.item_id) IS TRUE)::int), MAX(ABS(a.score - b.score)) / MAX(a.score) {joined}"
    )[0]
    return {"same %": 100 * float(same), "score gap": gap}


def cluster(size: str) -> None:
    als = warehouse.SCRIPTS_MODEL
    models = [als] if size == "large" else [warehouse.MODELS[size]["hybrid_svd"], als]
    counts = [4] if size == "large" else [1, 2, 4]  # of workers
    rows = []
    with fresh_project("postgresql") as project, prefect_server() as wait:
        warehouse.build(project, size)
        wait()
        for model in models:
            rows.append(_run(project, model))
            project.sql("DROP TABLE IF EXISTS alone", "CREATE TABLE alone AS SELECT * FROM shop_recommendations")
            for count in counts:
                with servers.dask_cluster(count) as client:
                    rows.append(_run(project, model, client) | _agreement(project))
        with servers.dask_cluster(counts[-1]) as client:  # the difference gives the cost of a round
            rows.append(_run(project, als | {"iterations": 5}, client) | {"what": "cmf, 5 rounds"})
        if size != "large":
            with servers.dask_cluster(counts[-1]) as client:
                drills.die_while_writing(client, project.folder, 100_000)
                row = _run(project, als, client, kill_in_training=True)
                rows.append(row | _agreement(project) | {"what": "cmf, 2 kills"})
                assert (project.folder / "died").exists()
    show(f"On a cluster: {size}, postgresql. GB is recmill's own process", rows)


PARTS = {f"cluster-{size}": partial(cluster, size) for size in ("usual", "large")}
