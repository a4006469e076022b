"""The stages after the switch."""

import numpy as np
from prefect.artifacts import create_markdown_artifact

from ..core.data.times import microseconds
from ..core.evaluation.hindsight import acting_users, score_lists
from ..core.evaluation.splits import WARM
from ..sql import lists
from ..sql.ledger import DONE, PUBLISHED, RUNNING
from ..sql.schema import KEPT
from .job import Job
from .stage import stage
from .summaries import as_markdown, run_summary


@stage
def hindsight(job: Job) -> str | None:
    """Score the previous training's lists against what its users have done since."""
    earlier = [
        run for run in job.ledger.runs(kind="run", status=PUBLISHED, storage=KEPT) if run.as_of < job.trained_as_of
    ]
    if not earlier or job.data.events.time is None:
        return None
    run, config = earlier[0], job.config
    if not (split := acting_users(job.data, microseconds(run.as_of), config.output.repeat_items, config.evaluation)):
        return None
    users = np.concatenate([np.empty(0, int), *(cases.rows for cases in split.cases.values())])
    rows = lists.lists_of(
        job.ledger, run, job.ingested.id_types["user"].convert(split.train.users.ids.take(users)).to_pylist()
    )
    visitors = [row.item_id for row in lists.popular_of(job.ledger, run)]
    measurements = score_lists(
        split,
        [(row.user_id, row.position, row.item_id) for row in rows],
        visitors,
        run.model,
        run.details["facts"]["top_n"],
    )
    job.ledger.record_metrics(run.run_id, map(vars, measurements))
    return f"scored run {run.run_id} on {len(users):,} users who have acted since" if len(users) else None


@stage
def tidy(job: Job) -> None:
    ledger = job.ledger
    with ledger.publishing():
        if job.kind == "backfill":
            repeats = [
                run for run in ledger.runs(kind="backfill", storage=KEPT, as_of=job.as_of) if run.run_id != job.run_id
            ]
            lists.remove(ledger, [run.run_id for run in repeats])
        elif job.kind == "run":
            lists.expire(ledger, job.config.output.keep)
        kept = ledger.kept()
        heads = {run.generation: run for run in reversed(kept)}
        job.folder.tidy(kept, heads.values(), training=job.kind == "run")


@stage
def conclude(job: Job) -> None:
    """Complete the run's record, and leave its summary with Prefect."""
    if job.ledger.run(run_id=job.run_id, status=RUNNING):
        picks = job.comparison.choice
        job.ledger.finish(job.run_id, DONE, model=picks[WARM].name, **job.record())
    else:
        job.ledger.update(job.run_id, stage_seconds=job.seconds)
    job.summary = run_summary(job.ledger, job.ledger.run(run_id=job.run_id))
    create_markdown_artifact(as_markdown(job.summary), f"recmill-{job.config.name.replace('_', '-')}-{job.kind}")
