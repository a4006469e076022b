"""Each command's result, as people read it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .terminal import Cell, say, table

if TYPE_CHECKING:
    from ..tasks.commands.check import Findings
    from ..tasks.commands.experiment import Standing
    from ..tasks.commands.forget import Erasure
    from ..tasks.commands.rollback import Rollback
    from ..tasks.commands.status import Health
    from ..tasks.runtime.comparisons import ModelRow
    from ..tasks.runtime.config import Config
    from ..tasks.runtime.summaries import Summary

_EVALUATION_METRICS = ("mrr", "hit_rate", "ndcg", "recall", "coverage", "rating_ndcg")
_SAMPLE_HISTORY = 3
_SAMPLE_LIST = 4
# How much of an ISO time is shown.
_TO_THE_MINUTE = len("2024-03-31T02:00")
_TO_THE_SECOND = len("2024-03-31T02:00:00")


def as_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2, default=str))


def _dropped(counts: Mapping[str, int] | None) -> None:
    if counts:
        say("Dropped or partly used: " + "; ".join(f"{reason}: {count:,}" for reason, count in counts.items()))


def _notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


def _remarks(summary: Summary) -> None:
    from ..tasks.runtime.comparisons import against_incumbents

    for sentence in filter(None, [*against_incumbents(summary), summary["details"].get("experiment")]):
        say(sentence)
    _dropped(summary["dropped"])
    _notes(summary["details"]["notes"])


def _comparison(summary: Summary, config: Config, in_detail: bool) -> None:
    """A table for each cohort. In detail, it has more metrics, and each model's settings below it."""
    from ..tasks.runtime.comparisons import COHORTS, comparison_rows, list_rows

    for cohort, rows in comparison_rows(summary, config.evaluation.metric).items():
        best = rows[0]
        others = _other_metrics(summary, cohort, best) if in_detail else {}
        cells = []
        for row in rows:
            figures = [f"{by_model[row['model']]:.4f}" for by_model in others.values()]
            verdicts = [row["against_best"], row["features"]]
            cells.append([row["model"], f"{row['value']:.4f}", row["interval"], *figures, *verdicts])
        say(f"\n{COHORTS[cohort]} ({best['protocol']})")
        header = ["model", best["label"], "95% interval", *others, "against the chosen", "did features help?"]
        table(header, cells, figures=[best["label"], *others])
        for row in rows:
            if in_detail and row["settings"]:
                say(f"  {row['model']}: {row['settings']}")
    if others := list_rows(summary):
        say("\nOther lists")
        label = others[0]["label"]
        cells = [[row["name"], f"{row['value']:.4f}", row["baseline"], row["lift"], row["interval"]] for row in others]
        table(["list", label, "against", "lift", "95% interval"], cells, figures=[label, "lift"])


def _other_metrics(summary: Summary, cohort: str, best: ModelRow) -> dict[str, dict[str, float]]:
    """Each one's value by model, at the same list length as the metric that the run chose by."""
    measured = [row for row in summary["metrics"] if row["cohort"] == cohort and best["k"] in (None, row["k"])]
    others = {}
    for metric in _EVALUATION_METRICS:
        by_model = {row["model"]: row["value"] for row in measured if row["metric"] == metric}
        if metric != best["metric"] and best["model"] in by_model:
            others[metric] = by_model
    return others


def run(summary: Summary, config: Config) -> None:
    _comparison(summary, config, in_detail=False)
    say(f"\n{summary['kind'].capitalize()} {summary['run_id']} is {summary['status']}.")
    if summary["status"] == "published":
        say(
            f"{config.name}_recommendations holds {summary['recommendations']:,} rows for "
            f"{summary['users']:,} users, by '{summary['model']}'."
        )
        sizes = summary["details"]["facts"].get("views", {})
        if named := [
            f"{config.name}_{name} ({sizes[name]['entries']:,})" for name in config.named_lists if name in sizes
        ]:
            say(f"Other views, with their rows: {', '.join(named)}.")
    elif summary["status"] == "held":
        say("An earlier run is pinned and stays live. `recmill rollback --release` unpins it.")
    _remarks(summary)


def evaluation(summary: Summary, config: Config) -> None:
    _comparison(summary, config, in_detail=True)
    say(f"\nEvery metric is in {config.name}_metrics, under run_id {summary['run_id']}.")
    _remarks(summary)


def samples(users: Sequence[Mapping[str, Any]]) -> None:
    for user in users:
        past = f"bought {'; '.join(user['history'][:_SAMPLE_HISTORY])}" if user["liked"] else "is new"
        say(f"\nCustomer {user['user']} {past}, and is offered")
        entries = enumerate(user["list"][:_SAMPLE_LIST], 1)
        table(["", "item", "source"], ([position, entry["item"], entry["source"]] for position, entry in entries))
        for shelf in user.get("shelves", []):
            say(f"{shelf['name']}: {'; '.join(shelf['titles'][:_SAMPLE_HISTORY])}")


def backfill(runs: Sequence[Summary], skipped: int, notes: Sequence[str]) -> None:
    if runs:
        rows = []
        for run in runs:
            rows.append(
                [str(run["run_id"]), run["as_of"][:_TO_THE_MINUTE], run["model"], run["recommendations"], _lift(run)]
            )
        table(["run", "as of (UTC)", "model", "rows", "lift over best sellers"], rows, figures=["run", "rows"])
    say(f"{len(runs)} dates computed, and {skipped} skipped as already done. What is live is unchanged.")
    _notes(notes)


