"""A run's summary as Markdown, in which nothing from the data can become markup."""

import re
from collections.abc import Iterable, Sequence

from .comparisons import COHORTS, comparison_rows
from .summaries import Summary

# Punctuation that can start markup, or a link that has none.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$@!]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def as_markdown(summary: Summary, metric: str) -> str:
    details = summary["details"]
    as_of = summary["as_of"][:16].replace("T", " ")
    model = f" Its model is {summary['model']}." if summary["model"] else ""
    blocks = [f"## {summary['kind']} {summary['run_id']}: {summary['status']}"]
    blocks.append(_text(f"It saw events before {as_of} UTC.{model}"))

    counts = {
        "events read": summary["events"],
        "users with a list": summary["users"],
        "items available": summary["items"],
        "recommendations": summary["recommendations"],
        "rows written": summary["rows_written"],
    }
    known = {label: f"{count:,}" for label, count in counts.items() if count is not None}
    blocks += _table("Counts", list(known), [list(known.values())])
    for cohort, rows in comparison_rows(summary, metric).items():
        header = ["model", rows[0]["label"], "95% interval", "against the chosen"]
        cells = [[row["model"], f"{row['value']:.4f}", row["interval"], row["against_best"]] for row in rows]
        blocks += _table(COHORTS[cohort], header, cells)
    if details["notes"]:
        blocks += ["### Notes", "\n".join(f"- {_text(note)}" for note in details["notes"])]
    checks = [[check["name"], "passed" if check["passed"] else "forced", check["finding"]] for check in details["gate"]]
    blocks += _table("The gate", ["check", "result", "finding"], checks)
    dropped = [[reason, f"{count:,}"] for reason, count in (summary["dropped"] or {}).items()]
    blocks += _table("Rows dropped or partly used", ["reason", "rows"], dropped)
    seconds = [[stage, f"{taken:.1f}"] for stage, taken in (summary["stage_seconds"] or {}).items()]
    blocks += _table("Time", ["stage", "seconds"], seconds)
    return "\n\n".join(blocks)


def _text(value: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(value.split()))


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """No block at all if there are no rows."""
    if not rows:
        return []
    return [f"### {title}", "\n".join([_row(header), _row(["---"] * len(header)), *map(_row, rows)])]
