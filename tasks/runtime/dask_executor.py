"""A Dask cluster as an `Executor`.

Dask cannot recompute what was sent from here, so each handle keeps its own recipe, and whatever a dead worker took
with it is made again. Work is tied to its worker, since Dask would otherwise copy the events wherever one is idle.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from distributed import KilledWorker
from distributed.client import ClosedClientError
from prefect_dask.task_runners import DaskTaskRunner

from ...core.distributed.executor import Executor
from ...core.errors import InputError, RecmillError

_MOST_LOSSES = 5  # in one step
_POLL_SECONDS = 2  # between checks that the workers are alive, while waiting for a result
_RESTART_SECONDS = 10  # for a dead worker to be replaced
_CONNECT_SECONDS = 30  # for the scheduler to answer
_START_SECONDS = 120  # for a first worker to appear
_FETCH_SECONDS = 1800  # for a finished result to arrive
# OSError includes timeouts. KeyError is the scheduler's answer when data is sent to a worker that has gone.
_CONNECTION_ERRORS = (OSError, CancelledError, ClosedClientError, RuntimeError, KeyError)


class _LostError(Exception):
    """A worker has gone, and the step must be made again."""


@dataclass(eq=False)
class _Recipe:
    """A handle: how to make a value, and with `keep`, where it now lies."""

    make: Callable[..., Any]
    arguments: tuple[Any, ...] | None  # None: it is made here, and sent
    slot: int
    keep: bool
    future: Any = None
    address: str = ""
    losses: int = 0  # the cluster's, when the future was made


class DaskExecutor(Executor):
    def __init__(self, client: Any, share: slice) -> None:
        """It uses this `share` of the workers that are there at the start, and others only in place of dead ones."""
        self._client = client
        self._losses = 0  # how often workers have died
        self._alive = self._live_workers()
        self._addresses = self._alive[share] or self._alive[:1]  # by slot
        self.count = len(self._addresses)
        self.available = len(self._alive)

    def place(self, load: Callable[[], Any], slot: int = 0, keep: bool = False) -> _Recipe:
        return _Recipe(load, None, slot, keep)

    def run(self, work: Callable[..., Any], *arguments: Any, slot: int = 0, keep: bool = False) -> _Recipe:
        return _Recipe(work, arguments, slot, keep)

    def results(self, handles: Iterable[_Recipe]) -> Iterator[Any]:
        waiting = deque(handles)
        for _ in range(_MOST_LOSSES + 1):
            try:
                futures = self._start(waiting)
                while waiting:
                    yield self._result(futures.popleft())
                    waiting.popleft()
                return
            except _LostError:
                self._replace_the_dead()
        raise RecmillError(
            "The cluster's workers keep dying, perhaps for lack of memory. See their logs, or add workers."
        )

    def _start(self, recipes: Iterable[_Recipe]) -> deque[Any]:
        made: dict[_Recipe, Any] = {}  # dropped on return, so that Dask frees each step once it is used
        return deque(self._future(recipe, made) for recipe in recipes)

    def _future(self, recipe: _Recipe, made: dict[_Recipe, Any]) -> Any:
        if recipe in made:
            return made[recipe]
        if self._holds(recipe):
            return recipe.future
        address = self._addresses[recipe.slot % self.count]
        if recipe.arguments is None:
            value = recipe.make()
            with _talking():
                (future,) = self._client.scatter([value], workers=[address], hash=False)
        else:
            arguments = [self._future(one, made) if isinstance(one, _Recipe) else one for one in recipe.arguments]
            with _talking():
                future = self._client.submit(recipe.make, *arguments, workers=[address], pure=False)
        if recipe.keep:
            recipe.future = future
            recipe.address = address
            recipe.losses = self._losses
        made[recipe] = future
        return future

    def _holds(self, recipe: _Recipe) -> bool:
        """Whether a kept value is still there. One left unfinished by a loss may wait for ever on what was lost."""
        if recipe.future is None or recipe.address not in self._alive:
            return False
        return recipe.future.status == "finished" or recipe.losses == self._losses

    def _result(self, future: Any) -> Any:
        with _talking():
            while future.status == "pending":
                try:
                    future.exception(_POLL_SECONDS)  # waits for any end
                except TimeoutError:
                    if not set(self._addresses) <= set(self._client.nthreads()):
                        raise
            if future.status != "error":
                return future.result(_FETCH_SECONDS)
            error = future.exception()
        if isinstance(error, KilledWorker):
            raise _LostError
        raise error

    def _replace_the_dead(self) -> None:
        self._losses += 1
        time.sleep(1)  # for the scheduler to notice
        with suppress(Exception):
            self._client.wait_for_workers(len(self._alive), _RESTART_SECONDS)
        alive_before = self._alive
        self._alive = self._live_workers()

        def preference(address: str) -> tuple[int, bool]:
            """The fewest slots first, and among those a new worker, since an old one may be another share's."""
            return self._addresses.count(address), address in alive_before

        for slot, address in enumerate(self._addresses):
            if address not in self._alive:
                self._addresses[slot] = min(self._alive, key=preference)

    def _live_workers(self) -> list[str]:
        try:
            self._client.wait_for_workers(1, _START_SECONDS)
            return sorted(self._client.nthreads())
        except Exception:  # a client that has lost its scheduler fails in many ways
            raise RecmillError("The cluster has no workers, or its scheduler has stopped. Start them.") from None


@contextmanager
def _talking() -> Iterator[None]:
    """Around calls to the cluster, where a broken connection means a lost worker."""
    try:
        yield
    except _CONNECTION_ERRORS as error:
        raise _LostError from error


@contextmanager
def connected(address: str, share: slice) -> Iterator[DaskExecutor]:
    with DaskTaskRunner(
        address=address, client_kwargs={"set_as_default": False, "timeout": _CONNECT_SECONDS}
    ) as runner:
        try:
            client: Any = runner.client
        except OSError, ValueError:
            raise RecmillError(
                f"The Dask scheduler at {address} cannot be reached. Start it, or correct or remove `cluster`."
            ) from None
        cluster = DaskExecutor(client, share)
        our_version = version("recmill")
        worker_versions = client.run(version, "recmill", on_error="return").values()
        if any(worker_version != our_version for worker_version in worker_versions):
            raise InputError(
                f"Not every worker of the cluster has recmill {our_version}. Install it on them, with the same extras."
            )
        yield cluster
