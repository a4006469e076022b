"""A run's summary in Prefect's UI."""

import json

from prefect.artifacts import create_markdown_artifact

from .summaries import Summary


def leave_artifact(summary: Summary) -> None:
    create_markdown_artifact(as_markdown(summary), f"recmill-{summary['name'].replace('_', '-')}-{summary['kind']}")


def as_markdown(summary: Summary) -> str:
    """An indented block, in which nothing from the data can become markup."""
    shown = {key: value for key, value in summary.items() if key != "metrics"}
    shown["metrics"] = [row for row in summary["metrics"] if row["metric"] in ("ndcg", "rmse", "lift")]
    block = "\n".join(f"    {line}" for line in json.dumps(shown, indent=1).splitlines())
    return f"## {summary['kind']} {summary['run_id']}: {summary['status']}\n\n{block}"
