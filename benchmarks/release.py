"""This tree against another checkout, whose `recmill` program RECMILL_RELEASE names, on one database."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tests.support.project import RECMILL, Project

from . import warehouse
from .pipeline import fresh_project
from .timing import measured, show

VARIABLE = "RECMILL_RELEASE"
ROUNDS = 3  # after one that compiles the kernels and fills the caches


@dataclass(frozen=True)
class Contestant:
    label: str
    program: str
    folder: Path  # holds its config and its state

    def measure(self, command: str) -> dict[str, Any]:
        seconds, memory, output = measured([self.program, command, "--json"], self.folder)
        row = {"command": command, "program": self.label, "wall s": seconds, "peak GB": memory}
        return row | json.loads(output)["stage_seconds"]

    def remove_state(self) -> None:
        """So that the next run reuses no stage."""
        shutil.rmtree(self.folder / ".recmill", ignore_errors=True)


def _contestant(project: Project, label: str, program: str, name: str) -> Contestant:
    """It reads the project's tables, and publishes under `name`."""
    folder = project.folder / name
    folder.mkdir()
    top = f'name = "{name}"\ndatabase = "{project.url}"\n'
    config = top + warehouse.config(warehouse.SCRIPTS_MODEL)
    (folder / "recmill.toml").write_text(config, encoding="utf-8")
    return Contestant(label, program, folder)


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
    medians = rows.drop(columns=["round", "command"]).groupby("program").median().T
    medians = medians.dropna(how="all")
    medians["this / release"] = medians["this"] / medians["release"]
    return medians.reset_index(names="measure").to_dict("records")


def against_release(size: str) -> None:
    program = shutil.which(os.environ.get(VARIABLE, ""))
    if program is None:
        sys.exit(f"Set {VARIABLE} to the `recmill` program of another checkout, such as ../old/.venv/bin/recmill.")
    rows = []
    with fresh_project("postgresql") as project:
        warehouse.build(project, size)
        contestants = [
            _contestant(project, "release", str(Path(program).absolute()), name="base"),
            _contestant(project, "this", RECMILL, name="shop"),  # `change_users` reads shop_runs
        ]
        _round(project, contestants, 0)
        for number in range(1, ROUNDS + 1):
            rows += _round(project, contestants, number)
    for command, of_command in pd.DataFrame(rows).groupby("command", sort=False):
        title = f"`{command}` against the release: {size}, postgresql"
        show(f"{title}; stages in seconds", of_command.dropna(axis=1, how="all").to_dict("records"))
        show(f"{title}; medians of {ROUNDS} rounds", _medians(of_command))


PARTS = {
    "against-release": partial(against_release, "usual"),
    "against-release-small": partial(against_release, "small"),
}
