"""A run's summary in Prefect's UI."""

from contextlib import suppress
from contextvars import copy_context
from threading import Event, Thread

from prefect.artifacts import create_markdown_artifact

from .markdown import as_markdown
from .summaries import Summary

_PATIENCE_SECONDS = 10


def leave_artifact(summary: Summary, metric: str) -> str | None:
    """Returns a warning if Prefect did not take it. The run is over, so nothing here may fail it or hold it up."""
    taken = Event()

    def send() -> None:
        with suppress(Exception):
            key = f"recmill-{summary['name'].replace('_', '-')}-{summary['kind']}"
            create_markdown_artifact(as_markdown(summary, metric), key)
            taken.set()

    # In a thread that can be left behind, since Prefect's client retries for minutes.
    sender = Thread(target=copy_context().run, args=[send], daemon=True)
    sender.start()
    sender.join(_PATIENCE_SECONDS)
    return None if taken.is_set() else "The run's summary could not be left with Prefect."
