"""Getting events onto a cluster without ever holding them all: they wait on this machine's disk."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from ..distributed.executor import Executor, Partitions
from ..distributed.row_blocks import even_ranges
from ..linalg.matrices import Array
from .assemble import EventStore, Placement
from .dataset import Dataset
from .events import Events
from .partitioned import PartitionedDataset
from .side import Side

PART_EVENTS = 10_000_000  # about the most that one partition holds


class _SpillFile:
    """Chunks of events in a file with no name, which no crash can leave behind."""

    def __init__(self, folder: Path, like: Events) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._columns = list(like.columns)

    def write(self, events: Events) -> int:
        """Returns the offset to `read` them from."""
        offset = self.file.seek(0, os.SEEK_END)
        for name in self._columns:
            np.save(self.file, getattr(events, name))
        return offset

    def read(self, offset: int) -> Events:
        self.file.seek(offset)
        return Events(**{name: np.load(self.file) for name in self._columns})


class SpilledStore(EventStore):
    """Events are written as they are read, and again by partition once every user has a position.

    The second file lasts until `close`, so that a dead worker's partitions can be sent again.
    """

    def __init__(self, executor: Executor, folder: Path) -> None:
        self._executor = executor
        self._folder = folder
        self._as_read: _SpillFile | None = None
        self._offsets: list[int] = []  # in `_as_read`
        self._by_partition: _SpillFile | None = None

    def close(self) -> None:
        for spill in (self._as_read, self._by_partition):
            if spill:
                spill.file.close()

    def append(self, chunk: Events) -> None:
        if self._as_read is None:
            self._as_read = _SpillFile(self._folder, chunk)
        self._offsets.append(self._as_read.write(chunk))

    def drain(self) -> Iterator[Events]:
        assert self._as_read is not None
        with self._as_read.file:
            yield from map(self._as_read.read, self._offsets)

    def dataset(self, frame: Dataset, placement: Placement, user_events: Array) -> Dataset:
        executor = self._executor
        per_worker = math.ceil(user_events.sum() / (executor.count * PART_EVENTS))
        ranges = even_ranges(user_events, executor.count * per_worker)
        self._by_partition = _SpillFile(self._folder, frame.events)
        offsets = _write_by_partition(self._by_partition, map(placement.apply, self.drain()), ranges)
        handles = []
        for slot, users in enumerate(ranges):
            sent = executor.place(partial(_read_partition, self._by_partition, offsets[slot], users, frame), slot)
            handles.append(executor.run(_in_order, sent, slot=slot, keep=True))
        data = PartitionedDataset.of(frame, Partitions(executor, handles, ranges))
        # The stages of a run are annotated with `Dataset`. One that asks this for a matrix gets an AttributeError.
        return cast(Dataset, data)


def _write_by_partition(spill: _SpillFile, chunks: Iterable[Events], ranges: list[slice]) -> list[list[int]]:
    """Returns the offsets of each partition's chunks."""
    sizes = [users.stop - users.start for users in ranges]
    partition_of_user = np.repeat(np.arange(len(ranges), dtype=np.uint16), sizes)
    offsets: list[list[int]] = [[] for _ in ranges]
    for chunk in chunks:
        partitions = partition_of_user[chunk.user]
        order = np.argsort(partitions, kind="stable")
        ends = np.cumsum(np.bincount(partitions, minlength=len(ranges)))
        for partition, rows in enumerate(np.split(order, ends[:-1])):
            offsets[partition].append(spill.write(chunk.take(rows)))
    return offsets


def _read_partition(spill: _SpillFile, offsets: list[int], users: slice, frame: Dataset) -> Dataset:
    """With blank sides, and its users counted from 0."""
    events = Events.joined([spill.read(offset) for offset in offsets])
    events = replace(events, user=events.user - np.int32(users.start))
    return Dataset(Side.numbered(users.stop - users.start), Side.numbered(len(frame.items)), events, frame.feedback)


def _in_order(part: Dataset) -> Dataset:
    return replace(part, events=part.events.in_order(len(part.users)))
