"""Measuring lists against what users went on to do."""

from dataclasses import asdict, replace
from datetime import datetime

import numpy as np

from ..core.data.event_log import Horizon
from ..core.data.parsing.times import microseconds
from ..core.evaluation.live_metrics import acting_users, score_lists
from ..core.evaluation.live_quality import quality_warning
from ..core.experiments.results import results
from ..core.experiments.settings import RECMILL
from ..core.recommend.scope import Scope
from ..sql.dialects.id_types import IdType
from ..sql.output import experiments, lists
from ..sql.output.records import PUBLISHED, KeptRun
from .runtime.context import RunContext
from .runtime.stage import failing_as_a_warning, stage
from .runtime.values import Ended, Source
from .runtime.webhook import call_webhook


@stage("score_past_lists", timed_as="hindsight")
def score_past_lists(run: RunContext, source: Source, after: Ended) -> None:
    """Score the previous training's lists against what its users have done since."""
    with failing_as_a_warning(run):
        earlier = [past for past in run.store.kept(kind="run", status=PUBLISHED) if past.as_of < run.as_of]
        if not earlier or not run.config.interactions.time:
            return
        rules = source.rules
        if rules.arms:  # the other arms' lists are not this model's
            is_own = np.array([name == RECMILL for name in (*rules.arms.names, "")])[rules.arms.of]
            rules = replace(rules, scored=is_own if rules.scored is None else is_own & rules.scored)
        was_scored = _measure(
            run, Scope(source.data, rules, source.options), source.id_types["user"], earlier[0], "live"
        )
        if was_scored and (warning := quality_warning(run.store.live_lifts())):
            run.journal.add_notes([warning])
            if failure := call_webhook(run.config, run.run_id, run.kind, run.as_of, "warning", warning):
                run.journal.warn(failure)


@stage("score_backfill", timed_as="hindsight")
def score_backfill(run: RunContext, until: datetime, after: Ended) -> None:
    """Score this date's lists against the events up to `until`, which the run has not seen before now."""
    with failing_as_a_warning(run):
        (own,) = run.store.kept(run_id=run.run_id)
        later = run.intake.read(run.store.database, Horizon(microseconds(until), True, run.store.forgotten()))
        _measure(run, Scope(later.data, later.rules, run.config.list_options), later.id_types["user"], own, "backfill")


def _measure(run: RunContext, scope: Scope, id_type: IdType, past: KeptRun, protocol: str) -> bool:
    plan = run.config.evaluation
    cases = past.details.facts.users and acting_users(scope, microseconds(past.as_of), plan)
    if not cases:
        return False
    users = cases.users[cases.may_have_list[cases.users]] if scope.rules.arms else cases.users
    ids = cases.split.train.users.ids.take(users)
    ids = ids.filter(id_type.fits(ids))  # the others have no list, and the database would refuse to look them up
    rows = lists.lists_of(run.store, past, id_type.convert(ids).to_pylist())
    measurements = score_lists(
        cases,
        [(row.user_id, row.position, row.item_id) for row in rows],
        [row.item_id for row in lists.popular_of(run.store, past)],
        past.model,
        past.details.facts.top_n,
        plan.metric,
        protocol,
    )
    run.store.record_metrics(past.run_id, map(asdict, measurements))
    if measurements:
        run.journal.outcome = f"scored run {past.run_id} on the users who have acted since"
    return bool(measurements)


@stage("measure_experiment", timed_as="experiment")
def measure_experiment(run: RunContext, source: Source, after: Ended) -> None:
    with failing_as_a_warning(run):
        if source.enrolment and after.summary["status"] == PUBLISHED:
            rows, sentence = results(source.enrolment, source.data, microseconds(source.as_of))
            experiments.record_results(
                run.store.schema, source.enrolment.experiment.name, run.run_id, map(asdict, rows)
            )
            run.journal.details.experiment = sentence
