"""`recmill rollback`. It needs only the output database, and most often no numerical library."""

from dataclasses import dataclass, field, replace

from ...core.errors import InputError, RecmillError
from ...sql.output import offers, pointer
from ...sql.output.claim import Claim
from ...sql.output.records import FAILED, PUBLISHED, KeptRun
from ...sql.output.runs import RunStore
from ..runtime.config import Config
from ..runtime.live_model import follow_rollback


@dataclass(frozen=True)
class Rollback:
    live_run: int
    restored_run: int  # the same, unless some of its entries had to be left out
    rows_left_out: int = 0
    notes: list[str] = field(default_factory=list)
    pinned: bool = True
    export_error: str | None = None


def roll_back(config: Config, run_id: int | None, exact: bool) -> Rollback:
    """Return to a kept run, by default the training before the live one as last refreshed, and pin it."""
    store = config.run_store()
    with store.translate_errors():
        store.require_live()
        with store.run_lock("rollback"):
            with store.publish_lock():
                rollback = _switch_back(config, store, run_id, exact)
                rollback = replace(rollback, notes=[*rollback.notes, *_follow_in_state_folder(config, store, exact)])
            return _exported(config, store, rollback) if config.export else rollback


def _switch_back(config: Config, store: RunStore, run_id: int | None, exact: bool) -> Rollback:
    with store.publishing() as claim:
        live = store.require_live()
        target = _previous_training(store, live) if run_id is None else _named(store, run_id)
        offered_now = offers.stored_fingerprint(store)
        if exact or (offered_now and offered_now == target.details.offer):
            _point_at(store, claim, live, target)
            return Rollback(target.run_id, target.run_id)
        return _restore_what_is_still_offered(config, store, claim, live, target)


def _follow_in_state_folder(config: Config, store: RunStore, exact: bool) -> list[str]:
    try:
        return follow_rollback(config.state_root, store, exact)
    except (OSError, RecmillError) as error:
        return [f"`load` opens the earlier model only after the next refresh, since `state_dir` failed: {error}"]


def _exported(config: Config, store: RunStore, rollback: Rollback) -> Rollback:
    from ..runtime.export.exporting import export_live

    try:
        export_live(config, store)
    except RecmillError as error:
        return replace(rollback, export_error=str(error))
    return replace(rollback, notes=[*rollback.notes, f"{config.export_folder} holds run {rollback.live_run}."])


def _previous_training(store: RunStore, live: KeptRun) -> KeptRun:
    for training in store.kept(kind="run", status=PUBLISHED):
        if training.run_id < live.generation:
            return store.last_scored(training.run_id)
    raise InputError("No earlier training is kept, so there is nothing to return to. `recmill status` lists the runs.")


def _named(store: RunStore, run_id: int) -> KeptRun:
    runs = store.kept(run_id=run_id)
    if not runs or runs[0].kind == "backfill":
        raise InputError(
            f"Run {run_id} is not a training or refresh whose lists are kept. `recmill status` lists the runs."
        )
    return runs[0]


def _point_at(
    store: RunStore, claim: Claim, live: KeptRun, target: KeptRun, offer: offers.PackedOffer | None = None
) -> None:
    with claim.writing() as connection:
        if offer:
            offers.store(store.schema, connection, offer)
        pointer.switch(store.schema, connection, live.run_id, target.run_id, target.generation, pin=True)


def _restore_what_is_still_offered(
    config: Config, store: RunStore, claim: Claim, live: KeptRun, target: KeptRun
) -> Rollback:
    from .restoring import Restoration

    restoration = Restoration(store, live, target)
    if not restoration.changes_anything:
        _point_at(store, claim, live, target, restoration.inferred_offer)
        return Rollback(target.run_id, target.run_id, notes=restoration.notes)
    run_id = store.begin("rollback", target.as_of, config.key("rules", "lists"))
    try:
        restoration.publish(claim, run_id)
    except RecmillError as error:
        store.finish(run_id, FAILED, config.scrub(error.anonymous))
        raise
    return Rollback(run_id, target.run_id, restoration.rows_left_out, restoration.notes)
