"""Going through a backfill's dates: in turn, or on a cluster, several at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import datetime

from ...core.data.spill import PART_EVENTS
from ..commands.backfills import pending_dates
from .config import Config
from .job import Job
from .summaries import Summary


def each_date(
    config: Config, dates: list[datetime], redo: bool, one: Callable[[datetime, slice], Job]
) -> list[Summary]:
    """one(date, its share of the workers) for each pending date. A date gets a worker for each part of its events."""
    if not pending_dates(config, dates, redo):
        return []
    store, summaries, at_once = config.run_store(), [], 1

    def run(date: datetime, share: slice) -> tuple[Summary, int]:
        job = one(date, share)
        return job.summary, max(job.intake.executor.available // -(-job.data.event_count // PART_EVENTS), 1)

    with store.translate_errors():
        store.open(create=True)
        with store.run_lock("backfill"), ThreadPoolExecutor(len(dates)) as helpers:
            waiting = pending_dates(config, dates, redo)  # another backfill may have done some meanwhile
            while wave := waiting[:at_once]:
                shares = [slice(place, None, len(wave)) for place in range(len(wave))]
                others = [
                    helpers.submit(copy_context().run, run, *pair) for pair in zip(wave[1:], shares[1:], strict=True)
                ]
                for summary, room in [run(wave[0], shares[0]), *(other.result() for other in others)]:
                    summaries.append(summary)
                    at_once = room
                del waiting[: len(wave)]
    return summaries
