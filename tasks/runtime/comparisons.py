"""A run's metrics as tables that compare the models."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from ...core.evaluation.baseline import VS_BASELINE
from ...core.evaluation.contributions import FROM
from ...core.evaluation.incumbents import CHOSEN_OVER_IT
from ...core.evaluation.list_quality import LIST, OF_BASELINE
from .summaries import Metric, Summary

COHORTS = {
    "warm": "Users with history",
    "cold_user": "New users",
    "cold_item": "New items",
    "both_cold": "New users on new items",
}

_Verdict = Literal["better", "worse", "level"]
_AGAINST_THE_CHOSEN = {"better": "better", "worse": "worse", "level": "no clear difference"}
_FEATURES_HELPED = {"better": "Yes.", "worse": "No: it is better without them.", "level": "No: it ties without them."}


class ModelRow(TypedDict):
    """One model in one cohort, by the metric that the run chose by."""

    model: str
    protocol: str
    metric: str
    k: int | None
    label: str  # such as NDCG@10
    value: float
    ci_low: float
    ci_high: float
    interval: str
    lift: float | None
    chosen: bool
    against_best: str
    features: str  # whether they helped; empty if that was not tested
    settings: str


def comparison_rows(summary: Summary, metric: str) -> dict[str, list[ModelRow]]:
    """For each cohort, the models from best to worst, with the paired comparisons in words."""
    tested = [
        row for row in summary["metrics"] if row["protocol"] not in ("live", "backfill") and row["cohort"] != LIST
    ]
    goal = _goal(tested, metric)
    # The comparisons were made at one list length, though the goal may be measured at several.
    k = next((row["k"] for row in tested if row["metric"] in ("lift", f"{goal}_vs_best")), None)
    results = [row for row in tested if row["metric"] == goal and k in (None, row["k"])]
    results = [row for row in results if row["ci_low"] is not None]  # one case has no interval, and is no cohort
    results.sort(key=lambda row: -_direction(goal) * row["value"])
    settings = summary["details"].get("compared", {})
    cohorts = {}
    for cohort in COHORTS:
        rows = [_model_row(result, tested, settings) for result in results if result["cohort"] == cohort]
        if rows:
            cohorts[cohort] = rows
    return cohorts


def against_incumbents(summary: Summary) -> list[str]:
    """A sentence for each model of the kind `table`."""
    sentences = []
    for row in summary["metrics"]:
        low, high = row["ci_low"], row["ci_high"]
        if row["metric"] == CHOSEN_OVER_IT and low is not None and high is not None:
            verdict = "beats" if low > 1 else "loses to" if high < 1 else "cannot be told from"
            sentences.append(
                f"recmill {verdict} '{row['model']}': on the same users and hidden events, its lists did "
                f"{row['value']:.2f} times as well (95% interval {max(low, 0):.2f} to {high:.2f})."
            )
    has_ratio = {row["model"] for row in summary["metrics"] if row["metric"] == CHOSEN_OVER_IT}
    for key, settings in summary["details"].get("compared", {}).items():
        if settings == "table" and (name := key.removesuffix(" warm")) not in has_ratio:
            sentences.append(f"'{name}' had no hit at all on the hidden events.")
    return sentences


class ScorerRow(TypedDict):
    """What the chosen ranker's lists lose without one scorer's inputs."""

    scorer: str
    loss: float
    interval: str
    is_clear: bool  # whether the interval lies above zero


def scorer_rows(summary: Summary) -> list[ScorerRow]:
    """The largest first. Empty unless a ranker was chosen."""
    rows = []
    for row in summary["metrics"]:
        _, separator, scorer = row["metric"].partition(FROM)
        low, high = row["ci_low"], row["ci_high"]
        if separator and low is not None and high is not None:
            interval = f"{low:.4f} to {high:.4f}"
            rows.append(ScorerRow(scorer=scorer, loss=row["value"], interval=interval, is_clear=low > 0))
    return sorted(rows, key=lambda row: -row["loss"])


class ListRow(TypedDict):
    """One list other than the recommendations, beside its plain baseline."""

    name: str
    label: str
    value: float
    baseline: str
    baseline_value: float
    lift: str
    interval: str  # of the lift


def list_rows(summary: Summary) -> list[ListRow]:
    measured = {(row["model"], row["metric"]): row for row in summary["metrics"] if row["cohort"] == LIST}
    rows = []
    for (name, metric), baseline in measured.items():
        if metric.endswith(OF_BASELINE):
            goal = metric.removesuffix(OF_BASELINE)
            lift = measured.get((name, "lift"))
            has_interval = lift is not None and lift["ci_low"] is not None
            row = ListRow(
                name=name,
                label=f"{goal.upper()}@{baseline['k']}",
                value=measured[name, goal]["value"],
                baseline=summary["details"].get("compared", {}).get(f"{name} {LIST}", ""),
                baseline_value=baseline["value"],
                lift=f"{lift['value']:.2f}x" if lift else "",
                interval=f"{lift['ci_low']:.2f} to {lift['ci_high']:.2f}" if lift and has_interval else "",
            )
            rows.append(row)
    return rows


def _goal(rows: Sequence[Metric], configured: str) -> str:
    """The metric that the run chose by; the config may name another by now."""
    for row in rows:
        if row["metric"] == "rmse" or row["metric"].endswith(VS_BASELINE):
            return row["metric"].removesuffix(VS_BASELINE)
    return configured


def _direction(goal: str) -> int:
    """1 if more is better, else -1."""
    return -1 if goal == "rmse" else 1


def _verdict(difference: Metric, goal: str) -> _Verdict:
    low, high = difference["ci_low"], difference["ci_high"]
    excludes_zero = low is not None and high is not None and low * high > 0
    if not excludes_zero:
        return "level"
    return "better" if _direction(goal) * difference["value"] > 0 else "worse"


def _model_row(result: Metric, tested: Sequence[Metric], settings: Mapping[str, str]) -> ModelRow:
    model = result["model"]
    cohort = result["cohort"]
    goal = result["metric"]
    low, high = result["ci_low"], result["ci_high"]
    assert low is not None and high is not None

    def measured(metric: str) -> Metric | None:
        rows = (row for row in tested if (row["model"], row["cohort"], row["metric"]) == (model, cohort, metric))
        return next(rows, None)

    vs_chosen = measured(f"{goal}_vs_best")
    # Of a model that scores nothing, it is idle to ask whether features helped.
    vs_no_features = measured(f"{goal}_vs_no_features") if result["value"] else None
    # A run of 0.1.0 has no baseline, and its lift is over all-time best sellers.
    lift = measured("lift") if measured(goal + VS_BASELINE) else None
    return ModelRow(
        model=model,
        protocol=result["protocol"],
        metric=goal,
        k=result["k"],
        label=f"{goal.upper()}@{result['k']}" if result["k"] else goal.upper(),
        value=result["value"],
        ci_low=low,
        ci_high=high,
        interval=f"{low:.4f} to {high:.4f}",
        lift=lift["value"] if lift else None,
        chosen=vs_chosen is None,
        against_best=_AGAINST_THE_CHOSEN[_verdict(vs_chosen, goal)] if vs_chosen else "chosen",
        features=_FEATURES_HELPED[_verdict(vs_no_features, goal)] if vs_no_features else "",
        settings=settings.get(f"{model} {cohort}", ""),
    )
