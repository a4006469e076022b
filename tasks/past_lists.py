"""Measuring lists that were live."""

from dataclasses import asdict

from ..core.data.parsing.times import microseconds
from ..core.evaluation.live_metrics import acting_users, score_lists
from ..core.recommend.scope import Scope
from ..sql.output import lists
from ..sql.output.runs import PUBLISHED
from ..sql.output.schema import KEPT
from .runtime.job import Job


def score_past_lists(job: Job) -> str | None:
    """Score the previous training's lists against what its users have done since."""
    earlier = [
        run for run in job.store.runs(kind="run", status=PUBLISHED, storage=KEPT) if run.as_of < job.trained_as_of
    ]
    if not earlier or job.data.events.time is None:
        return None
    run, config = earlier[0], job.config
    scope = Scope(job.data, job.ingested.rules, config.list_options)
    if not (hindsight := acting_users(scope, microseconds(run.as_of), config.evaluation)):
        return None
    id_type = job.ingested.id_types["user"]
    ids = hindsight.split.train.users.ids.take(hindsight.users)
    ids = ids.filter(id_type.fits(ids))  # the others have no list, and the database would refuse to look them up
    rows = lists.lists_of(job.store, run, id_type.convert(ids).to_pylist())
    measurements = score_lists(
        hindsight,
        [(row.user_id, row.position, row.item_id) for row in rows],
        [row.item_id for row in lists.popular_of(job.store, run)],
        run.model,
        run.details["facts"]["top_n"],
        config.evaluation.metric,
    )
    job.store.record_metrics(run.run_id, map(asdict, measurements))
    return f"scored run {run.run_id} on the users who have acted since" if measurements else None
