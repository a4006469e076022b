"""The wheel, installed as a user would: with no compiler, in an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


def recmill(venv, *arguments):
    """What it printed."""
    environment = os.environ | {"PATH": str(venv / "bin")}
    ended = subprocess.run(["recmill", *arguments], cwd=venv.parent, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_a_wheel_with_no_extras_runs_the_demo(wheel, tmp_path, prefect):
    venv = tmp_path / "venv"
    install(venv, "--constraint", ROOT / "constraints.txt", wheel)
    printed = recmill(venv, "demo")
    assert "`cholmod` extra is not installed" in printed
    assert "Run 1 is published" in printed
