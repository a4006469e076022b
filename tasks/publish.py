"""From approved lists to live views.

Each stage first takes the claim on the output, and then compares the output with how it stood when the sources were
read. A stage may be retried after a commit whose answer was lost, so it also looks whether it is already done.
"""

import math
from functools import partial
from typing import Any

from ..core.data.splits import WARM
from ..core.experiments.assignment import spelled_shares
from ..core.publishing.offer import Offer
from ..core.publishing.overview import overview
from ..core.publishing.storefront import Storefront
from ..core.recommend.list_kinds import SIMILAR_ITEMS
from ..core.resources import blocks
from ..core.selection import training
from ..sql.output import named_views, offers
from ..sql.output.claim import Claim
from ..sql.output.records import DONE, HELD, PUBLISHED, SUPERSEDED
from ..sql.output.runs import RunStore
from ..sql.output.writer import WRITER_THREADS, ListWriter
from .gate import is_in_order
from .runtime.context import RunContext
from .runtime.live_model import point_at_live
from .runtime.offers import packed
from .runtime.stage import failing_as_a_warning, stage
from .runtime.state_names import edition_key
from .runtime.summaries import summary_of
from .runtime.values import ApprovedLists, Base, Ended, Overtaken, ScoredLists, TrainedModel

_ROWS_IN_A_SHARD = 500_000


@stage("publish")
def publish_training(run: RunContext, model: TrainedModel, approved: ApprovedLists) -> Ended | Overtaken:
    store, lists = run.store, approved.lists
    source, seen = lists.source, lists.source.output_seen
    with store.publishing() as claim:
        if store.kept(run_id=run.run_id):
            return _ended(run, "already done")
        state = store.state()
        live = store.live()
        as_of = source.as_of
        if live and not state.pinned and is_in_order(run, live):
            as_of = max(as_of, live.as_of)  # a refresh may have published newer events
        # Whatever was published meanwhile may have read the sources later, and withdrawn something.
        if as_of != source.as_of or state.live_run != seen.live_run or store.forgotten() != seen.forgotten:
            run.journal.outcome = "overtaken, so what changed during the run is folded in first"
            return Overtaken(as_of)

        writer = _write_lists(run, claim, lists, run.run_id, model.key)
        writer.loaded()
        _save_edition(run, lists)
        if not run.folder.has("models", model.key):  # a training that overlapped has removed it
            run.folder.save("models", model.key, training.without_events(model.recommender))
        if model.selection.to_remember:
            run.folder.save("choices", "last", model.selection.to_remember)
        run.journal.details.meaning = run.config.meaning()
        offer = _changed_offer(run, lists)
        writer.finish(HELD if state.pinned else PUBLISHED, offer, **_model_columns(run, model), **run.journal.columns())
        if not state.pinned:
            _share_live_model(run)
    held = ", not made live because an earlier run is pinned" if state.pinned else ""
    return _ended(run, f"{writer.rows:,} rows{held}")


@stage("publish")
def publish_refresh(run: RunContext, base: Base, approved: ApprovedLists) -> Ended:
    store, lists, head = run.store, approved.lists, base.head
    with store.publishing() as claim:
        if store.kept(run_id=run.run_id):
            return _ended(run, "already done")
        if is_superseded(store, run.run_id, base) or store.forgotten() != base.output_seen.forgotten:
            store.finish(run.run_id, SUPERSEDED, **run.journal.columns())
            return _ended(run, "skipped: a training, refresh, rollback or forget came in between")

        writer = _write_lists(run, claim, lists, head.generation, head.model_key)
        _save_edition(run, lists)
        run.journal.details.meaning = head.details.meaning
        offer = _changed_offer(run, lists)
        model_columns = {"model": head.model, "settings": head.settings, "trained_as_of": head.trained_as_of}
        writer.finish(PUBLISHED, offer, **model_columns, **run.journal.columns())
        _share_live_model(run)
    return _ended(run, f"{writer.rows:,} rows")


