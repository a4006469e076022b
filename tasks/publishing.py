"""The stages from finished lists to live views."""

from functools import partial
from typing import Any

from ..core import training
from ..core.edition import first_edition
from ..core.evaluation.splits import WARM
from ..core.lists import Lists
from ..core.overview import overview
from ..core.resources import blocks
from ..core.tables import KEYS, as_table
from ..sql import lists
from ..sql.ledger import DONE, HELD, PUBLISHED, SUPERSEDED
from ..sql.schema import KEPT
from .building import catch_up
from .gating import check_lists, is_in_order
from .job import Job
from .stage import stage
from .state_folder import without

_ROWS_AT_ONCE = 500_000


@stage
def gate(job: Job) -> str:
    check_lists(job)
    return f"{sum(check['passed'] for check in job.details['gate'])} of {len(job.details['gate'])} checks passed"


@stage
def publish(job: Job) -> str:
    with job.ledger.publishing():
        if job.ledger.run(run_id=job.run_id, storage=KEPT):  # a retry, after a commit whose answer was lost
            return "already done"
        state, live, forgotten = job.ledger.state(), job.ledger.live(), job.ledger.forgotten()
        has_forgotten = forgotten.digests != job.forgotten.digests
        if job.kind == "refresh":
            if has_forgotten or live is None or live.generation != job.base.generation:
                job.ledger.finish(job.run_id, SUPERSEDED, **job.record())
                return "skipped: a training, rollback or forget came in between"
            return _write(job, job.base.generation, PUBLISHED, job.base.model, job.base.settings)
        status = DONE if job.kind == "backfill" else HELD if state.pinned else PUBLISHED
        if status == PUBLISHED and live and is_in_order(job, live):
            job.as_of = max(job.as_of, live.as_of)  # a refresh may have published newer events meanwhile
        if has_forgotten or job.as_of != job.trained_as_of:
            _score_again(job)
        choice = job.comparison.choice
        settings = {cohort: {"name": pick.name, **pick.candidate.settings()} for cohort, pick in choice.items()}
        return _write(job, job.run_id, status, choice[WARM].name, settings)


def _score_again(job: Job) -> None:
    job.say("folding in what changed during the run")
    forgotten = job.ledger.forgotten()
    stored, job.edition = without(training.without_events(job.recommender), forgotten), without(job.edition, forgotten)
    if job.kind == "run":
        job.folder.save("models", job.model_key, stored)
    catch_up(job, stored)
    job.edition = first_edition(job.recommender, recommendations_only=job.kind == "backfill")
    job.details["facts"]["events"] = job.data.event_count
    check_lists(job)


def _write(job: Job, generation: int, status: str, model: str, settings: Any) -> str:
    writer = lists.ListWriter(job.ledger, job.run_id, generation, job.ingested.id_types)
    for name in ["recommendations"] if job.kind == "backfill" else KEYS:
        if job.kind == "refresh":
            writer.retire(name, getattr(job.data, KEYS[name][1]).ids.take(job.changes[name].retired))
        new: Lists = job.changes[name].lists if job.kind == "refresh" else job.edition.lists[name]
        job.say(f"{name}, after {writer.rows:,} rows")
        size = min(_ROWS_AT_ONCE // new.columns.shape[1], -(-len(new.rows) // job.intake.workers.count))
        writer.add(
            name,
            [partial(as_table, name, new.take(part), job.data) for part in blocks(len(new.rows), size)],
            job.intake.workers,
        )
    if job.kind != "refresh":
        writer.loaded()
    job.folder.save("overviews", job.run_id, overview(job.data, job.edition.lists["recommendations"]))
    if job.kind != "backfill":
        job.folder.save("editions", job.folder.edition_key(job.ledger.run(run_id=job.run_id)), job.edition)
    if job.new_choice:
        job.folder.save("choices", "last", job.new_choice)
    job.details["meaning"] = job.base.details["meaning"] if job.kind == "refresh" else job.config.meaning()
    outcome = {
        "model": model,
        "model_key": job.model_key,
        "settings": settings,
        "rows_written": writer.rows,
        "trained_as_of": job.trained_as_of,
    }
    job.ledger.finish(job.run_id, status, generation=generation, storage=KEPT, **outcome, **job.record())
    return f"{writer.rows:,} rows" + (", not made live because an earlier run is pinned" if status == HELD else "")
