"""One self-contained HTML page about a run. It holds no script, and all text from the data is escaped."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ...core.errors import InputError
from ...core.publishing.forgetting import without
from ...core.selection.selector import RULES_NOTE
from ..runtime.comparisons import COHORTS, comparison_rows
from ..runtime.config import Config
from ..runtime.state_folder import StateFolder
from ..runtime.summaries import Summary, run_summary

_CHOSEN, _OTHER, _SECOND = "#1f6feb", "#aab4c0", "#d9822b"
_OWNER_ONLY = 0o600  # the page shows users and their histories


def write_report(config: Config, run_id: int | None = None, path: Path | None = None) -> Path:
    store = config.run_store()
    with store.translate_errors():
        if run_id is None:
            run = store.require_live()
        elif not store.open(create=False) or (run := store.run(run_id=run_id)) is None:
            raise InputError(f"There is no run {run_id}. `recmill status` lists the runs.")
        folder = StateFolder.open(config.state_path, store)
        summary = run_summary(store, run)
        # A refresh evaluates nothing, so its figures are those of its training.
        trained = (
            run_summary(store, store.run(run_id=run.generation))
            if run.kind in ("refresh", "rollback") and run.generation
            else summary
        )
        trainings = [found for found in store.runs(60, kind="run") if found.run_id <= run.run_id and found.model]
        past = [run_summary(store, found) for found in reversed(trainings)]
    overview = folder.load("overviews", run.run_id)
    cohorts = comparison_rows(trained, config.evaluation.metric)
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        run=summary,
        details=summary["details"] or {},
        overview=overview,
        lift=next((row["lift"] for row in cohorts.get("warm", []) if row["chosen"]), None),
        rules_note=RULES_NOTE if config.rules.given() else None,
        cohorts=[
            {"title": COHORTS[cohort], "rows": rows, "chart": _chart(_comparison, rows, height=0.9 + 0.35 * len(rows))}
            for cohort, rows in cohorts.items()
        ],
        coverage=overview and _chart(_coverage, overview),
        popularity=overview and _chart(_popularity, overview),
        history=_chart(_history, series) if (series := _series(past, config.evaluation.metric)) else None,
        stages=summary["stage_seconds"] and _chart(_stages, summary["stage_seconds"]),
    )
    path = path or folder.reports / f"run-{run.run_id}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(_OWNER_ONLY)
    if path.is_file():  # an older report keeps its mode otherwise; a device or pipe is not ours to change
        path.chmod(_OWNER_ONLY)
    path.write_text(page, encoding="utf-8")
    with store.translate_errors():
        if overview and without(overview, store.forgotten()) is not overview:  # a forget came in between
            return write_report(config, run_id, path)
    return path


def _chart(draw: Callable[[Axes, Any], None], content: Any, height: float = 2.8) -> str:
    figure, image = Figure(figsize=(5.2, height), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes, content)
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _comparison(axes: Axes, rows: list[Summary]) -> None:
    reach = [
        [row["value"] - row["ci_low"] for row in rows],
        [row["ci_high"] - row["value"] for row in rows],
    ]
    colours = [_CHOSEN if row["chosen"] else _OTHER for row in rows]
    axes.barh(range(len(rows)), [row["value"] for row in rows], xerr=reach, color=colours, capsize=3)
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlim(left=0)
    axes.set_xlabel(f"{rows[0]['label']}, with 95% intervals")


def _coverage(axes: Axes, overview: Summary) -> None:
    axes.plot(range(1, len(overview["coverage"]) + 1), overview["coverage"], color=_CHOSEN, marker=".")
    axes.set(xlabel="list length", ylabel="catalogue shown to anyone", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _popularity(axes: Axes, overview: Summary) -> None:
    axes.plot(overview["share_of_places"], color=_CHOSEN, label="places in lists")
    axes.plot(overview["share_of_likes"], color=_SECOND, label="what people chose")
    axes.set(xlabel="most popular share of the catalogue", ylabel="its share of", ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(100))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)


def _series(past: list[Summary], metric: str) -> dict[str, list[tuple[int, float]]]:
    series: dict[str, list[tuple[int, float]]] = {}
    for run in past:
        for row in run["metrics"]:
            if (row["cohort"], row["metric"]) != ("warm", metric):
                continue
            if row["protocol"] == "live":
                what = "after publication" if row["model"] == run["model"] else "of best sellers, after publication"
            elif row["model"] == run["model"]:
                what = "before publication"
            else:
                continue
            series.setdefault(f"{metric.upper()}@{row['k']} {what}", []).append((run["run_id"], row["value"]))
    return series


def _history(axes: Axes, series: dict[str, list[tuple[int, float]]]) -> None:
    for label, points in series.items():
        axes.plot(*zip(*points, strict=True), marker="o", label=label)
    axes.set(xlabel="run", ylim=(0, 1.3 * max(value for points in series.values() for _, value in points) or 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)


def _stages(axes: Axes, seconds: dict[str, float]) -> None:
    axes.barh(list(seconds), list(seconds.values()), color=_OTHER)
    axes.invert_yaxis()
    axes.set_xlabel("seconds")