def is_superseded(store: RunStore, run_id: int, base: Base) -> bool:
    """Whether a refresh's changes no longer apply to what is stored."""
    if store.state().live_run != base.output_seen.live_run:
        return True
    # Rows are valid from one run id until another, so a generation's runs must come in order.
    return store.head(base.head.generation).run_id != base.head.run_id or run_id < base.head.run_id


@stage("publish")
def publish_backfill(run: RunContext, model: TrainedModel, approved: ApprovedLists) -> Ended | Overtaken:
    """Into the history view. What is live stays."""
    store, lists = run.store, approved.lists
    with store.publishing() as claim:
        if store.kept(run_id=run.run_id):
            return _ended(run, "already done")
        if store.forgotten() != lists.source.output_seen.forgotten:
            run.journal.outcome = "a user was forgotten during the run, so it is scored again first"
            return Overtaken(run.as_of)

        writer = _write_lists(run, claim, lists, run.run_id, model.key)
        writer.loaded()
        run.journal.details.meaning = run.config.meaning()
        writer.finish(DONE, None, **_model_columns(run, model), **run.journal.columns())
    return _ended(run, f"{writer.rows:,} rows")


def _write_lists(run: RunContext, claim: Claim, lists: ScoredLists, generation: int, model_key: str) -> ListWriter:
    """They stay unseen until the writer is told to finish."""
    edition, executor, schema = lists.edition, run.intake.executor, run.store.schema
    writer = ListWriter(run.store, claim, run.run_id, generation, model_key, lists.source.sql_types)
    named_views.create(schema, run.config.named_lists)
    run.journal.add_notes(named_views.notes_on_removed(schema, run.config.named_lists))
    if enrolment := lists.source.enrolment:
        rows = enrolment.new_rows(lists.source.data.users.ids)
        experiment = enrolment.experiment
        writer.assign(experiment.name, spelled_shares(experiment), rows, lists.source.sql_types["user"])
    for layout, name in lists.ended:
        writer.retire(layout, None, name)
    for name, change in lists.changes.items():
        layout, begun = edition.layout(name), change.lists
        run.journal.progress(f"{name}, after {writer.rows:,} rows")
        writer.retire(layout, None if change.retired is None else edition.owner_ids(name).take(change.retired), name)
        count, length = begun.columns.shape
        lists_for_each_writer = math.ceil(count / max(executor.count, WRITER_THREADS))
        lists_in_a_shard = min(_ROWS_IN_A_SHARD // length + 1, lists_for_each_writer)
        shards = [partial(edition.table, name, begun.take(rows)) for rows in blocks(count, lists_in_a_shard)]
        writer.add(layout, shards, executor)
    run.folder.save("overviews", run.run_id, overview(lists.source.data, edition))
    return writer


def _save_edition(run: RunContext, lists: ScoredLists) -> None:
    (row,) = run.store.runs(run_id=run.run_id)
    run.folder.save("editions", edition_key(row), lists.edition)
    storefront = Storefront.of(lists.recommender, lists.edition.lists[SIMILAR_ITEMS.name])
    run.folder.save("storefronts", edition_key(row), storefront)


def _share_live_model(run: RunContext) -> None:
    with failing_as_a_warning(run):
        point_at_live(run.folder.path, run.store)


def _changed_offer(run: RunContext, lists: ScoredLists) -> offers.PackedOffer | None:
    """What this run's source and rules allow, unless that is stored already."""
    offer = packed(Offer.of(lists.recommender))
    run.journal.details.offer = offer.fingerprint
    return None if offer.fingerprint == offers.stored_fingerprint(run.store) else offer


def _model_columns(run: RunContext, model: TrainedModel) -> dict[str, Any]:
    choice = model.selection.comparison.choice
    settings = {cohort: {"name": pick.name, **pick.candidate.model.model_dump()} for cohort, pick in choice.items()}
    return {"model": choice[WARM].name, "settings": settings, "trained_as_of": run.as_of}


def _ended(run: RunContext, outcome: str) -> Ended:
    run.journal.outcome = outcome
    run.journal.has_ended = True
    return Ended(summary_of(run.store, run.run_id))
