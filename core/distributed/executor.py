"""Where work runs. The same code serves one process and a cluster, by handing its pieces to `Executor`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

from ..resources import serial_blas

type Handle = Any  # stands for a value that the workers hold, or can make


class Executor:
    """This process, where all is done at once and a handle is the value itself. A cluster overrides all of it.

    Work must not change its arguments, since a cluster repeats what a dead worker took with it. Equal `slot`s mean
    the same worker. A value with `keep` stays there while its handle lives; any other is made again for each use.
    """

    count = 1  # the workers in use
    available = 1  # the workers that there are

    def place(self, load: Callable[[], Any], slot: int = 0, keep: bool = False) -> Handle:
        """A value that is made here."""
        return load()

    def run(self, work: Callable[..., Any], *arguments: Any, slot: int = 0, keep: bool = False) -> Handle:
        """A value that is made there. Arguments that are not handles must be small."""
        return work(*arguments)

    def results(self, handles: Iterable[Handle]) -> Iterator[Any]:
        """The values, brought here in order."""
        return iter(handles)


LOCAL = Executor()


@dataclass(frozen=True, eq=False)
class Partitions:
    """One value for each range of rows, each on its own worker."""

    executor: Executor
    handles: Sequence[Handle]
    ranges: Sequence[slice]
    slots: Sequence[int] = ()  # each one's worker, if not 0, 1, 2 and so on

    @classmethod
    def single(cls, value: Any, rows: int) -> Partitions:
        return cls(LOCAL, [value], [slice(0, rows)])

    def map(
        self, work: Callable[..., Any], *shared: Any, own: Callable[[slice], Any] | None = None, keep: bool = False
    ) -> Partitions:
        """work(value, *shared) for each value, or if `own` is given, work(value, own(its range), *shared).

        What is shared travels once to each worker. `own` runs here, and its result goes only to that value's worker.
        """
        executor = self.executor
        common = executor.place(lambda: shared)
        slots = self.slots or range(len(self.ranges))
        handles = []
        for handle, rows, slot in zip(self.handles, self.ranges, slots, strict=True):
            private = [executor.place(partial(own, rows), slot)] if own else []
            handles.append(executor.run(_call, work, common, handle, *private, slot=slot, keep=keep))
        return replace(self, handles=handles)

    def holding(self, rows: Any) -> Partitions:
        """Only those with any of the rising `rows`, but at least one."""
        slots = [slot for slot, span in enumerate(self.ranges) if len(within(rows, span))] or [0]
        handles = [self.handles[slot] for slot in slots]
        return Partitions(self.executor, handles, [self.ranges[slot] for slot in slots], slots)

    def each(self, work: Callable[..., Any], *shared: Any, own: Callable[[slice], Any] | None = None) -> Iterator[Any]:
        """The results of `map`."""
        return self.executor.results(self.map(work, *shared, own=own).handles)

    def total(self, work: Callable[..., Any], *shared: Any, own: Callable[[slice], Any] | None = None) -> Any:
        """The sum of the results of `map`."""
        return reduce(add, self.each(work, *shared, own=own))

    def one_by_one(self) -> Iterator[tuple[slice, Any]]:
        """The values themselves, with only one in this process at a time."""
        for rows, handle in zip(self.ranges, self.handles, strict=True):
            yield rows, next(self.executor.results([handle]))


def _call(work: Callable[..., Any], shared: Sequence[Any], *private: Any) -> Any:
    with serial_blas():
        return work(*private, *shared)


def within(rows: Any, span: slice) -> Any:
    """Those of the rising `rows` that lie in the span, counted from its start."""
    return rows[rows.searchsorted(span.start) : rows.searchsorted(span.stop)] - span.start
