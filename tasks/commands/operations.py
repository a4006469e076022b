"""What an operator does by hand to stored lists and models. None of it needs Prefect."""

from datetime import datetime
from typing import Any

from ...core.data.event_log import Horizon
from ...core.data.parsing.times import microseconds
from ...core.errors import InputError
from ...core.recommend.explanation import explain as explain_user
from ...sql.output import retention
from ...sql.output.schema import KEPT
from ..runtime.config import Config
from ..runtime.intake import Intake
from ..runtime.state_folder import StateFolder

BACKFILL_NOTE = (
    "Feature columns, availability and rules are today's, unless their queries use :as_of. "
    "Events, and which users and items exist, are as of each date."
)


def explain(config: Config, user: str, item: str | None) -> dict[str, Any]:
    """By the live model, on the source's rows from before the live run."""
    store = config.run_store()
    with store.translate_errors():
        live = store.require_live()
        config.require_meaning(live)
        stored, edition = StateFolder.open(config.state_path, store).published(store.last_scored(live.generation))
        horizon = Horizon(microseconds(live.as_of), forgotten=store.forgotten())
    with Intake(config) as intake:
        read = intake.read(store.database, horizon, edition.frame)
        return {"run_id": live.run_id, **explain_user(stored.on(read.data, read.rules), user, item)}


def pending_dates(config: Config, dates: list[datetime], redo: bool) -> list[datetime]:
    """Those with no finished backfill under the present config."""
    if not config.interactions.time:
        raise InputError("A backfill needs to know when each event happened. Name a `time` column in [interactions].")
    store = config.run_store()
    with store.translate_errors():
        done = (
            store.runs(kind="backfill", storage=KEPT, config_key=config.key("rules"))
            if not redo and store.exists()
            else []
        )
    return [date for date in dates if date not in {run.as_of for run in done}]


def drop_backfills(config: Config, first: datetime, last: datetime) -> int:
    store = config.run_store()
    with store.translate_errors():
        if not store.open(create=False):
            return 0
        with store.publishing() as claim:
            doomed = [run.run_id for run in store.runs(kind="backfill", storage=KEPT) if first <= run.as_of <= last]
            retention.remove(store, claim, doomed)
    return len(doomed)
