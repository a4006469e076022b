"""A run as plain data, for the terminal, JSON, Prefect and the report."""

from datetime import datetime
from typing import Any

from ...sql.output.runs import Run, RunStore
from ...sql.output.schema import KEPT, PRIVATE

Summary = dict[str, Any]


def run_summary(store: RunStore, run: Run, metrics: bool = True) -> Summary:
    summary = {
        key: value.isoformat() if isinstance(value, datetime) else value
        for key, value in run._asdict().items()
        if key not in PRIVATE
    }
    summary |= {"name": store.schema.name, "lists_kept": run.storage == KEPT}
    if metrics:
        summary["metrics"] = [
            {key: value for key, value in row._asdict().items() if key != "run_id"}
            for row in store.metrics(run_id=run.run_id)
        ]
    return summary
