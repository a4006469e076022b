"""This tree against another checkout, whose `recmill` program RECMILL_RELEASE names, on one database."""

import itertools
import json
import os
import shutil
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from recmill.flows.local_server import prefect_server
from tests.support.project import RECMILL, Project

from . import warehouse
from .pipeline import fresh_project
from .quality import frames_of
from .timing import measured, show

VARIABLE = "RECMILL_RELEASE"
_NEW_EVENTS = 100_000  # 1% of the usual size
ROUNDS = 3  # after one that compiles the kernels and fills the caches


@dataclass(frozen=True)
class Contestant:
    label: str
    program: str
    folder: Path  # holds its config and its state

    def measure(self, command: str) -> dict[str, Any]:
        seconds, memory, output = measured([self.program, command, "--json"], self.folder)
        row = {"command": command, "program": self.label, "wall s": seconds, "peak GB": memory}
        result = json.loads(output)
        counts = {"rows read": result["details"].get("event_rows_read"), "rows written": result["rows_written"]}
        return row | counts | result["stage_seconds"]

    def remove_state(self) -> None:
        """So that the next run reuses no stage."""
        shutil.rmtree(self.folder / ".recmill", ignore_errors=True)


def _contestants(project: Project, config: str) -> list[Contestant]:
    """Both read the project's tables, and each publishes under a name of its own."""
    release = shutil.which(os.environ.get(VARIABLE, ""))
    if release is None:
        sys.exit(f"Set {VARIABLE} to the `recmill` program of another checkout, such as ../old/.venv/bin/recmill.")
    contestants = []
    # `change_users` reads shop_runs.
    for label, program, name in (("release", str(Path(release).absolute()), "base"), ("this", RECMILL, "shop")):
        folder = project.folder / name
        folder.mkdir()
        top = f'name = "{name}"\ndatabase = "{project.url}"\n'
        (folder / "recmill.toml").write_text(top + config, encoding="utf-8")
        contestants.append(Contestant(label, program, folder))
    return contestants


def _round(project: Project, contestants: list[Contestant], number: int) -> list[dict[str, Any]]:
    """Both train on the same rows, and then refresh after the same change."""
    if number % 2:  # going first or second must favour neither
        contestants = contestants[::-1]
    rows = []
    for contestant in contestants:
        contestant.remove_state()
        rows.append(contestant.measure("run"))
    warehouse.change_users(project, 0.01, seed=number)
    rows += [contestant.measure("refresh") for contestant in contestants]
    return [{"round": number} | row for row in rows]


def _medians(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """A row for each measure. A stage that only one program has is blank for the other."""
    medians = rows.drop(columns=["round", "command"]).set_index("program").astype(float).groupby("program").median().T
    medians = medians.dropna(how="all")
    if "release" in medians:
        medians["this / release"] = medians["this"] / medians["release"]
    return medians.reset_index(names="measure").to_dict("records")


def against_release(size: str) -> None:
    rows = []
    with fresh_project("postgresql") as project:
        warehouse.build(project, size)
        contestants = _contestants(project, warehouse.config(warehouse.SCRIPTS_MODEL))
        _round(project, contestants, 0)
        for number in range(1, ROUNDS + 1):
            rows += _round(project, contestants, number)
    for command, of_command in pd.DataFrame(rows).groupby("command", sort=False):
        title = f"`{command}` against the release: {size}, postgresql"
        show(f"{title}; stages in seconds", of_command.dropna(axis=1, how="all").to_dict("records"))
        show(f"{title}; medians of {ROUNDS} rounds", _medians(of_command))


def refresh_by_cursor(size: str) -> None:
    """The release has no cursor. At the large size only this tree runs."""
    with fresh_project("postgresql") as project, prefect_server() as wait:
        wait()
        warehouse.build(project, size, with_serial_key=True)
        release, this = _contestants(project, warehouse.config(warehouse.SCRIPTS_MODEL))
        config = this.folder / "recmill.toml"
        config.write_text(config.read_text().replace('time = "at"', 'time = "at"\ncursor = "id"'))
        contestants = [this] if size == "large" else [release, this]
        for contestant in contestants:
            contestant.measure("run")
        days = itertools.count()
        for in_a_visit in (1, 20):
            rows = []
            for number in range(ROUNDS + 1):
                warehouse.add_events(project, _NEW_EVENTS, next(days), in_a_visit)
                in_turn = contestants[::-1] if number % 2 else contestants
                measures = [{"round": number} | contestant.measure("refresh") for contestant in in_turn]
                rows += measures if number else []
            title = f"`refresh` after {_NEW_EVENTS:,} new events, {in_a_visit} to a visit, with Prefect up: {size}"
            show(f"{title}; stages in seconds", rows)
            show(f"{title}; medians of {ROUNDS} rounds", _medians(pd.DataFrame(rows)))


def first_default_run() -> None:
    """One round, since it is long. If either program has yet to compile its kernels, run it twice."""
    config, frames = frames_of("online-retail")
    with fresh_project("sqlite") as project:
        project.load(**frames)
        rows = [{"round": 1} | contestant.measure("run") for contestant in _contestants(project, config)]
    show("A first default run on online-retail against the release", _medians(pd.DataFrame(rows)))


PARTS = {
    "cursor": partial(refresh_by_cursor, "usual"),
    "cursor-large": partial(refresh_by_cursor, "large"),
    "against-release-default": first_default_run,
    "against-release": partial(against_release, "usual"),
    "against-release-small": partial(against_release, "small"),
}
