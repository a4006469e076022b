"""One thread budget and one memory budget for the whole library."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import psutil
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from . import cgroups
from .errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Number = TypeVar("Number", int, float)

_WORKER = "recmill-kernel"
_blas = cache(ThreadpoolController)


@cache
def _cores() -> int:
    return min([cpu_count(), *cgroups.core_limits()])  # joblib's count honours CPU affinity


def thread_count() -> int:
    return _positive_variable("RECMILL_THREADS", int, "a whole number of threads") or _cores()


def memory_budget() -> int:
    """Bytes that one step may allocate: half of what the machine, container, service or job has."""
    if gigabytes := _positive_variable("RECMILL_MEMORY_GB", float, "a number of gigabytes"):
        return int(gigabytes * 2**30)
    return min([psutil.virtual_memory().total, *cgroups.memory_limits()]) // 2


def _positive_variable(name: str, parse: Callable[[str], Number], meaning: str) -> Number | None:
    if not (text := os.environ.get(name)):
        return None
    with suppress(ValueError):
        if 0 < (number := parse(text)) < sys.maxsize:
            return number
    raise InputError(f"{name} is {text!r}. Set it to {meaning} above 0, such as 4, or unset it.")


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
