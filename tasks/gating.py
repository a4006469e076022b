"""Applying the gate to a run."""

from typing import Any

from ..core.data.dataset import Dataset
from ..core.data.times import DAY, UNKNOWN, microseconds
from ..core.errors import RefusedError
from ..core.gate import Check, input_checks, output_checks
from ..sql.ledger import Run
from .job import Job


def _newest(part: Dataset) -> int:
    assert part.events.time is not None
    return int(part.events.time.max(initial=UNKNOWN))


def check_sources(job: Job) -> None:
    data, facts = job.data, job.details["facts"]
    if data.events.time is not None and (newest := max(data.parts.each(_newest))) != UNKNOWN:
        facts["event_age_hours"] = (microseconds(job.as_of) - newest) * 24 / DAY
    enforce(job, input_checks(job.config.gate, facts, live_facts(job)))


def check_lists(job: Job) -> None:
    job.details["facts"] |= job.edition.facts()
    enforce(
        job, output_checks(job.config.gate, job.details["facts"], {} if job.kind == "backfill" else live_facts(job))
    )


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
