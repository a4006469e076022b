"""Timing and printing."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pandas as pd
import psutil


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The best of a few runs, and the last result. Slow work runs once."""
    best, result = float("inf"), None
    for _ in range(repeats):
        time.sleep(0.2)  # lets the previous contestant's threads stop spinning
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
        if best > 15:
            break
    return best, result


def _resident_bytes(process: psutil.Process) -> int:
    return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])


def measured(command: list[str], folder: Any = None) -> tuple[float, float, str]:
    """Seconds, the peak of the summed resident memory of all its processes in GB, and the output."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        peak = 0
        start = time.perf_counter()
        process = psutil.Popen(command, cwd=folder, stdout=out, stderr=err)
        while process.poll() is None:
            with suppress(psutil.Error):  # a process ended while it was being measured
                peak = max(peak, _resident_bytes(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
        if process.returncode:
            err.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{err.read()}")
        out.seek(0)
        return seconds, peak / 2**30, out.read()


def show(title: str, rows: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).to_string(index=False, float_format=lambda value: f"{value:.4g}", na_rep="")
    print(f"\n{title}\n{table}", flush=True)
