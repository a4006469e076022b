"""The stages after the switch."""

from ..core.evaluation.splits import WARM
from ..sql import lists
from ..sql.ledger import DONE, RUNNING
from ..sql.schema import KEPT
from .artifacts import leave_artifact
from .job import Job
from .past_lists import score_past_lists
from .stage import stage
from .summaries import run_summary


@stage
def hindsight(job: Job) -> str | None:
    return score_past_lists(job)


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
    leave_artifact(job.summary)
