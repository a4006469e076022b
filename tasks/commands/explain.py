"""`recmill explain`."""

from typing import Any

from ...core.data.event_log import Horizon
from ...core.data.parsing.times import microseconds
from ...core.errors import InputError
from ...core.publishing.list_explanation import explain_list
from ...core.recommend.explanation import explain as explain_user
from ...core.recommend.list_kinds import RECOMMENDATIONS
from ..runtime.arms import can_serve_arms, enrolled
from ..runtime.config import Config
from ..runtime.intake import Intake
from ..runtime.kept_events import read_by_cursor
from ..runtime.state_folder import StateFolder


def explain(config: Config, user: str, item: str | None, list_name: str | None = None) -> dict[str, Any]:
    """By the live model, on the source's rows from before the live run."""
    if list_name in (None, RECOMMENDATIONS.name) and not user:
        raise InputError("Name a user, or a list with --list.")
    store = config.run_store()
    with store.translate_errors():
        live = store.require_live()
        config.require_meaning(live)
        folder = StateFolder.open(config.state_root, store)
        scored = store.last_scored(live.generation)
        stored, edition = folder.published(scored)
        horizon = Horizon(microseconds(live.as_of), forgotten=store.forgotten())
    with Intake(config) as intake:
        if config.uses_cursor:
            read = read_by_cursor(config, store.database, folder, horizon, edition.frame, scored).ingested
        else:
            read = intake.read(store.database, horizon, edition.frame)
        if can_serve_arms(config, stored):
            read, _ = enrolled(config, store, read, live.as_of)
        recommender = stored.on(read.data, read.rules)
        if list_name is None or list_name == RECOMMENDATIONS.name:
            return {"run_id": live.run_id, **explain_user(recommender, user, item)}
        return {"run_id": live.run_id, **explain_list(recommender, edition, list_name, user, item)}
