"""Both papers' ML-1M tables, ours beside the published figures. Settings are the papers' own where they give them."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from recmill.core import CMF, Offsets, Workspace
from recmill.core.evaluation import metrics
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.trials import Trials
from recmill.core.linalg.matrices import column_counts, row_counts
from recmill.core.models.registry import parse_model
from recmill.core.settings import Evaluation, ListOptions
from tests.support.data import paper_movielens, rated_movielens

from .timing import show

LENGTHS = (10, 1, 3, 5, 20, 30)
KINDS = {
    "PureSVD": "pure_svd",
    "HybridSVD": "hybrid_svd",
    "scaled PureSVD": "pure_svd",
    "scaled HybridSVD": "hybrid_svd",
}  # any other model's name is its kind
# For each model, the published MRR@10 and the settings.
STANDARD = {
    "random": (0.0009, {}),
    "popular": (0.0342, {}),
    "sim": (0.0044, {}),
    "sgd": (0.0882, {"rank": 1000}),
    "fm": (0.0826, {"rank": 750}),
    "lce": (0.0848, {"rank": 150, "alpha": 0.1, "beta": 0.1, "regularization": 30}),
    "PureSVD": (0.0933, {"rank": 30}),
    "HybridSVD": (0.0979, {"rank": 50, "alpha": 0.9}),
    "scaled PureSVD": (0.1045, {"rank": 75, "scaling": 0.4}),
    "scaled HybridSVD": (0.1050, {"rank": 100, "alpha": 0.7, "scaling": 0.4}),
}
COLD_ITEMS = {
    "random": (0.0005, {}),
    "popular": (0.0191, {}),
    "sim": (0.0233, {}),
    "fm": (0.0155, {"rank": 5}),
    "lce": (0.0174, {"rank": 1, "alpha": 0.9, "beta": 0}),
    "PureSVD": (0.0230, {"rank": 100}),
    "HybridSVD": (0.0264, {"rank": 5, "alpha": 0.7}),
    "scaled PureSVD": (0.0254, {"rank": 30, "scaling": 0.6}),
    "scaled HybridSVD": (0.0280, {"rank": 5, "alpha": 0.7, "scaling": 0.6}),
}


def _estimate(trials: Trials, candidate: Candidate, cohort: str, metric: str, k: int | None) -> metrics.Estimate:
    sample = trials.sample(candidate, cohort, (metric, k), report=True)
    return metrics.estimate(sample.values, sample.units)


def _curves(trials: Trials, candidate: Candidate, cohort: str) -> dict[str, list[float]]:
    """Each measure against the length of the list."""
    lengths = sorted(LENGTHS)
    return {
        "MRR": [_estimate(trials, candidate, cohort, "mrr", k).value for k in lengths],
        "hit rate": [_estimate(trials, candidate, cohort, "hit_rate", k).value for k in lengths],
        "coverage": [trials.coverage(candidate, cohort, k) for k in lengths],
    }


def frolov() -> None:
    data = paper_movielens()
    figure = Figure(figsize=(13, 7), layout="constrained")
    colours = {name: f"C{number}" for number, name in enumerate(STANDARD)}
    scenarios = (("holdout", "warm", STANDARD), ("cold_items", "cold_item", COLD_ITEMS))
    for plots, (protocol, cohort, models) in zip(figure.subplots(2, 3), scenarios, strict=True):
        trials = Trials(data, Evaluation(protocol=protocol, folds=5, k=LENGTHS), ListOptions(), Workspace())
        rows = []
        for name, (published, settings) in models.items():
            section = {"kind": KINDS.get(name, name), "cold_start": "paper", **settings}
            candidate = Candidate(parse_model(section, name))
            trials.run([candidate])
            ours = _estimate(trials, candidate, cohort, "mrr", 10)
            rows.append(
                {
                    "model": name,
                    "published": published,
                    "ours": ours.value,
                    "+-": ours.interval[1] - ours.value,
                    "difference": ours.value - published,
                }
            )
            for plot, (title, curve) in zip(plots, _curves(trials, candidate, cohort).items(), strict=True):
                plot.plot(sorted(LENGTHS), curve, marker=".", label=name, color=colours[name])
                plot.set(xlabel="n", title=f"{title}, {protocol}")
        show(f"Frolov and Oseledets, MRR@10, {protocol}, five folds", rows)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    path = Path(__file__).parent / "output" / "hybridsvd.png"
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
    print(f"Plots: {path}")


def cortes() -> None:
    """The paper's penalties do not carry over to ALS, so ours are chosen on users that the table leaves out."""
    data = rated_movielens()
    trials = Trials(data, Evaluation(protocol="ratings", folds=1), ListOptions(), Workspace())
    trials.reserve()
    only_users = {"feature_weights": dict.fromkeys(data.items.features.names, 0.0)}
    table = [
        ("plain MF", "warm", 0.865, 0.8166, CMF(rank=40, user_weight=0, item_weight=0)),
        ("offsets, both sides' attributes", "warm", 0.8728, 0.8072, Offsets(rank=40)),
        ("offsets, user attributes", "cold_user", 0.9804, 0.7414, Offsets(rank=40, **only_users)),
    ]
    rows = []
    for name, cohort, rmse, ndcg, model in table:
        grid = [Candidate(model.but(regularization=penalty)) for penalty in (5.0, 10.0, 15.0, 25.0)]
        trials.run(grid)
        best = trials.best(grid, cohort)
        rows.append(
            {
                "model": name,
                "test set": cohort,
                "published RMSE": rmse,
                "our RMSE": _estimate(trials, best, cohort, "rmse", None).value ** 0.5,
                "published NDCG@5": ndcg,
                "our NDCG@5": _estimate(trials, best, cohort, "rating_ndcg", 5).value,
            }
        )
    train = trials.splits[0].train.ratings
    test = trials.splits[0].cases["warm"].truth
    item_means = column_counts(train, train.data) / np.maximum(column_counts(train), 1)
    ndcg = metrics.rating_ndcg(test, item_means[test.indices])[row_counts(test) >= 5].mean()
    rows.append({"model": "best mean rating", "test set": "warm", "published NDCG@5": 0.7862, "our NDCG@5": ndcg})
    show("Cortes, rank 40", rows)


PARTS = {"paper-hybridsvd": frolov, "paper-cmf": cortes}
