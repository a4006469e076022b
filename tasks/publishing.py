"""The stages from finished lists to live views."""

from functools import partial
from typing import Any

from ..core.evaluation.splits import WARM
from ..core.publishing.edition import first_edition
from ..core.publishing.forgetting import without
from ..core.publishing.offer import Offer
from ..core.publishing.overview import overview
from ..core.publishing.refresh import Change, whole_edition
from ..core.recommend.list_kinds import LISTS, RECOMMENDATIONS
from ..core.recommend.tables import as_table
from ..core.resources import blocks
from ..core.selection import training
from ..sql.output import offers
from ..sql.output.claim import Claim
from ..sql.output.runs import DONE, HELD, PUBLISHED, SUPERSEDED, Run
from ..sql.output.schema import KEPT
from ..sql.output.writer import ListWriter
from .building import catch_up
from .gating import check_lists, is_in_order
from .runtime.job import Job
from .runtime.offers import packed
from .runtime.stage import stage
from .runtime.state_folder import edition_key
from .runtime.summaries import run_summary

_ROWS_AT_ONCE = 500_000


@stage
def gate(job: Job) -> str:
    check_lists(job)
    return f"{sum(check['passed'] for check in job.details['gate'])} of {len(job.details['gate'])} checks passed"


@stage
def publish(job: Job) -> str:
    with job.store.publishing() as claim:
        if job.store.run(run_id=job.run_id, storage=KEPT):  # a retry, after a commit whose answer was lost
            outcome = "already done"
        elif job.kind == "refresh":
            outcome = _publish_refresh(job, claim)
        else:
            outcome = _publish_training(job, claim)
    job.summary = run_summary(job.store, job.store.run(run_id=job.run_id))
    return outcome


def is_superseded(job: Job) -> bool:
    """Whether a refresh's changes no longer apply to what is stored."""
    live = job.store.require_live()
    if live.generation != job.base.generation:
        return True
    # Rows are valid from one run id until another, so a generation's runs must come in order.
    return job.store.head(live.generation).run_id != job.base.run_id or job.run_id < job.base.run_id


def _has_forgotten(job: Job) -> bool:
    return job.store.forgotten() != job.forgotten


def _publish_refresh(job: Job, claim: Claim) -> str:
    if is_superseded(job) or _has_forgotten(job) or job.store.state().live_run != job.live_at_read:
        job.store.finish(job.run_id, SUPERSEDED, **job.record())
        return "skipped: a training, refresh, rollback or forget came in between"
    base = job.base
    job.details["meaning"] = base.details["meaning"]
    # A rollback changed the stored lists, and no edition knows how.
    changes = whole_edition(job.edition) if base.kind == "rollback" else job.changes
    return _write(job, claim, base.generation, changes, PUBLISHED, base.model, base.settings)


def _publish_training(job: Job, claim: Claim) -> str:
    state = job.store.state()
    live: Run | None = job.store.live()
    status = DONE if job.kind == "backfill" else HELD if state.pinned else PUBLISHED
    if status == PUBLISHED and live and is_in_order(job, live):
        job.as_of = max(job.as_of, live.as_of)  # a refresh may have published newer events meanwhile
    # Whatever was published meanwhile may have read the source later, and withdrawn something.
    was_overtaken = status != DONE and state.live_run != job.live_at_read
    if was_overtaken or _has_forgotten(job) or job.as_of != job.trained_as_of:
        _score_again(job)
    job.details["meaning"] = job.config.meaning()
    choice = job.comparison.choice
    settings = {cohort: {"name": pick.name, **pick.candidate.settings()} for cohort, pick in choice.items()}
    changes = {name: Change(lists.rows[:0], lists) for name, lists in job.edition.lists.items()}
    if job.kind == "backfill":
        changes = {RECOMMENDATIONS.name: changes[RECOMMENDATIONS.name]}
    return _write(job, claim, job.run_id, changes, status, choice[WARM].name, settings)


def _score_again(job: Job) -> None:
    job.say("folding in what changed during the run")
    stored = without(training.without_events(job.recommender), job.store.forgotten())
    catch_up(job, stored, stored.data)
    job.edition = first_edition(job.recommender, recommendations_only=job.kind == "backfill")
    check_lists(job)


def _write(
    job: Job, claim: Claim, generation: int, changes: dict[str, Change], status: str, model: str, settings: Any
) -> str:
    store, ids, executor = job.store, job.edition.ids, job.intake.executor
    id_types = {role: id_type.sql for role, id_type in job.ingested.id_types.items()}
    writer = ListWriter(store, claim, job.run_id, generation, job.model_key, id_types)
    for name, change in changes.items():
        kind, lists = LISTS[name], change.lists
        job.say(f"{name}, after {writer.rows:,} rows")
        owners = ids[(kind.owner or kind.member).role]
        writer.retire(kind, None if change.retired is None else owners.take(change.retired))
        size = min(_ROWS_AT_ONCE // lists.columns.shape[1], -(-len(lists.rows) // executor.count))
        shards = [partial(as_table, kind, lists.take(part), ids) for part in blocks(len(lists.rows), size)]
        writer.add(kind, shards, executor)
    if job.kind != "refresh":
        writer.loaded()
    _save_state(job)
    offer = None
    if job.kind != "backfill":
        offer = packed(Offer.of(job.recommender))
        job.details["offer"] = offer.fingerprint
        if offer.fingerprint == offers.stored_fingerprint(store):
            offer = None
    writer.finish(status, offer, model=model, settings=settings, trained_as_of=job.trained_as_of, **job.record())
    return f"{writer.rows:,} rows" + (", not made live because an earlier run is pinned" if status == HELD else "")


def _save_state(job: Job) -> None:
    folder = job.folder
    folder.save("overviews", job.run_id, overview(job.data, job.edition.lists[RECOMMENDATIONS.name]))
    if job.kind != "backfill":
        folder.save("editions", edition_key(job.store.run(run_id=job.run_id)), job.edition)
    if job.kind == "run" and not folder.has("models", job.model_key):  # a training that overlapped removed it
        folder.save("models", job.model_key, job.stored_model)
    if job.new_choice:
        folder.save("choices", "last", job.new_choice)
