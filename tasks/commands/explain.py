"""`recmill explain`."""

from typing import Any

from ...core.data.event_log import Horizon
from ...core.data.parsing.times import microseconds
from ...core.recommend.explanation import explain as explain_user
from ..runtime.config import Config
from ..runtime.intake import Intake
from ..runtime.state_folder import StateFolder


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
