"""Going through a backfill's dates: in turn, or on a cluster, several at once."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import datetime

import attrs

from ..core.data.spill import PART_EVENTS
from ..tasks.commands.backfills import pending_dates
from ..tasks.runtime.config import Config
from ..tasks.runtime.summaries import Summary


@attrs.frozen(eq=False, repr=False)
class Backfilled:
    summary: Summary
    events: int
    workers: int  # in the whole cluster

    @property
    def room(self) -> int:
        """How many dates of this size the cluster can take at once, with a worker for each partition of the events."""
        return max(self.workers // math.ceil(self.events / PART_EVENTS), 1)


def each_date(
    config: Config, dates: list[datetime], redo: bool, one_date: Callable[[str, datetime, int, int], Backfilled]
) -> list[Summary]:
    """Calls one_date(config's path, date, its place in its wave, the size of that wave) for each pending date."""
    if not pending_dates(config, dates, redo):
        return []
    store = config.run_store()
    path = str(config.path)
    summaries = []
    with store.translate_errors():
        store.open(create=True)
        with store.run_lock("backfill"), ThreadPoolExecutor(len(dates)) as threads:
            waiting = pending_dates(config, dates, redo)  # another backfill may have done some meanwhile
            room = 1  # until the first date has shown its size
            while waiting:
                wave = waiting[:room]
                del waiting[:room]
                # Each thread gets Prefect's context, so that its date is a subflow too.
                others = [
                    threads.submit(copy_context().run, one_date, path, date, place, len(wave))
                    for place, date in enumerate(wave[1:], 1)
                ]
                finished = [one_date(path, wave[0], 0, len(wave)), *(other.result() for other in others)]
                summaries += [date.summary for date in finished]
                room = finished[-1].room
    return summaries
