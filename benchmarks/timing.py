"""Timing and printing."""

import time
from collections.abc import Callable
from typing import Any

import pandas as pd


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


def show(title: str, rows: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).to_string(index=False, float_format=lambda value: f"{value:.4g}", na_rep="")
    print(f"\n{title}\n{table}", flush=True)
