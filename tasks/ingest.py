"""Reading the sources."""

from datetime import datetime

from ..core.data.dataset import Dataset
from ..core.data.event_log import Horizon
from ..core.data.parsing.times import microseconds
from ..core.data.placeholders import named_placeholders
from ..core.folders import BucketError
from ..core.publishing.forgotten import Forgotten
from ..core.publishing.gate.facts import Facts
from ..core.settings import ListOptions
from ..sql.output.records import Run
from ..sql.source.reading import Ingested
from .runtime.accepted_runs import last_accepted
from .runtime.arms import can_serve_arms, enrolled
from .runtime.context import RunContext
from .runtime.kept_events import keep, read_by_cursor
from .runtime.stage import stage
from .runtime.values import Base, OutputSeen, Overtaken, Source, TrainedModel


@stage("ingest")
def ingest(run: RunContext, dated_only: bool = False) -> Source:
    """With `dated_only`, a row with no time is left out, since it may be from after the as-of time."""
    return _read(run, run.as_of, run.config.list_options, _look_at_output(run), dated_only=dated_only)


@stage("ingest_again", timed_as="ingest")
def ingest_again(run: RunContext, model: TrainedModel, overtaken: Overtaken, dated_only: bool = False) -> Source:
    """What changed while the model was trained, laid out as it knows the data."""
    frame = model.recommender.data.without_events()
    return _read(run, overtaken.as_of, run.config.list_options, _look_at_output(run), frame, dated_only)


@stage("load_live_model", timed_as="fold_in")
def load_live_model(run: RunContext) -> Base:
    output_seen = _look_at_output(run)
    generation = run.store.require_live().generation
    head = run.store.head(generation)
    run.config.require_meaning(head)
    scored = run.store.last_scored(generation)
    model, edition = run.folder.published(scored)
    return Base(head, scored, model, edition, output_seen)


@stage("fold_in")
def fold_in(run: RunContext, base: Base, full: bool = False) -> Source:
    """The data of now, laid out as the live model knows it. With `full`, every event is read in spite of a cursor."""
    as_of = max(run.as_of, base.head.as_of)  # a late refresh must not take back published events
    if not (has_arms := can_serve_arms(run.config, base.model)):
        run.journal.add_notes(["An arm needs its model trained, so the experiment waits for the next `recmill run`."])
    since = None if full else base.scored
    return _read(run, as_of, base.model.options, base.output_seen, base.edition.frame, enrols=has_arms, since=since)


def _look_at_output(run: RunContext) -> OutputSeen:
    return OutputSeen(run.store.state().live_run, run.store.forgotten(), last_accepted(run.store))


def _read(
    run: RunContext,
    as_of: datetime,
    options: ListOptions,
    output_seen: OutputSeen,
    like: Dataset | None = None,
    dated_only: bool = False,
    enrols: bool = True,
    since: Run | None = None,
) -> Source:
    journal = run.journal
    journal.as_of = as_of
    horizon = Horizon(microseconds(as_of), dated_only, output_seen.forgotten)
    goes_live = run.kind in ("run", "refresh")
    if goes_live and run.config.uses_cursor:
        read = _read_and_keep(run, horizon, output_seen.forgotten, like, since)
    else:
        read = run.intake.read(run.store.database, horizon, like)
    enrolment = None
    if enrols and goes_live:
        read, enrolment = enrolled(run.config, run.store, read, as_of)
    data = read.data
    facts = Facts(events=data.event_count)

    journal.details.facts = facts
    journal.dropped = data.dropped
    journal.add_notes(data.notes)
    for sentence in named_placeholders(data.users):
        journal.tell_terminal(sentence)
    journal.outcome = f"{facts.events:,} events, {data.users.listed.sum():,} users, {data.items.listed.sum():,} items"
    if since and (rows_read := journal.details.event_rows_read) is not None:
        journal.outcome += f"; {rows_read:,} rows of events read"
    run.store.update(run.run_id, stage_seconds=journal.seconds)  # which tells `status` that the reading is over
    return Source(
        data, read.rules, read.id_types, read.source_rows, as_of, options, output_seen, facts, enrolment=enrolment
    )


def _read_and_keep(
    run: RunContext, horizon: Horizon, forgotten: Forgotten, like: Dataset | None, since: Run | None
) -> Ingested:
    read = read_by_cursor(run.config, run.store.database, run.folder, horizon, like, since)
    journal = run.journal
    journal.details.event_rows_read = read.rows_read
    if read.why_whole:
        journal.add_notes([f"Every event was read, in spite of the cursor: {run.config.scrub(read.why_whole)}."])
    (row,) = run.store.runs(run_id=run.run_id)
    try:
        journal.details.archive = keep(run.config, run.folder, row, read, forgotten)
    except (OSError, BucketError) as error:
        journal.add_notes([f"The events could not be kept, so the next refresh will read them all: {error}"])
    return read.ingested
