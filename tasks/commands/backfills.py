"""Which dates of a backfill are still to do, and removing finished ones."""

from datetime import datetime

from ...core.errors import InputError
from ...sql.output import retention
from ..runtime.config import Config

BACKFILL_NOTE = (
    "Feature columns, availability and rules are today's, unless their queries use :as_of. "
    "Events, and which users and items exist, are as of each date."
)


def pending_dates(config: Config, dates: list[datetime], redo: bool) -> list[datetime]:
    """Those with no finished backfill under the present config."""
    if not config.interactions.time:
        raise InputError("A backfill needs to know when each event happened. Name a `time` column in [interactions].")
    store = config.run_store()
    with store.translate_errors():
        done = (
            store.kept(kind="backfill", config_key=config.key("rules", "lists")) if not redo and store.exists() else []
        )
    done_dates = {run.as_of for run in done}
    return [date for date in dates if date not in done_dates]


def drop_backfills(config: Config, first: datetime, last: datetime) -> int:
    store = config.run_store()
    with store.translate_errors():
        if not store.open(create=False):
            return 0
        with store.publishing() as claim:
            doomed = [run.run_id for run in store.kept(kind="backfill") if first <= run.as_of <= last]
            retention.remove(store, claim, doomed)
    return len(doomed)
