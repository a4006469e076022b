"""One thread budget and one memory budget for the whole library."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from .errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_WORKER = "recmill-kernel"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_cores = cache(cpu_count)  # honours CPU affinity and the container's quota
_blas = cache(ThreadpoolController)


def thread_count() -> int:
    return max(1, int(os.environ.get("RECMILL_THREADS") or _cores()))


def memory_budget() -> int:
    """Bytes that one step may allocate: half of what the machine or container has."""
    if gigabytes := os.environ.get("RECMILL_MEMORY_GB"):
        return int(float(gigabytes) * 2**30)
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())]) // 2


def over_budget(needed: float, what: str, remedy: str) -> str | None:
    if needed <= (budget := memory_budget()):
        return None
    return (
        f"{what} needs about {needed / 2**30:.2g} GB, over the memory budget of {budget / 2**30:.2g} GB. "
        f"{remedy}, or raise RECMILL_MEMORY_GB."
    )


def require_memory(needed: float, what: str, remedy: str) -> None:
    if refusal := over_budget(needed, what, remedy):
        raise InputError(refusal)


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS threads spin after each call and starve ours, so work is split on our pool instead."""
    with _blas().limit(limits=1, user_api="blas"):
        yield


@contextmanager
def all_blas_threads() -> Iterator[None]:
    """For one long LAPACK call, which our pool cannot split."""
    with _blas().limit(limits=thread_count(), user_api="blas"):
        yield


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=_WORKER)


def parallel(work: Callable[[T], R], parts: Iterable[T]) -> list[R]:
    parts = list(parts)
    if len(parts) < 2 or threading.current_thread().name.startswith(_WORKER):
        return [work(part) for part in parts]
    return list(_pool(thread_count(), os.getpid()).map(work, parts))


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Makes each item in another thread while the one before it is in use."""
    source: Iterator[Any] = iter(items)
    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = maker.submit(next, source, None)
            yield item


def blocks(count: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def shares(count: int, work: float) -> list[slice]:
    """`count` equal rows split between the threads, unless `work` multiply-adds are too few to repay that."""
    return blocks(count, -(-count // (thread_count() if work > 4e6 else 1)))


def balanced(indptr: np.ndarray, entry_work: float, row_entries: int = 4) -> list[slice]:
    """Rows of a sparse matrix split into parts of equal work; a row itself costs as much as `row_entries`."""
    load = indptr + row_entries * np.arange(len(indptr))
    rounds = int(np.clip(load[-1] * entry_work / 5e7, 1, 8))
    parts = thread_count() * rounds if load[-1] * entry_work > 2e6 else 1
    edges = np.unique(np.searchsorted(load, np.linspace(0, load[-1], parts + 1)))
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]
