"""Measuring lists that were live."""

import numpy as np

from ..core.data.times import microseconds
from ..core.evaluation.hindsight import acting_users, score_lists
from ..sql import lists
from ..sql.ledger import PUBLISHED
from ..sql.schema import KEPT
from .job import Job


def score_past_lists(job: Job) -> str | None:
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
