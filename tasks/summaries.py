"""A run as plain data, for the terminal, JSON, Prefect and the report."""

from datetime import UTC, datetime, timedelta
from typing import Any

from ..sql.ledger import FAILED, INTERRUPTED, REFUSED, RUNNING, Ledger, Run
from ..sql.schema import KEPT, PRIVATE
from .config import Config

Summary = dict[str, Any]


def run_summary(ledger: Ledger, run: Run, metrics: bool = True) -> Summary:
    summary = {
        key: value.isoformat() if isinstance(value, datetime) else value
        for key, value in run._asdict().items()
        if key not in PRIVATE
    }
    summary |= {"name": ledger.schema.name, "lists_kept": run.storage == KEPT}
    if metrics:
        summary["metrics"] = [
            {key: value for key, value in row._asdict().items() if key != "run_id"}
            for row in ledger.metrics(run_id=run.run_id)
        ]
    return summary


def status(config: Config, limit: int = 10) -> Summary:
    """`problems` is empty if all is well."""
    ledger = config.ledger()
    with ledger.guarded():
        if not ledger.open(create=False):
            return {
                "name": config.name,
                "live": None,
                "pinned": False,
                "runs": [],
                "problems": ["Nothing has run yet."],
            }
        live = ledger.live()

        def described(run: Run) -> Summary:
            died = (
                run.status == RUNNING
                and not ledger.is_running(run.kind)
                and ledger.run(run_id=run.run_id, status=RUNNING)
            )
            found = run_summary(ledger, run, metrics=False) | {"is_live": bool(live and run.run_id == live.run_id)}
            return found | ({"status": INTERRUPTED, "error": "The process ended before the run did."} if died else {})

        def last_ended(kind: str) -> Summary | None:
            return next((run for run in map(described, ledger.runs(2, kind=kind)) if run["status"] != RUNNING), None)

        training, refresh = last_ended("run"), last_ended("refresh")
        latest = [training] + ([refresh] if refresh and refresh["run_id"] > (training or {}).get("run_id", 0) else [])
        problems = [
            f"The last {run['kind']} ({run['run_id']}) is marked {run['status']}: {run['error']}"
            for run in latest
            if run and run["status"] in (FAILED, REFUSED, INTERRUPTED)
        ]
        if live is None:
            problems.append("Nothing is published yet.")
        elif (age := (datetime.now(UTC) - live.finished_at) / timedelta(hours=1)) > config.schedule.stale_after_hours:
            problems.append(
                f"The live run is stale: {age:,.1f} hours old, and the limit is {config.schedule.stale_after_hours:g}."
            )
        runs = [described(run) for run in ledger.runs(limit)]
        return {
            "name": config.name,
            "live": live and described(live),
            "pinned": bool(ledger.state().pinned),
            "runs": runs,
            "problems": problems,
        }
