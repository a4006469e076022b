"""The whole product through its commands, against the script an engineer would write."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from recmill.flows.local_server import prefect_server
from tests.support import data, servers
from tests.support.project import RECMILL, Project

from . import floors, warehouse
from .timing import measured, show


def command(project: Project, label: str, *arguments: str, fresh: bool = False) -> dict[str, Any]:
    """With `fresh`, nothing of an earlier run's can be reused."""
    if fresh:
        shutil.rmtree(project.state, ignore_errors=True)
    seconds, memory, output = measured([RECMILL, *arguments, "--json"], project.folder)
    result = json.loads(output)
    stages = result.get("stage_seconds", {})
    if arguments[0] == "backfill" and result["runs"]:
        stages = result["runs"][0]["stage_seconds"]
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


def with_ratios(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """To the script, if it ran: at the large size it would need over 30 GB."""
    first = rows[0]
    if not first["what"].startswith("script"):
        return rows
    return [row | {"script / this": first["s"] / row["s"]} for row in rows]


def whole_job(size: str, database: str) -> None:
    with fresh_project(database) as project:
        warehouse.build(project, size).configure(warehouse.config(warehouse.SCRIPTS_MODEL))
        rows = []
        if size != "large":
            rows.append(script(project, "to_sql"))
            if database == "postgresql":
                rows.append(script(project, "copy"))
        rows.append(command(project, "run, the script's model", "run"))
        if size == "usual":
            show(f"Floors: {database}", floors.floors(project))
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
        show(f"The whole job: {size}, {database}", with_ratios(rows))


def commands(size: str) -> None:
    """A run of each model, and every other command."""
    with fresh_project("postgresql") as project:
        warehouse.build(project, size)
        models = warehouse.MODELS[size]
        rows = [] if size == "large" else [script(project, "to_sql")]
        for name, model in models.items():
            project.configure(warehouse.config(model))
            rows.append(command(project, f"run {name}", "run", "--force"))
        show(f"Every model: {size}, postgresql", with_ratios(rows))
        user = warehouse.user_ids(np.array([1]))[0].as_py()
        project.configure(warehouse.config(models["hybrid_svd"]))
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
        show(f"Every command: {size}, postgresql", [command(project, arguments[0], *arguments) for arguments in others])


def shapes() -> None:
    svd = warehouse.MODELS["usual"]["hybrid_svd"]
    rows = []
    for name, label, model in (
        ("book-crossing", "default", ""),
        ("book-crossing", "hybrid_svd", warehouse.section(svd)),
        ("amazon-beauty", "hybrid_svd, rank 1,000", warehouse.section(svd | {"rank": 1000})),
    ):
        with fresh_project("sqlite") as project:
            project.load(**data.tables(name)).configure(data.CONFIGS[name] + model)
            rows.append(command(project, f"{name}, {label}", "run"))
    show("Unlike shapes, in SQLite", rows)


PARTS = {
    **{f"job-{size}": partial(whole_job, size, "postgresql") for size in warehouse.SIZES},
    "job-sqlite": partial(whole_job, "usual", "sqlite"),
    **{f"commands-{size}": partial(commands, size) for size in warehouse.SIZES},
    "shapes": shapes,
}
