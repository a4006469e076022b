"""Applying the gate to a run."""

from typing import Any

from ..core.errors import RefusedError
from ..core.gate import Check
from ..sql.ledger import Run
from .job import Job


def live_facts(job: Job) -> dict[str, Any]:
    live = job.ledger.live()
    return live.details["facts"] if live else {}


def enforce(job: Job, checks: list[Check]) -> None:
    names = {check.name for check in checks}
    job.details["gate"] = [done for done in job.details["gate"] if done["name"] not in names] + [
        vars(check) for check in checks
    ]
    failed = [check for check in checks if not check.passed]
    if refusing := [check for check in failed if not (job.force and check.forcible)]:
        reasons = "".join(f"\n  {check.name}: {check.finding}" for check in refusing)
        remedy = (
            "If this is expected, run again with --force."
            if all(c.forcible for c in refusing)
            else "--force cannot override this."
        )
        raise RefusedError(f"The gate refused to publish, and the live lists are unchanged.{reasons}\n{remedy}")
    job.details["notes"] += [f"Forced past the gate: {check.finding}." for check in failed]


def is_in_order(job: Job, live: Run) -> bool:
    """A training older than the live one is refused, unless forced."""
    if job.trained_as_of >= live.trained_as_of:
        return True
    own, theirs = (f"{time:%Y-%m-%d %H:%M:%S}" for time in (job.trained_as_of, live.trained_as_of))
    enforce(job, [Check("order", False, f"this run is as of {own}, before the live training's {theirs}")])
    return False
