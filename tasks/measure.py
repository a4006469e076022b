"""Measuring lists that were live."""

from dataclasses import asdict

from ..core.data.parsing.times import microseconds
from ..core.evaluation.live_metrics import acting_users, score_lists
from ..core.recommend.scope import Scope
from ..sql.output import lists
from ..sql.output.records import PUBLISHED, KeptRun
from .runtime.context import RunContext
from .runtime.stage import failing_as_a_warning, stage
from .runtime.values import Ended, Source


@stage("score_past_lists", timed_as="hindsight")
def score_past_lists(run: RunContext, source: Source, after: Ended) -> None:
    """Score the previous training's lists against what its users have done since."""
    with failing_as_a_warning(run):
        earlier = [past for past in run.store.kept(kind="run", status=PUBLISHED) if past.as_of < run.as_of]
        if earlier and earlier[0].details.facts.users and run.config.interactions.time:
            measure(run, source, earlier[0])


def measure(run: RunContext, source: Source, past: KeptRun) -> None:
    plan = run.config.evaluation
    cases = acting_users(Scope(source.data, source.rules, source.options), microseconds(past.as_of), plan)
    if not cases:
        return
    id_type = source.id_types["user"]
    ids = cases.split.train.users.ids.take(cases.users)
    ids = ids.filter(id_type.fits(ids))  # the others have no list, and the database would refuse to look them up
    rows = lists.lists_of(run.store, past, id_type.convert(ids).to_pylist())
    measurements = score_lists(
        cases,
        [(row.user_id, row.position, row.item_id) for row in rows],
        [row.item_id for row in lists.popular_of(run.store, past)],
        past.model,
        past.details.facts.top_n,
        plan.metric,
    )
    run.store.record_metrics(past.run_id, map(asdict, measurements))
    if measurements:
        run.journal.outcome = f"scored run {past.run_id} on the users who have acted since"
