"""The wheel, installed as a user would: with no compiler, in an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import Project

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    clutter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "recmill-demo")
    source = shutil.copytree(ROOT, folder / "source", ignore=clutter)
    subprocess.run(
        [UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", folder, source], check=True
    )
    return next(folder.glob("*.whl"))


def install(venv, *arguments):
    if not venv.exists():
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", venv, "--only-binary=:all:", *arguments], check=True)


def recmill(venv, *arguments, **variables):
    """What it printed."""
    environment = os.environ | {"PATH": str(venv / "bin")} | variables
    ended = subprocess.run(["recmill", *arguments], cwd=venv.parent, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_a_wheel_with_no_extras_runs_the_demo(wheel, tmp_path, prefect):
    venv = tmp_path / "venv"
    install(venv, "--constraint", ROOT / "constraints.txt", wheel)
    printed = recmill(venv, "demo")
    assert "`cholmod` extra is not installed" in printed
    assert "Run 1 is published" in printed


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the lowest versions have no wheels for this Python")
def test_the_lowest_versions_that_we_allow_work(wheel, tmp_path, postgresql):
    venv = tmp_path / "venv"
    # To uv, a wheel's dependencies are not direct ones, so they are installed from the project's file.
    extras = [f"--extra={name}" for name in ("postgres", "mysql", "duckdb")]
    install(venv, "--resolution=lowest-direct", "--requirements", ROOT / "pyproject.toml", *extras)
    install(venv, "--no-deps", wheel)
    Project(tmp_path, postgresql.new_database()).shop()
    own_server = {"PREFECT_API_URL": "", "PREFECT_HOME": str(tmp_path / "prefect")}
    assert "--as-of" in recmill(venv, "run", "--help")
    assert "Run 1 is published" in recmill(venv, "run", **own_server)
    assert recmill(venv, "report").strip().endswith(".html")
