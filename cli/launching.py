"""Calling a flow from the terminal: with a Prefect server, and with our progress in place of Prefect's log."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from ..core.errors import RecmillError
from ..flows.local_server import prefect_server
from ..tasks import dates
from ..tasks.config import Config
from .printing import harmless, say


@contextmanager
def _progress() -> Iterator[Any]:
    console = Console(stderr=True)
    with console.status("starting Prefect") as spinner:

        def listen(stage: str, text: str, seconds: float | None) -> None:
            if seconds is None:
                spinner.update(Text(harmless(f"{stage} {text}")))
            else:
                console.print(Text(harmless(f"{stage:<10} {seconds:6.1f} s  {text}")), soft_wrap=True)

        yield listen


def launch(kind: str, config: Config, **parameters: Any) -> Any:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if "as_of" in parameters:
        as_of = dates.as_of(parameters["as_of"], config)
        parameters["as_of"] = as_of.isoformat()
    with prefect_server() as server_is_up, _progress() as listen:
        gc.disable()  # importing makes millions of objects and no garbage
        config.grids()  # a mistake here should not wait for Prefect
        from ..flows import flushing, pipelines
        from ..tasks import job

        gc.freeze()
        gc.enable()
        job.listeners[:] = [listen]
        address = server_is_up()
        try:
            return pipelines.FLOWS[kind](config=str(config.path), **parameters)
        except RuntimeError as error:
            if "Failed to reach API" not in str(error):
                raise
            raise RecmillError(
                f"Prefect's server at {address.rpartition('@')[2]} cannot be reached. "
                "Start it, or unset PREFECT_API_URL."
            ) from None
        finally:
            flushing.flush()


def serve(config: Config, port: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    config.grids()
    with prefect_server(port) as server_is_up:
        from ..flows import flushing, serving

        deployments = serving.deployments(config)
        say(f"Serving the schedules of '{config.name}'. Prefect's UI is at {server_is_up().rpartition('@')[2]}")
        try:
            serving.serve_forever(deployments)
        finally:
            flushing.flush()
