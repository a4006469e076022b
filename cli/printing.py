"""Results as people read them. Text from the data is never markup, and never a terminal code."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..tasks.runtime.config import Config

Found = dict[str, Any]


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def either(as_json: bool, found: Found, show: Callable[..., None], *more: Any) -> None:
    if as_json:
        print(json.dumps(found, indent=2, default=str))
    else:
        show(found, *more)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(header), *([f"{cell:,}" if type(cell) is int else str(cell or "") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _remarks(dropped: dict[str, int] | None, notes: Iterable[str]) -> None:
    if dropped:
        say("Dropped or partly used: " + "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items()))
    for note in notes:
        say(f"Note: {note}")


def _comparison(summary: Found, config: "Config", others: Sequence[str] = ()) -> None:
    from ..tasks.runtime.comparisons import COHORTS, comparison_rows

    for cohort, rows in comparison_rows(summary, config.evaluation.metric).items():
        values = {
            (m["model"], m["metric"]): m["value"]
            for m in summary["metrics"]
            if m["cohort"] == cohort and rows[0]["k"] in (None, m["k"])
        }
        extra = [name for name in others if (rows[0]["model"], name) in values and name != rows[0]["metric"]]
        say(f"\n{COHORTS[cohort]} ({rows[0]['protocol']})")
        _table(
            ["model", rows[0]["label"], "95% interval", *extra, "against the chosen", "did features help?"],
            (
                [
                    row["model"],
                    f"{row['value']:.4f}",
                    row["interval"],
                    *(f"{values[row['model'], name]:.4f}" for name in extra),
                    row["against_best"],
                    row["features"],
                ]
                for row in rows
            ),
        )
        for row in rows if others else ():
            if row["settings"]:
                say(f"  {row['model']}: {row['settings']}")


def run(summary: Found, config: "Config") -> None:
    _comparison(summary, config)
    say(f"\n{summary['kind'].capitalize()} {summary['run_id']} is {summary['status']}.")
    if summary["status"] == "published":
        say(
            f"{config.name}_recommendations holds {summary['recommendations']:,} rows for "
            f"{summary['users']:,} users, by '{summary['model']}'."
        )
    elif summary["status"] == "held":
        say("An earlier run is pinned and stays live. `recmill rollback --release` unpins it.")
    _remarks(summary["dropped"], summary["details"]["notes"])


def evaluation(summary: Found, config: "Config") -> None:
    _comparison(summary, config, ("mrr", "hit_rate", "ndcg", "recall", "coverage", "rating_ndcg"))
    say(f"\nEvery metric is in {config.name}_metrics, under run_id {summary['run_id']}.")
    _remarks(summary["dropped"], summary["details"]["notes"])


def samples(users: Sequence[Found]) -> None:
    for user in users:
        say(
            f"\nCustomer {user['user']} "
            + (f"bought {', '.join(user['history'][:3])}" if user["liked"] else "is new")
            + ", and is offered"
        )
        _table(
            ["", "item", "source"],
            ([place, entry["item"], entry["source"]] for place, entry in enumerate(user["list"][:4], 1)),
        )


def backfill(found: Found) -> None:
    if found["runs"]:
        _table(
            ["run", "as of (UTC)", "model", "rows"],
            ([r["run_id"], r["as_of"][:16], r["model"], r["recommendations"]] for r in found["runs"]),
        )
    say(
        f"{len(found['runs'])} dates computed, and {found['skipped']} skipped as already done. "
        "What is live is unchanged."
    )
    _remarks(None, found["notes"])


def removal(found: Found) -> None:
    say(f"{found['removed']} backfills removed.")


def status(found: Found) -> None:
    if live := found["live"]:
        say(
            f"Live: {live['kind']} {live['run_id']}, as of {live['as_of'][:19]} UTC, by '{live['model']}'"
            + (", pinned." if found["pinned"] else ".")
        )
    if found["runs"]:
        _table(
            ["run", "kind", "as of (UTC)", "status", "model", "events", "users", "lists"],
            (
                [
                    str(r["run_id"]),
                    r["kind"],
                    r["as_of"][:19],
                    r["status"],
                    r["model"],
                    r["events"],
                    r["users"],
                    "live" if r["is_live"] else "kept" * r["lists_kept"],
                ]
                for r in found["runs"]
            ),
        )
    for problem in found["problems"]:
        say(problem)


def rollback(found: Found) -> None:
    if found["pinned"]:
        if found["restored_run"] != found["live_run"]:
            say(
                f"Run {found['live_run']} holds the lists of run {found['restored_run']}, less "
                f"{found['rows_left_out']:,} rows that were withdrawn since. --exact brings those back too."
            )
        _remarks(None, found["notes"])
        say(
            f"Run {found['live_run']} is live and pinned. Refreshes go on; "
            "new trainings wait until `recmill rollback --release`."
        )
    else:
        say(f"Unpinned. Run {found['live_run']} stays live until the next run.")


def check(found: Found) -> None:
    if "events" in found:
        say(f"{found['events']:,} events in {found['pairs']:,} pairs, of which {found['liked_pairs']:,} are liked.")
        counts = ("with_events", "features_only", "with_neither", "unavailable")
        _table(
            ["", *(name.replace("_", " ") for name in counts), "events that join", "features (columns)"],
            (
                [
                    role,
                    *(side[name] for name in counts),
                    "" if side["join_rate"] is None else f"{side['join_rate']:.1%}",
                    ", ".join(f"{name} ({width:,})" for name, width in side["features"].items()),
                ]
                for role, side in ((role, found[role]) for role in ("users", "items"))
            ),
        )
        _remarks(found["dropped"], found["notes"])
        rows = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in found["output_rows"].items())
        say(f"A run would write up to {rows} rows, and need about {found['memory_gb']} GB of memory.")
    if not found["problems"]:
        say("The output can be written. No problems found.")


def explanation(found: Found) -> None:
    say(
        f"User {found['user']} has liked {found['liked']:,} items"
        + (f" ({'; '.join(found['user_features'])})." if found["user_features"] else ".")
    )
    for entry in found["items"]:
        say(
            f"{entry['position']:>3}. {entry['item']}: score {entry['score']:.3g}, from {entry['source']}"
            if "position" in entry
            else f"{entry['item']} is not in the list."
        )
        for cause in entry["because"]:
            say(f"       {cause['share']:.0%} because of {cause['item']}")
        if entry["shared_features"]:
            say(f"       shares with their history: {'; '.join(entry['shared_features'])}")
    if "absent" in found:
        say(found["absent"])


def forgetting(found: Found) -> None:
    say(f"{found['rows_removed']:,} list rows removed, and later runs leave this user out.")
    for problem in found["left"]:
        say(f"Not finished: {problem}")
    if not found["left"]:
        say("Stored models and reports no longer hold this user.")
    if not found["rows_removed"]:
        say("No list held this id. Ids match exactly, case included.")
