"""About how much memory a run will take at its peak, on one machine.

Reading is measured, since `check` reads just what a run does. The later stages are estimated, in bytes. Unless a
constant says otherwise, it was fitted to the peak resident memory of each stage of a run on the generated data that
its comment names (users x items, events), read from Parquet and written to SQLite, on Linux with two threads.
A fit's own share is its model's `typical_memory`.
"""

import threading
from collections.abc import Callable, Sequence

import psutil

from ..data.any_dataset import AnyDataset
from ..data.side import Side
from ..models.base import Model
from ..models.cold_start import MAX_CELLS
from ..models.ranker.ranker import Ranker
from ..recommend.scope import Scope
from ..settings import Evaluation
from .automatic import SAMPLE_EVENTS

_PROCESS = 0.38 * 2**30  # 2,000 x 500, 20,000: Python, Prefect and the kernels
_EVENT = 12  # with _PAIR: 200,000 x 10,000, 20 million
_PAIR = 27
_TIME = 9  # 300,000 x 20,000, 30 million
_VALUE = 4  # not fitted: a float32
_USER = 50  # 1 million x 2,000, 3 million
_FEATURE_ENTRY = 58  # 20,000 items with vectors of 768
_SEGMENT_ENTRY = 70  # 2,000 segments of 4,400 items
_PLACE = 26  # 100,000 lists of 100: the lists, and as much again to count them for the gate
_MIX_CELL = 8  # 10,000 x 30,000, 150,000: a block of new items' audiences
_CHOLESKY_ENTRY = 24  # not fitted: CHOLMOD's float64, the root and its transpose
_SEARCH = 0.6 * 2**30  # Online Retail: every scorer's kernels, and the fits and labels of the cuts


def measured[T](work: Callable[[], T]) -> tuple[T, int]:
    """What `work` returns, and the most that this process grew by meanwhile."""
    process = psutil.Process()
    done = threading.Event()
    before = most = process.memory_info().rss

    def watch() -> None:
        nonlocal most
        while not done.wait(0.005):
            most = max(most, process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        result = work()
    finally:
        done.set()
        watcher.join()
    return result, max(most, process.memory_info().rss) - before


def peak(scope: Scope, models: Sequence[Model], plan: Evaluation, reading: int, cholesky_entries: int) -> float:
    """`reading` is what reading the sources took. No `models` means the automatic search."""
    data = scope.data
    held = _events(data) + _USER * len(data.users) + _features(data.users) + _features(data.items)
    held += _CHOLESKY_ENTRY * cholesky_entries
    if scope.rules.allowed is not None:
        held += _SEGMENT_ENTRY * scope.rules.allowed.nnz
    if not models:
        training = _automatic(data)
    else:
        training = max(model.typical_memory(data) for model in models)
        if len(models) > 1:  # each split is a copy of the events, and large data gets one
            training += (plan.folds or 1) * _events(data)
    after_reading = held + max(training, _scoring(scope))
    return _PROCESS + max(reading, after_reading)


def _events(data: AnyDataset) -> float:
    event = _EVENT
    if data.has_order:
        event += _TIME
    columns = data.without_events().events
    event += _VALUE * sum(column is not None for column in (columns.basket, columns.variant, columns.amount))
    if data.has_values:
        event += _VALUE
    pairs = sum(data.partitions.each(lambda partition: partition.seen.nnz))
    return event * data.event_count + _PAIR * pairs


def _features(side: Side) -> float:
    links = 0 if side.links is None else side.links.nnz
    return _FEATURE_ENTRY * (side.features.matrix.nnz + links)


def _automatic(data: AnyDataset) -> float:
    """The ranker, beside what the search keeps of its sample."""
    sample = min(SAMPLE_EVENTS / data.event_count, 1) * _events(data)
    return _SEARCH + 2 * sample + Ranker().typical_memory(data)


def _scoring(scope: Scope) -> float:
    mixes = min(len(scope.audience_items) * len(scope.data.items), MAX_CELLS)
    return _PLACE * scope.places + _MIX_CELL * mixes
