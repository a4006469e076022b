"""Getting events onto a cluster without ever holding them all: they wait on this machine's disk."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..distributed.executor import Executor, Partitions
from ..distributed.row_blocks import even_ranges
from ..linalg.matrices import Array
from .assemble import EventStore
from .dataset import Dataset, Side
from .events import Events
from .partitioned import PartitionedDataset

PART_EVENTS = 10_000_000


class _SpillFile:
    """Events in a file with no name, which no crash can leave behind."""

    def __init__(self, folder: Path, like: Events) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._names = [name for name, column in vars(like).items() if column is not None]

    def write(self, events: Events) -> int:
        """Returns where they are."""
        start = self.file.seek(0, 2)
        for name in self._names:
            np.save(self.file, getattr(events, name))
        return start

    def read(self, start: int) -> Events:
        self.file.seek(start)
        return Events(**{name: np.load(self.file) for name in self._names})


class SpilledStore(EventStore):
    """The spool lasts until `close`, so that a dead worker's parts can be sent again."""

    def __init__(self, executor: Executor, folder: Path) -> None:
        self._executor, self._folder = executor, folder
        self._spools: list[_SpillFile] = []  # as read, and then by part
        self._starts: list[int] = []

    def close(self) -> None:
        for spool in self._spools:
            spool.file.close()

    def append(self, chunk: Events) -> None:
        self._spools = self._spools or [_SpillFile(self._folder, chunk)]
        self._starts.append(self._spools[0].write(chunk))

    def drain(self) -> Iterator[Events]:
        with self._spools[0].file:
            yield from map(self._spools[0].read, self._starts)

    def dataset(self, frame: Dataset, chunks: Iterable[Events], user_events: Array) -> Dataset:
        executor, starts = self._executor, defaultdict(list)
        ranges = even_ranges(user_events, executor.count * -(-int(user_events.sum()) // (executor.count * PART_EVENTS)))
        part_of = np.repeat(np.arange(len(ranges), dtype=np.uint16), [span.stop - span.start for span in ranges])
        self._spools.append(spool := _SpillFile(self._folder, frame.events))
        for chunk in chunks:
            parts = part_of[chunk.user]
            ends = np.cumsum(np.bincount(parts, minlength=len(ranges)))
            for part, rows in enumerate(np.split(np.argsort(parts, kind="stable"), ends[:-1])):
                starts[part].append(spool.write(chunk.take(rows)))

        def load(part: int) -> Dataset:
            events, span = Events.joined([spool.read(start) for start in starts[part]]), ranges[part]
            users, items = (Side.numbered(count, None, None) for count in (span.stop - span.start, len(frame.items)))
            return Dataset(users, items, replace(events, user=events.user - np.int32(span.start)), frame.feedback)

        handles = [
            executor.run(_in_order, executor.place(partial(load, slot), slot), slot=slot, keep=True)
            for slot in range(len(ranges))
        ]
        plain = {member.name: getattr(frame, member.name) for member in fields(Dataset)}
        return PartitionedDataset(**plain, stored=Partitions(executor, handles, ranges)).measured()


def _in_order(part: Dataset) -> Dataset:
    return replace(part, events=part.events.in_order(len(part.users)))
