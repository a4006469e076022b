"""The stages after the switch. The run has published by then, so a failure here is only a warning."""

from collections.abc import Callable
from functools import wraps

from ..core.evaluation.splits import WARM
from ..sql.output import retention
from ..sql.output.runs import DONE
from ..sql.output.schema import KEPT
from .past_lists import score_past_lists
from .runtime.artifacts import leave_artifact
from .runtime.job import Job
from .runtime.stage import stage
from .runtime.summaries import run_summary


def warning_on_failure(work: Callable[[Job], str | None]) -> Callable[[Job], str | None]:
    @wraps(work)
    def tolerant(job: Job) -> str | None:
        try:
            with job.store.translate_errors():
                return work(job)
        except Exception as error:
            warning = f"Warning: the step '{job.stage}' failed after the run had ended: {job.storable_text(error)}"
            job.details["notes"].append(warning)
            job.summary["details"] = job.details
            return warning

    return tolerant


@stage
@warning_on_failure
def hindsight(job: Job) -> str | None:
    return score_past_lists(job)


@stage
@warning_on_failure
def tidy(job: Job) -> None:
    store = job.store
    if job.kind != "refresh":
        with store.publishing() as claim:
            if job.kind == "backfill":
                same_date = store.runs(kind="backfill", storage=KEPT, as_of=job.as_of)
                retention.remove(store, claim, [run.run_id for run in same_date[1:]])
            else:
                retention.expire(store, claim, job.config.output.keep)
    job.folder.remove_unused(models_too=job.kind == "run")


@stage
def conclude(job: Job) -> None:
    """Complete the run's record, and leave its summary with Prefect."""
    if job.kind == "evaluate":
        job.store.finish(job.run_id, DONE, model=job.comparison.choice[WARM].name, **job.record())
        job.summary = run_summary(job.store, job.store.run(run_id=job.run_id))
    else:
        _complete_record(job)
    if warning := leave_artifact(job.summary):
        job.say(warning, 0.0)


@warning_on_failure
def _complete_record(job: Job) -> None:
    job.store.update(job.run_id, stage_seconds=job.seconds, details=job.details)
    job.summary = run_summary(job.store, job.store.run(run_id=job.run_id))
