"""The whole product through its commands, against the script an engineer would write."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import psutil

from recmill.flows.local_server import prefect_server
from tests.support import data, servers
from tests.support.project import RECMILL, Project

from . import warehouse
from .script import PENALTY, RANK, ROUNDS
from .timing import show

FIXED = f'[models.m]\nkind = "cmf"\nrank = {RANK}\niterations = {ROUNDS}\nregularization = {PENALTY}\nitem_weight = 0\n'
MODELS = {
    "hybrid_svd": 'kind = "hybrid_svd"\nrank = 100\nscaling = 0.4',
    "pure_svd": 'kind = "pure_svd"\nrank = 100',
    "cmf": 'kind = "cmf"',
    "offsets": 'kind = "offsets"',
    "popular": 'kind = "popular"',
}


def measured(command: list[str], folder: Any = None) -> tuple[float, float, str]:
    """Seconds, the peak of the summed resident memory of all its processes in GB, and the output."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=folder, stdout=out, stderr=err)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                )
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
        out.seek(0), err.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{err.read()}")
        return seconds, peak / 2**30, out.read()


def command(project: Project, label: str, *arguments: str, fresh: bool = False) -> dict[str, Any]:
    """With `fresh`, nothing of an earlier run's can be reused."""
    if fresh:
        shutil.rmtree(project.state, ignore_errors=True)
    seconds, memory, output = measured([RECMILL, *arguments, "--json"], project.folder)
    result = json.loads(output)
    stages = result.get("stage_seconds") or next(
        (run["stage_seconds"] for run in result.get("runs", ()) if "backfill" in arguments), {}
    )
    slow = ", ".join(f"{name} {value:.1f}" for name, value in stages.items() if value >= 0.25)
    return {"what": label, "s": seconds, "GB": memory, "stages s": sum(stages.values()) or None, "by stage": slow}


def script(project: Project, write: str) -> dict[str, Any]:
    seconds, memory, _ = measured([sys.executable, "-m", "benchmarks.script", project.url, write])
    return {"what": f"script ({write})", "s": seconds, "GB": memory}


@contextmanager
def fresh_project(database: str) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        if database == "sqlite":
            yield Project(folder)
        else:
            with servers.Postgres(durable=True) as server:
                yield Project(folder, server.new_database())


def whole_job(size: str, database: str) -> None:
    with fresh_project(database) as project:
        warehouse.build(project, size).configure(warehouse.CONFIG + FIXED)
        rows = (
            []
            if size == "large"
            else [script(project, write) for write in ("to_sql", "copy")[: 1 + (database != "sqlite")]]
        )
        rows.append(command(project, "run, the script's model", "run"))
        warehouse.change_users(project, 0.01)
        rows.append(command(project, "refresh, 1% of users changed", "refresh"))
        if size != "large":
            with prefect_server() as wait:
                wait()
                rows.append(command(project, "run, Prefect already up", "run", fresh=True))
            rows.append(command(project.configure(warehouse.CONFIG), "default run, with search", "run", "--force"))
            warehouse.change_users(project, 0.02)
            rows.append(command(project, "default run, later", "run"))
            warehouse.change_users(project, 0.01)
            rows.append(command(project, "default refresh", "refresh"))
            rows = [row | {"script / this": rows[0]["s"] / row["s"]} for row in rows]
        show(f"The whole job: {size}, {database}", rows)


def commands(size: str) -> None:
    """Every other command, and a run of each scalable model."""
    with fresh_project("postgresql") as project:
        warehouse.build(project, size)
        rows = [
            command(project.configure(f"{warehouse.CONFIG}[models.m]\n{model}"), f"run {name}", "run", "--force")
            for name, model in MODELS.items()
        ]
        user = warehouse.user_ids(np.array([1]))[0].as_py()
        project.configure(f"{warehouse.CONFIG}[models.m]\n{MODELS['hybrid_svd']}")
        others = (
            ["status"],
            ["check"],
            ["evaluate"],
            ["backfill", "--from", "2024-12-01", "--to", "2024-12-01"],
            ["rollback"],
            ["report"],
            ["explain", user],
            ["forget", user],
        )
        rows += [command(project, arguments[0], *arguments) for arguments in others]
        show(f"Every command: {size}, postgresql", rows)


def shapes() -> None:
    rows = []
    for name, label, model in (
        ("book-crossing", "default", ""),
        ("book-crossing", "hybrid_svd", f"[models.m]\n{MODELS['hybrid_svd']}"),
        ("amazon-beauty", "hybrid_svd, rank 1,000", '[models.m]\nkind = "hybrid_svd"\nrank = 1000\nscaling = 0.4'),
    ):
        with fresh_project("sqlite") as project:
            rows.append(
                command(
                    project.load(**data.tables(name)).configure(data.CONFIGS[name] + model), f"{name}, {label}", "run"
                )
            )
    show("Unlike shapes, in SQLite", rows)


PARTS = {
    "job-small": lambda: whole_job("small", "postgresql"),
    "job-usual": lambda: whole_job("usual", "postgresql"),
    "job-sqlite": lambda: whole_job("usual", "sqlite"),
    "job-large": lambda: whole_job("large", "postgresql"),
    "commands-small": lambda: commands("small"),
    "commands-usual": lambda: commands("usual"),
    "shapes": shapes,
}
