"""Where work runs. The same code serves one process and a cluster, by handing its pieces to `Executor`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from operator import add
from typing import Any, TypeAlias

from ..resources import serial_blas

Handle: TypeAlias = Any  # stands for a value that the workers hold, or can make


class Executor:
    """This process, where all is done at once and a handle is the value itself. A cluster overrides all of it.

    Work must not change its arguments, since a cluster repeats what a dead worker took with it. Equal `slot`s mean
    the same worker. A value with `keep` stays there while its handle lives; any other is made again for each use.
    """

    count = available = 1  # those in use, and those that there are

    def place(self, load: Callable[[], Any], slot: int = 0, keep: bool = False) -> Handle:
        """A value that is made here."""
        return load()

    def run(self, work: Callable[..., Any], *arguments: Any, slot: int = 0, keep: bool = False) -> Handle:
        """A value that is made there. Arguments that are not handles must be small."""
        return work(*arguments)

    def results(self, handles: Iterable[Handle]) -> Iterator[Any]:
        return iter(handles)


LOCAL = Executor()


@dataclass(frozen=True, eq=False)
class Partitions:
    """One value for each range of rows, each on its own worker."""

    executor: Executor
    handles: Sequence[Handle]
    ranges: Sequence[slice]
    slots: Sequence[int] = ()  # if not 0, 1, 2 and so on

    @classmethod
    def single(cls, value: Any, rows: int) -> "Partitions":
        return cls(LOCAL, [value], [slice(0, rows)])

    def map(
        self, work: Callable[..., Any], *shared: Any, own: Callable[[slice], Any] | None = None, keep: bool = False
    ) -> "Partitions":
        """work(value, own(its range), *shared) for each. What is shared travels once to each worker."""
        executor, common = self.executor, self.executor.place(lambda: shared)

        def one(handle: Handle, rows: slice, slot: int) -> Handle:
            private = [executor.place(partial(own, rows), slot)] if own else []
            return executor.run(_call, work, common, handle, *private, slot=slot, keep=keep)

        return replace(self, handles=list(map(one, self.handles, self.ranges, self.slots or count())))

    def holding(self, rows: Any) -> "Partitions":
        """Only those with any of the rising `rows`, but at least one."""
        slots = [slot for slot, span in enumerate(self.ranges) if len(within(rows, span))] or [0]
        return Partitions(self.executor, [self.handles[at] for at in slots], [self.ranges[at] for at in slots], slots)

    def each(self, work: Callable[..., Any], *shared: Any, own: Callable[[slice], Any] | None = None) -> Iterator[Any]:
        """The results of `map`."""
        return self.executor.results(self.map(work, *shared, own=own).handles)

    def total(self, work: Callable[..., Any], *shared: Any, own: Callable[[slice], Any] | None = None) -> Any:
        return reduce(add, self.each(work, *shared, own=own))

    def one_by_one(self) -> Iterator[tuple[slice, Any]]:
        """The values themselves, with only one in this process at a time."""
        for rows, handle in zip(self.ranges, self.handles, strict=True):
            yield rows, next(self.executor.results([handle]))


def _call(work: Callable[..., Any], shared: Sequence[Any], *own: Any) -> Any:
    with serial_blas():
        return work(*own, *shared)


def within(rows: Any, span: slice) -> Any:
    """Those of the rising `rows` that lie in the span, counted from its start."""
    return rows[rows.searchsorted(span.start) : rows.searchsorted(span.stop)] - span.start
