"""A run's metrics as tables that compare the models."""

from .summaries import Summary

COHORTS = {
    "warm": "Users with history",
    "cold_user": "New users",
    "cold_item": "New items",
    "both_cold": "New users on new items",
}
_VS_BASELINE = "_vs_baseline"


def _goal(rows: list[Summary], configured: str) -> str:
    """The metric that the run chose by; the config may name another by now."""
    for row in rows:
        if row["metric"] == "rmse" or row["metric"].endswith(_VS_BASELINE):
            return row["metric"].removesuffix(_VS_BASELINE)
    return configured


def comparison_rows(summary: Summary, metric: str) -> dict[str, list[Summary]]:
    """For each cohort, the models from best to worst, with the paired comparisons in words. One case is no cohort."""
    tested = [row for row in summary["metrics"] if row["protocol"] != "live"]
    goal = _goal(tested, metric)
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
        # A run of 0.1.0 has no baseline, and its lift is over all-time best sellers.
        lift = find(row, "lift") if find(row, goal + _VS_BASELINE) else None
        words = {
            "lift": lift and lift["value"],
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
