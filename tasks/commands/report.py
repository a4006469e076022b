"""One self-contained HTML page about a run. It holds no script, and all text from the data is escaped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...core.errors import InputError
from ...core.publishing.forgetting import without
from ...core.selection.selector import RULES_NOTE
from ...sql.output.records import Run
from ...sql.output.runs import RunStore
from ..runtime.comparisons import COHORTS, against_incumbents, comparison_rows, list_rows, scorer_rows
from ..runtime.config import Config
from ..runtime.state_folder import StateFolder
from ..runtime.summaries import Summary, run_summary, summary_of
from . import charts
from .experiment import standings

_OWNER_ONLY = 0o600  # the page shows users and their histories
_HINDSIGHT = {"hits": "listed items taken, per active user", "matched_amount": "spent on them, per active user"}
_PAST_TRAININGS = 60


def write_report(config: Config, run_id: int | None = None, path: Path | None = None) -> str:
    """Of the live run, unless another is named. Returns where it is."""
    store = config.run_store()
    with store.translate_errors():
        run = store.require_live() if run_id is None else _named_run(store, run_id)
        folder = StateFolder.open(config.state_root, store)
        summary = run_summary(store, run)
        training = summary
        if run.kind in ("refresh", "rollback") and run.generation:  # these evaluate nothing themselves
            training = summary_of(store, run.generation)
        past = _trainings_up_to(store, run)
        proof = {"experiments": standings(store), "hindsight": _hindsight(store)}
    overview = folder.load("overviews", run.run_id)
    page = _page(config, summary, training, past, overview, proof)
    name = f"run-{run.run_id}.html"
    if path:
        _write_privately(path, page)
    else:
        with folder.reports.writing(name) as file:
            file.write(page.encode())
    with store.translate_errors():
        if overview and without(overview, store.forgotten()) is not overview:  # a forget came in between
            return write_report(config, run_id, path)
    return str(path or folder.reports / name)


def _named_run(store: RunStore, run_id: int) -> Run:
    run = store.run(run_id=run_id) if store.open(create=False) else None
    if run is None:
        raise InputError(f"There is no run {run_id}. `recmill status` lists the runs.")
    return run


def _trainings_up_to(store: RunStore, run: Run) -> list[Summary]:
    """The oldest first."""
    trainings = reversed(store.runs(_PAST_TRAININGS, kind="run"))
    return [run_summary(store, training) for training in trainings if training.run_id <= run.run_id and training.model]


def _hindsight(store: RunStore) -> dict[str, charts.Dated]:
    """For each measure, how stored lists and best sellers did on each date."""
    by_measure: dict[str, charts.Dated] = {}
    for protocol, lists in (("backfill", "backfilled"), ("live", "live")):
        for row in reversed(store.hindsight(protocol, *_HINDSIGHT)):
            label = f"{lists} lists" if row["is_own"] else f"best sellers, beside {lists}"
            by_measure.setdefault(_HINDSIGHT[row["metric"]], {}).setdefault(label, []).append(
                (row["as_of"], row["value"])
            )
    return by_measure


def _page(
    config: Config,
    run: Summary,
    training: Summary,
    past: list[Summary],
    overview: Mapping[str, Any] | None,
    proof: Mapping[str, Any],
) -> str:
    cohorts = comparison_rows(training, config.evaluation.metric)
    quality = _quality_over_time(past, config.evaluation.metric)
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("report.html").render(
        run=run,
        details=run["details"],
        overview=overview,
        lift=next((row["lift"] for row in cohorts.get("warm", []) if row["chosen"]), None),
        rules_note=RULES_NOTE if config.rules.given() else None,
        cohorts=[{"title": COHORTS[cohort], "rows": rows} for cohort, rows in cohorts.items()],
        scorers=scorer_rows(training),
        list_rows=list_rows(training),
        quality=quality,
        verdicts=against_incumbents(training),
        cautions=[note for note in training["details"]["notes"] if "unfair" in note or "tested users" in note],
        charts=charts,
        **proof,
    )


def _quality_over_time(trainings: list[Summary], metric: str) -> charts.Series:
    series: charts.Series = {}
    for training in trainings:
        for row in training["metrics"]:
            if (row["cohort"], row["metric"]) != ("warm", metric):
                continue
            is_published_model = row["model"] == training["model"]
            if row["protocol"] == "live":
                when = "after publication" if is_published_model else "of best sellers, after publication"
            elif is_published_model:
                when = "before publication"
            else:
                continue
            label = f"{metric.upper()}@{row['k']} {when}"
            series.setdefault(label, []).append((training["run_id"], row["value"]))
    return series


def _write_privately(path: Path, page: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(_OWNER_ONLY)
    if path.is_file():  # an older report keeps its mode otherwise; a device or pipe is not ours to change
        path.chmod(_OWNER_ONLY)
    path.write_text(page, encoding="utf-8")
