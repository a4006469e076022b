"""Compiled kernels on disk. Each test has its own copy of the kernels, and so its own cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from recmill.core import kernels

PROBE = """
from .compiling import kernel
from .simd import CHUNK
from .top_n import PANEL

@kernel
def constants():
    return PANEL, CHUNK
"""
# Prints the constants as Python sees them, then as they were compiled, then whether the cache was used.
PROGRAM = """
import llvmlite.binding as llvm
features = llvm.get_host_cpu_features()
features["avx512f"] = {wide_host}
llvm.get_host_cpu_features = lambda: features
from kernels.probe import CHUNK, PANEL, constants
print(PANEL, CHUNK, *constants(), len(constants.stats.cache_hits))
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(Path(kernels.__file__).parent, tmp_path / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "kernels" / "probe.py").write_text(PROBE)
    return tmp_path


def probe(folder, wide_host=False, **variables):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-c", PROGRAM.format(wide_host=wide_host)]
    return [int(word) for word in subprocess.check_output(command, cwd=folder, env=environment).split()]


def test_unlike_processors_share_a_generic_cache_and_agree_on_its_constants(folder):
    probe(folder, wide_host=True)
    assert probe(folder, wide_host=False) == [16, 16, 16, 16, 1]


def test_a_constant_that_changes_in_another_file_is_compiled_again(folder):
    probe(folder)
    simd = folder / "kernels" / "simd.py"
    simd.write_text(simd.read_text().replace("CHUNK = 16", "CHUNK = 8"))
    assert probe(folder) == [16, 8, 16, 8, 0]


def test_kernels_run_where_no_cache_can_be_written(folder):
    # A file in a folder's place stops even root.
    blocked = folder / "kernels" / "__pycache__"
    blocked.touch()
    assert probe(folder, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == [16, 16, 16, 16, 0]
