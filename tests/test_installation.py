import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_with_no_extras_and_no_compiler_runs_the_demo(tmp_path, prefect):
    uv, venv = Path(sys.executable).with_name("uv"), tmp_path / "venv"
    shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "recmill-demo"),
    )
    subprocess.run(
        [uv, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, tmp_path / "source"],
        check=True,
    )
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    install = [
        uv,
        "pip",
        "install",
        "--quiet",
        "--python",
        venv,
        "--only-binary",
        ":all:",
        "--constraint",
        ROOT / "constraints.txt",
    ]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    demo = subprocess.run(
        ["recmill", "demo"], cwd=tmp_path, env=os.environ | {"PATH": str(venv / "bin")}, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert "`cholmod` extra is not installed" in demo.stdout and "Run 1 is published" in demo.stdout
