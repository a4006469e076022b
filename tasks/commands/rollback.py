"""`recmill rollback`. It needs only the output database, and most often no numerical library."""

from dataclasses import dataclass, field

from ...core.errors import InputError, RecmillError
from ...sql.output import offers, pointer
from ...sql.output.claim import Claim
from ...sql.output.runs import FAILED, PUBLISHED, Ledger, Run
from ...sql.output.schema import KEPT
from ..runtime.config import Config


@dataclass(frozen=True)
class Rollback:
    live_run: int
    restored_run: int  # the same, unless some of its entries had to be left out
    rows_left_out: int = 0
    notes: list[str] = field(default_factory=list)
    pinned: bool = True


def roll_back(config: Config, run_id: int | None, exact: bool) -> Rollback:
    """Return to a kept run, by default the training before the live one as last refreshed, and pin it."""
    ledger = config.ledger()
    with ledger.guarded():
        ledger.require_live()
        with ledger.alone("rollback"), ledger.publishing() as claim:
            live = ledger.require_live()
            target = _previous_training(ledger, live) if run_id is None else _named(ledger, run_id)
            offered_now = offers.stored_fingerprint(ledger)
            if exact or (offered_now and offered_now == target.details.get("offer")):
                _point_at(ledger, claim, live, target)
                return Rollback(target.run_id, target.run_id)
            return _restore_what_is_still_offered(config, ledger, claim, live, target)


def _previous_training(ledger: Ledger, live: Run) -> Run:
    for training in ledger.runs(kind="run", status=PUBLISHED, storage=KEPT):
        if training.run_id < live.generation:
            return ledger.last_scored(training.run_id)
    raise InputError("No earlier training is kept, so there is nothing to return to. `recmill status` lists the runs.")


def _named(ledger: Ledger, run_id: int) -> Run:
    run = ledger.run(run_id=run_id, storage=KEPT)
    if run is None or run.kind == "backfill":
        raise InputError(
            f"Run {run_id} is not a training or refresh whose lists are kept. `recmill status` lists the runs."
        )
    return run


def _point_at(ledger: Ledger, claim: Claim, live: Run, target: Run, offer: offers.PackedOffer | None = None) -> None:
    with claim.writing() as connection:
        if offer:
            offers.store(ledger.schema, connection, offer)
        pointer.switch(ledger.schema, connection, live.run_id, target.run_id, target.generation, pin=True)


def _restore_what_is_still_offered(config: Config, ledger: Ledger, claim: Claim, live: Run, target: Run) -> Rollback:
    from .restoring import Restoration

    restoration = Restoration(ledger, live, target)
    if not restoration.changes_anything:
        _point_at(ledger, claim, live, target, restoration.inferred_offer)
        return Rollback(target.run_id, target.run_id, notes=restoration.notes)
    run_id = ledger.begin("rollback", target.as_of, config.key("rules"))
    try:
        restoration.publish(claim, run_id)
    except RecmillError as error:
        ledger.finish(run_id, FAILED, config.scrub(error.anonymous))
        raise
    return Rollback(run_id, target.run_id, restoration.rows_left_out, restoration.notes)
