"""Calling a flow from the terminal: with a Prefect server, and with our progress in place of Prefect's log."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from threading import Event, Thread
from typing import Any

from pydantic import ValidationError
from rich.console import Console
from rich.status import Status
from rich.text import Text

from ..core.errors import InputError, RecmillError
from ..flows.local_server import PrefectServerError, prefect_server
from ..tasks.runtime import dates
from ..tasks.runtime.config import Config
from ..tasks.runtime.journal import PROGRESS
from ..tasks.runtime.webhook import call_webhook
from .stopping import stoppable
from .terminal import printable, say

# Prefect gives a cancelled run 30 seconds to end, before it kills the run's process.
_SERVE_GRACE_SECONDS = 45
_WATCH_SECONDS = 2


class _Spinner(logging.Handler):
    """Shows what a stage is doing, and prints a line when it has ended."""

    def __init__(self, status: Status) -> None:
        super().__init__()
        self._status = status

    def emit(self, record: Any) -> None:
        if record.seconds is None:
            self._status.update(Text(printable(f"{record.stage} {record.getMessage()}")))
        else:
            line = f"{record.stage:<10} {record.seconds:6.1f} s  {record.getMessage()}"
            self._status.console.print(Text(printable(line)), soft_wrap=True)


@contextmanager
def _showing_progress() -> Iterator[None]:
    PROGRESS.setLevel(logging.INFO)
    PROGRESS.propagate = False
    with Console(stderr=True).status("starting Prefect") as status:
        spinner = _Spinner(status)
        PROGRESS.addHandler(spinner)
        try:
            yield
        finally:
            PROGRESS.removeHandler(spinner)


def launch(kind: str, config: Config, **parameters: Any) -> Any:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # or Prefect prints each batch of logs that its server does not take
    as_of = dates.as_of(parameters.get("as_of"), config)
    if "as_of" in parameters:
        parameters["as_of"] = as_of.isoformat()
    with _reporting_prefect(config, kind, as_of), prefect_server() as server_is_up, _showing_progress():
        _prepare(config)
        from ..flows.calling import call_flow
        from ..flows.pipelines import FLOWS

        _warm_up(config)
        server_is_up()
        # Prefect puts in a SIGTERM handler of its own, whose exception database drivers do not know.
        on_sigterm = signal.getsignal(signal.SIGTERM)

        def restore_handler() -> None:
            if callable(on_sigterm):
                signal.signal(signal.SIGTERM, on_sigterm)

        return call_flow(FLOWS[kind], {"config": str(config.path), **parameters}, restore_handler, _warn)


def serve(config: Config, port: int) -> None:
    with (
        stoppable(_SERVE_GRACE_SECONDS, is_normal_end=True),
        _reporting_prefect(config, "serve"),
        prefect_server(port) as server_is_up,
    ):
        _prepare(config)
        from ..flows import schedules
        from ..flows.calling import without_login

        deployments = schedules.deployments(config)
        say(f"Serving the schedules of '{config.name}'. Prefect's UI is at {without_login(server_is_up())}")
        # Prefect shuts down in good order on SIGTERM, so Ctrl-C becomes that.
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
        with _watching(server_is_up, config):
            schedules.serve_forever(deployments)


@contextmanager
def _watching(server_is_up: Callable[[], str], config: Config) -> Iterator[None]:
    """Exit if our own server dies. Prefect would retry it for minutes, though nothing will start it again."""
    finished = Event()

    def watch() -> None:
        try:
            with _reporting_prefect(config, "serve"):
                while not finished.wait(_WATCH_SECONDS):
                    server_is_up()
        except PrefectServerError as error:
            print(f"recmill: {error}", file=sys.stderr, flush=True)
            os._exit(error.exit_code)  # runs that are under way have processes of their own, and go on

    Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _prepare(config: Config) -> None:
    """Import the flows while the server starts. Mistakes that need no Prefect to be found do not wait for it."""
    gc.disable()  # importing makes millions of objects and no garbage
    try:
        from ..core import resources

        resources.thread_count()
        resources.memory_budget()
        config.grids()
        _import_flows()
        gc.freeze()
    finally:
        gc.enable()


def _warm_up(config: Config) -> None:
    """Our server takes a second or two longer than the imports. Load meanwhile what the first stages would wait for."""
    from ..core.linalg.matrices import column_counts, csr

    column_counts(csr((1, 1)))  # the first kernel to be called starts Numba
    with suppress(RecmillError):  # the run will say what is wrong, and record it
        database = config.run_store().database
        database.engine.dispose()  # making it imported the driver


def _import_flows() -> None:
    try:
        from ..flows import pipelines  # noqa: F401
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"]))
        raise InputError(f"Prefect's setting {name} in {error.title} is wrong: {first['msg']}. Correct it.") from None


@contextmanager
def _reporting_prefect(config: Config, kind: str, as_of: datetime | None = None) -> Iterator[None]:
    """A run tells the webhook of its own failure, but here no run began. That is run id 0."""
    try:
        yield
    except PrefectServerError as error:
        if warning := call_webhook(config, 0, kind, as_of or datetime.now(UTC), "failed", str(error)):
            _warn(warning)
        raise


def _warn(text: str) -> None:
    print(f"recmill: warning: {text}", file=sys.stderr)
