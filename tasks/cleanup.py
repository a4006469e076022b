"""Retention, and the end of a run. `after` only puts a stage after the publication, in Prefect's graph too."""

from ..core.data.splits import WARM
from ..sql.output import retention
from ..sql.output.records import DONE
from .runtime.artifacts import leave_artifact
from .runtime.context import RunContext
from .runtime.stage import failing_as_a_warning, stage
from .runtime.summaries import Summary, summary_of
from .runtime.values import Ended, Selection
from .runtime.webhook import call_webhook


@stage("apply_retention", timed_as="tidy")
def expire_trainings(run: RunContext, after: Ended) -> None:
    with failing_as_a_warning(run):
        with run.store.publishing() as claim:
            retention.expire(run.store, claim, run.config.output.keep)
        run.folder.remove_unused(models_too=True)


@stage("apply_retention", timed_as="tidy")
def expire_editions(run: RunContext, after: Ended) -> None:
    with failing_as_a_warning(run):
        run.folder.remove_unused(models_too=False)


@stage("apply_retention", timed_as="tidy")
def expire_repeated_backfills(run: RunContext, after: Ended) -> None:
    with failing_as_a_warning(run):
        with run.store.publishing() as claim:
            _newest, *older = run.store.kept(kind="backfill", as_of=run.as_of)
            retention.remove(run.store, claim, [backfill.run_id for backfill in older])
        run.folder.remove_unused(models_too=False)


@stage("finish_run", timed_as="conclude")
def finish_run(run: RunContext, ended: Ended) -> Summary:
    """Add the last stages' times and warnings to the record."""
    journal = run.journal
    summary = ended.summary
    with failing_as_a_warning(run):
        run.store.update(run.run_id, stage_seconds=journal.seconds, details=journal.details.stored())
        summary = summary_of(run.store, run.run_id)
    summary["details"] = journal.details.stored()  # with the warnings, even if the database has gone away
    return _left_with_prefect(run, summary)


@stage("finish_run", timed_as="conclude")
def finish_evaluation(run: RunContext, selection: Selection) -> Summary:
    run.store.finish(run.run_id, DONE, model=selection.comparison.choice[WARM].name, **run.journal.columns())
    run.journal.has_ended = True
    return _left_with_prefect(run, summary_of(run.store, run.run_id))


def _left_with_prefect(run: RunContext, summary: Summary) -> Summary:
    if run.config.gate.webhook_on_success and (
        warning := call_webhook(run.config, run.run_id, run.kind, run.journal.as_of, summary["status"], "")
    ):
        run.journal.warn(warning)
    if warning := leave_artifact(summary, run.config.evaluation.metric):
        run.journal.warn(warning)
    return summary
