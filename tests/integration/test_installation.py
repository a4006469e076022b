"""Installed as a user would, from a wheel or a git URL: with no compiler, in an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    clutter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "recmill-demo")
    return shutil.copytree(ROOT, tmp_path_factory.mktemp("copy") / "source", ignore=clutter)


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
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


def test_a_git_url_installs_the_same_files_as_the_wheel(source, wheel, tmp_path):
    shutil.copy(ROOT / ".gitignore", source)  # a file that it hides would be missing from a clone
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message", "All"]):
        subprocess.run(["git", *author, *command], cwd=source, check=True, capture_output=True)
    target = tmp_path / "installed"
    options = ["--quiet", "--python", sys.executable, "--no-deps", "--target", target]
    subprocess.run([UV, "pip", "install", *options, f"recmill @ git+{source.as_uri()}"], check=True)

    files = (path for path in (target / "recmill").rglob("*") if path.is_file())
    installed = {path.relative_to(target).as_posix(): path.read_bytes() for path in files}
    with ZipFile(wheel) as archive:
        packed = {name: archive.read(name) for name in archive.namelist() if name.startswith("recmill/")}
    assert "recmill/tasks/commands/report.html" in installed
    assert installed == packed
