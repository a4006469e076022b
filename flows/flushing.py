"""Prefect sends task states and logs in the background; a temporary server must not stop before they arrive."""

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker


def flush() -> None:
    APILogWorker.drain_all()
    EventsWorker.drain_all()
