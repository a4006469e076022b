"""What an operator does by hand to stored lists and models. None of it needs Prefect."""

from datetime import datetime
from typing import Any

from ..core.data.event_log import Horizon
from ..core.data.times import microseconds
from ..core.errors import InputError
from ..core.explanation import explain as explain_user
from ..sql import lists
from ..sql.id_types import IdType
from ..sql.schema import KEPT
from .config import Config
from .intake import Intake
from .state_folder import StateFolder

BACKFILL_NOTE = (
    "Feature columns, availability and rules are today's, unless their queries use :as_of. "
    "Events, and which users and items exist, are as of each date."
)


def forget(config: Config, user: str) -> int:
    """Returns how many list rows went."""
    ledger = config.ledger()
    with ledger.guarded():
        ledger.open(create=True)
        with ledger.publishing():
            declared = ledger.state().user_type
            spellings, key = IdType.stored(declared, ledger.database).typed(user) if declared else ([user], None)
            for spelling in spellings:
                ledger.forget(spelling)
            StateFolder(config.state_path).forget(ledger.forgotten())
            return 0 if key is None else lists.erase_user(ledger, key)


def explain(config: Config, user: str, item: str | None) -> dict[str, Any]:
    """By the live model, on the source's rows from before the live run."""
    ledger = config.ledger()
    with ledger.guarded():
        live = ledger.require_live()
        config.require_meaning(live)
        stored, edition = StateFolder(config.state_path).published(ledger.head(live.generation))
        horizon = Horizon(microseconds(live.as_of), forgotten=ledger.forgotten())
    with Intake(config) as intake:
        read = intake.read(ledger.database, horizon, edition.frame)
        return {"run_id": live.run_id, **explain_user(stored.on(read.data, read.rules), user, item)}


def pending_dates(config: Config, dates: list[datetime], redo: bool) -> list[datetime]:
    """Those with no finished backfill under the present config."""
    if not config.interactions.time:
        raise InputError("A backfill needs to know when each event happened. Name a `time` column in [interactions].")
    ledger = config.ledger()
    with ledger.guarded():
        done = (
            ledger.runs(kind="backfill", storage=KEPT, config_key=config.key("rules"))
            if not redo and ledger.exists()
            else []
        )
    return [date for date in dates if date not in {run.as_of for run in done}]


def drop_backfills(config: Config, first: datetime, last: datetime) -> int:
    ledger = config.ledger()
    with ledger.guarded():
        if not ledger.open(create=False):
            return 0
        with ledger.publishing():
            doomed = [run.run_id for run in ledger.runs(kind="backfill", storage=KEPT) if first <= run.as_of <= last]
            lists.remove(ledger, doomed)
    return len(doomed)
