"""Prefect sends task states and logs in the background; a temporary server must not stop before they arrive."""

from concurrent.futures import wait
from typing import Any

from prefect.events.worker import EventsWorker

_PATIENCE_SECONDS = 15


def flush(seconds: float = _PATIENCE_SECONDS) -> bool:
    """Whether all was sent in time. The rest is dropped, or Prefect would retry it for minutes before Python exits."""
    # All of Prefect's background senders share this one registry, and `drain_all` empties it.
    tasks = [sender._task for sender in list(EventsWorker._instances.values()) if sender._task]
    draining: Any = EventsWorker.drain_all(timeout=seconds)
    unfinished = draining.not_done
    while unfinished:  # a cancelled sender still waits for its connection to close, until it is cancelled again
        for task in tasks:
            task.get_loop().call_soon_threadsafe(task.cancel)
        unfinished = wait(unfinished, timeout=0.1).not_done if not all(task.done() for task in tasks) else set()
    return not draining.not_done
