"""One thread budget and one memory budget for the whole library."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import psutil
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from . import cgroups
from .errors import InputError

# In multiply-adds. Less work than the first two stays on one thread; more gets a round of slices for each of the last.
_DENSE_WORK_FOR_THREADS = 4e6
_SPARSE_WORK_FOR_THREADS = 2e6
_WORK_PER_ROUND = 5e7

_THREAD_PREFIX = "recmill-kernel"
_blas = cache(ThreadpoolController)  # making one scans every loaded library


@cache
def _cores() -> int:
    return min([cpu_count(), *cgroups.core_limits()])  # joblib's count honours CPU affinity


@cache
def _memory() -> int:
    """Read once: the budget is asked for with every block of lists, and these limits are several files."""
    return min([psutil.virtual_memory().total, *cgroups.memory_limits()])


def thread_count() -> int:
    return _positive_variable("RECMILL_THREADS", int, "a whole number of threads") or _cores()


def memory_budget() -> int:
    """Bytes that one step may allocate: half of what the machine, container, service or job has."""
    if gigabytes := _positive_variable("RECMILL_MEMORY_GB", float, "a number of gigabytes"):
        return int(gigabytes * 2**30)
    return _memory() // 2


def _positive_variable[Number: (int, float)](name: str, parse: Callable[[str], Number], meaning: str) -> Number | None:
    text = os.environ.get(name)
    if not text:
        return None
    with suppress(ValueError):
        number = parse(text)
        if 0 < number < sys.maxsize:  # false for NaN and infinity too
            return number
    raise InputError(f"{name} is {text!r}. Set it to {meaning} above 0, such as 4, or unset it.")


def over_budget(needed: float, what: str, remedy: str) -> str | None:
    """What to tell the user, if `needed` bytes are too many."""
    budget = memory_budget()
    if needed <= budget:
        return None
    return (
        f"{what} needs about {needed / 2**30:.2g} GB, over the memory budget of {budget / 2**30:.2g} GB. "
        f"{remedy}, or raise RECMILL_MEMORY_GB."
    )


def require_memory(needed: float, what: str, remedy: str) -> None:
    if refusal := over_budget(needed, what, remedy):
        raise InputError(refusal)


class _SerialBlas(threading.local):
    """Setting the limit takes longer than a small product, so only each thread's outermost block does it."""

    _depth = 0

    def __enter__(self) -> None:
        if not self._depth:
            self._limit = _blas().limit(limits=1, user_api="blas")
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._limit.restore_original_limits()


_serial_blas = _SerialBlas()


def serial_blas() -> AbstractContextManager[None]:
    """BLAS threads spin after each call and starve ours, so work is split on our pool instead."""
    return _serial_blas


@contextmanager
def all_blas_threads() -> Iterator[None]:
    """For one long LAPACK call, which our pool cannot split."""
    with _blas().limit(limits=thread_count(), user_api="blas"):
        yield


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=_THREAD_PREFIX)


def parallel[T, R](work: Callable[[T], R], pieces: Iterable[T]) -> list[R]:
    """The result for each piece, in order."""
    pieces = list(pieces)
    # If the pool's own threads waited for the pool, none might be left to do the work.
    if len(pieces) < 2 or threading.current_thread().name.startswith(_THREAD_PREFIX):
        return [work(piece) for piece in pieces]
    return list(_pool(thread_count(), os.getpid()).map(work, pieces))


def ahead[T](items: Iterable[T]) -> Generator[T]:
    """Makes each item in another thread while the one before it is in use. No item may be None."""
    source: Iterator[Any] = iter(items)
    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = maker.submit(next, source, None)
            yield item


def blocks(count: int, size: int) -> list[slice]:
    """range(count) in slices of `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def shares(count: int, work: float) -> list[slice]:
    """`count` equal rows split between the threads, unless `work` multiply-adds are too few to repay that."""
    threads = thread_count() if work > _DENSE_WORK_FOR_THREADS else 1
    return blocks(count, ceil(count / threads))


def balanced(indptr: np.ndarray, entry_work: float, row_entries: int = 4) -> list[slice]:
    """Rows of a sparse matrix in slices of equal work.

    An entry costs `entry_work` multiply-adds, and a row itself as much as `row_entries` entries.
    """
    total_load = int(indptr[-1]) + row_entries * (len(indptr) - 1)
    work = total_load * entry_work
    if work <= _SPARSE_WORK_FOR_THREADS:
        return blocks(len(indptr) - 1, len(indptr))
    # With several slices each, a thread that finishes early takes over from a slow one.
    slices_per_thread = int(np.clip(work / _WORK_PER_ROUND, 1, 8))
    count = thread_count() * slices_per_thread
    load_before = indptr + row_entries * np.arange(len(indptr))
    edges = np.unique(np.searchsorted(load_before, np.linspace(0, total_load, count + 1)))
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]