def _lift(backfill: Summary) -> str | None:
    wanted = "backfill", "warm", "lift", backfill["model"]
    lifts = (
        row for row in backfill["metrics"] if (row["protocol"], row["cohort"], row["metric"], row["model"]) == wanted
    )
    return next((f"{row['value']:.2f}x" for row in lifts), None)


def status(health: Health) -> None:
    if live := health["live"]:
        as_of = live["as_of"][:_TO_THE_SECOND]
        ending = ", pinned." if health["pinned"] else "."
        say(f"Live: {live['kind']} {live['run_id']}, as of {as_of} UTC, by '{live['model']}'{ending}")
    if health["runs"]:
        header = ["run", "kind", "as of (UTC)", "status", "model", "events", "users", "lists"]
        table(header, map(_status_row, health["runs"]), figures=["run", "events", "users"])
    for problem in health["problems"]:
        say(problem)


def _status_row(run: Summary) -> list[Cell]:
    lists = None
    if run.get("is_live"):
        lists = "live"
    elif run["lists_kept"]:
        lists = "kept"
    as_of = run["as_of"][:_TO_THE_SECOND]
    return [str(run["run_id"]), run["kind"], as_of, run["status"], run["model"], run["events"], run["users"], lists]


def experiments(standings: Sequence[Standing]) -> None:
    for standing in standings:
        say(f"\n{standing['verdict']}")
        cells = []
        for row in standing["results"]:
            value, difference, low, high = (row[key] for key in ("value", "difference", "ci_low", "ci_high"))
            figures = [None if figure is None else f"{figure:.4g}" for figure in (value, difference)]
            interval = None if low is None else f"{low:.4g} to {high:.4g}"
            cells.append([row["metric"], row["arm"], row["users"], *figures, interval])
        table(
            ["metric", "arm", "users", "value", "difference", "95% interval"], cells, ["users", "value", "difference"]
        )


def rollback(result: Rollback) -> None:
    if result.restored_run != result.live_run:
        say(
            f"Run {result.live_run} holds the lists of run {result.restored_run}, less "
            f"{result.rows_left_out:,} rows that were withdrawn since. --exact brings those back too."
        )
    _notes(result.notes)
    say(
        f"Run {result.live_run} is live and pinned. Refreshes go on; "
        "new trainings wait until `recmill rollback --release`."
    )


def check(findings: Findings) -> None:
    if profile := findings.profile:
        liked = profile["liked_pairs"]
        say(f"{profile['events']:,} events in {profile['pairs']:,} pairs, of which {liked:,} are liked.")
        _users_and_items(profile)
        _dropped(profile["dropped"])
        rows = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in profile["output_rows"].items())
        say(f"A run would write up to {rows} rows, and need about {findings.memory_gb} GB of memory.")
    if findings.experiment:
        say(findings.experiment)
    _notes(findings.notes)
    if not findings.problems:
        say("The output can be written. No problems found.")


def _users_and_items(profile: Mapping[str, Any]) -> None:
    counts = ("with_events", "features_only", "with_neither", "unavailable")
    rows = []
    for role in ("users", "items"):
        side = profile[role]
        join_rate = None if side["join_rate"] is None else f"{side['join_rate']:.1%}"
        features = ", ".join(f"{name} ({width:,})" for name, width in side["features"].items())
        rows.append([role, *(side[name] for name in counts), join_rate, features])
    figures = [*(name.replace("_", " ") for name in counts), "events that join"]
    table(["", *figures, "features (columns)"], rows, figures)


def explanation(result: Mapping[str, Any]) -> None:
    features = f" ({'; '.join(result['user_features'])})" if result["user_features"] else ""
    say(f"User {result['user']} has liked {result['liked']:,} items{features}.")
    if "arm" in result:
        say(f"They are in the experiment's arm {result['arm']}.")
    for entry in result["items"]:
        if "position" in entry:
            say(f"{entry['position']:>3}. {entry['item']}: score {entry['score']:.3g}, from {entry['source']}")
        else:
            say(f"{entry['item']} is not in the list.")
        for cause in entry["because"]:
            say(f"       {cause['share']:.0%} because of {cause['item']}")
        if entry["shared_features"]:
            say(f"       shares with their history: {'; '.join(entry['shared_features'])}")
    if "absent" in result:
        say(result["absent"])


def list_explanation(result: Mapping[str, Any]) -> None:
    say(f"{result['list']}{' for ' if result['owner'] else ''}{result['owner']}:")
    for entry in result["items"]:
        group = f"{entry['item_group']} " if entry["item_group"] else ""
        because = f", because of {entry['because']}" if entry["because"] else ""
        say(f"{group}{entry['position']:>3}. {entry['item']}: score {entry['score']:.3g}, {entry['source']}{because}")
    if "absent" in result:
        say(result["absent"])


def forgetting(erasure: Erasure) -> None:
    say(f"{erasure.rows_removed:,} list rows removed, and later runs leave this user out.")
    for problem in erasure.left:
        say(f"Not finished: {problem}")
    if not erasure.left:
        say("Stored models, events, reports and exports no longer hold this user.")
    if not erasure.rows_removed:
        say("No list held this id. Ids match exactly, case included.")
