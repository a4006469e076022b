"""A run as plain data, for the terminal, JSON, Prefect and the report."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from ..sql.ledger import FAILED, INTERRUPTED, REFUSED, RUNNING, Ledger, Run
from ..sql.schema import KEPT, PRIVATE
from .config import Config

Summary = dict[str, Any]
COHORTS = {
    "warm": "Users with history",
    "cold_user": "New users",
    "cold_item": "New items",
    "both_cold": "New users on new items",
}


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


def as_markdown(summary: Summary) -> str:
    """An indented block, in which nothing from the data can become markup."""
    shown = {key: value for key, value in summary.items() if key != "metrics"}
    shown["metrics"] = [row for row in summary["metrics"] if row["metric"] in ("ndcg", "rmse", "lift")]
    block = "\n".join(f"    {line}" for line in json.dumps(shown, indent=1).splitlines())
    return f"## {summary['kind']} {summary['run_id']}: {summary['status']}\n\n{block}"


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


def comparison_rows(summary: Summary, metric: str) -> dict[str, list[Summary]]:
    """For each cohort, the models from best to worst, with the paired comparisons in words. One case is no cohort."""
    tested = [row for row in summary["metrics"] if row["protocol"] != "live"]
    goal = "rmse" if any(row["metric"] == "rmse" for row in tested) else metric
    sign, cohorts = -1 if goal == "rmse" else 1, {}

    def find(row: Summary, name: str) -> Summary | None:
        return next(
            (o for o in tested if (o["model"], o["cohort"], o["metric"]) == (row["model"], row["cohort"], name)), None
        )

    def verdict(difference: Summary | None, better: str, worse: str, level: str) -> str:
        if difference is None:
            return ""
        clear = difference["ci_low"] is not None and difference["ci_low"] * difference["ci_high"] > 0
        return level if not clear else better if sign * difference["value"] > 0 else worse

    k = next((row["k"] for row in tested if row["metric"] in ("lift", f"{goal}_vs_best")), None)
    for row in sorted(
        (row for row in tested if row["metric"] == goal and k in (None, row["k"]) and row["ci_low"] is not None),
        key=lambda row: -sign * row["value"],
    ):
        against, features = find(row, f"{goal}_vs_best"), find(row, f"{goal}_vs_no_features")
        words = {
            "label": goal.upper() + (f"@{row['k']}" if row["k"] else ""),
            "interval": f"{row['ci_low']:.4f} to {row['ci_high']:.4f}",
            "chosen": against is None,
            "against_best": verdict(against, "better", "worse", "no clear difference") or "chosen",
            "features": verdict(
                features if row["value"] else None,
                "Yes.",
                "No: it is better without them.",
                "No: it ties without them.",
            ),
            "settings": (summary["details"] or {}).get("compared", {}).get(f"{row['model']} {row['cohort']}", ""),
        }
        cohorts.setdefault(row["cohort"], []).append(row | words)
    return {cohort: cohorts[cohort] for cohort in COHORTS if cohort in cohorts}
