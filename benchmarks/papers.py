"""Both papers' ML-1M tables, ours beside the published figures. Settings are the papers' own where they give them."""

from pathlib import Path
from typing import Any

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
# name: kind, then the published MRR@10 and settings for the standard scenario, then those for cold items.
FROLOV: dict[str, tuple[Any, ...]] = {
    "random": ("random", 0.0009, {}, 0.0005, {}),
    "popular": ("popular", 0.0342, {}, 0.0191, {}),
    "sim": ("sim", 0.0044, {}, 0.0233, {}),
    "sgd": ("sgd", 0.0882, {"rank": 1000}, None, {}),
    "fm": ("fm", 0.0826, {"rank": 750}, 0.0155, {"rank": 5}),
    "lce": (
        "lce",
        0.0848,
        {"rank": 150, "alpha": 0.1, "beta": 0.1, "regularization": 30},
        0.0174,
        {"rank": 1, "alpha": 0.9, "beta": 0},
    ),
    "PureSVD": ("pure_svd", 0.0933, {"rank": 30}, 0.0230, {"rank": 100}),
    "HybridSVD": ("hybrid_svd", 0.0979, {"rank": 50, "alpha": 0.9}, 0.0264, {"rank": 5, "alpha": 0.7}),
    "scaled PureSVD": ("pure_svd", 0.1045, {"rank": 75, "scaling": 0.4}, 0.0254, {"rank": 30, "scaling": 0.6}),
    "scaled HybridSVD": (
        "hybrid_svd",
        0.1050,
        {"rank": 100, "alpha": 0.7, "scaling": 0.4},
        0.0280,
        {"rank": 5, "alpha": 0.7, "scaling": 0.6},
    ),
}


def _estimate(trials: Trials, candidate: Candidate, cohort: str, metric: str, k: int | None) -> metrics.Estimate:
    sample = trials.sample(candidate, cohort, (metric, k), report=True)
    return metrics.estimate(sample.values, sample.units)


def frolov() -> None:
    data, figure = paper_movielens(), Figure(figsize=(13, 7), layout="constrained")
    scenarios = (("holdout", "warm", slice(1, 3)), ("cold_items", "cold_item", slice(3, 5)))
    for plots, (protocol, cohort, part) in zip(figure.subplots(2, 3), scenarios, strict=True):
        trials, rows = Trials(data, Evaluation(protocol=protocol, folds=5, k=LENGTHS), ListOptions(), Workspace()), []
        for colour, (name, entry) in enumerate(FROLOV.items()):
            published, settings = entry[part]
            if published is None:
                continue
            candidate = Candidate(parse_model({"kind": entry[0], "cold_start": "paper", **settings}, name))
            trials.run([candidate])
            ours, lengths = _estimate(trials, candidate, cohort, "mrr", 10), sorted(LENGTHS)
            rows.append(
                {
                    "model": name,
                    "published": published,
                    "ours": ours.value,
                    "+-": ours.interval[1] - ours.value,
                    "difference": ours.value - published,
                }
            )
            curves = [
                [_estimate(trials, candidate, cohort, metric, k).value for k in lengths]
                for metric in ("mrr", "hit_rate")
            ]
            curves.append([trials.coverage(candidate, cohort, k) for k in lengths])
            for plot, title, curve in zip(plots, ("MRR", "hit rate", "coverage"), curves, strict=True):
                plot.plot(lengths, curve, marker=".", label=name, color=f"C{colour}")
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
        trials.run(grid := [Candidate(model.but(regularization=penalty)) for penalty in (5.0, 10.0, 15.0, 25.0)])
        squares, order = (
            _estimate(trials, trials.best(grid, cohort), cohort, *key).value
            for key in (("rmse", None), ("rating_ndcg", 5))
        )
        rows.append(
            {
                "model": name,
                "test set": cohort,
                "published RMSE": rmse,
                "our RMSE": squares**0.5,
                "published NDCG@5": ndcg,
                "our NDCG@5": order,
            }
        )
    train, warm = trials.splits[0].train.ratings, trials.splits[0].cases["warm"].truth
    means = column_counts(train, train.data) / np.maximum(column_counts(train), 1)
    order = metrics.rating_ndcg(warm, means[warm.indices])[row_counts(warm) >= 5].mean()
    show(
        "Cortes, rank 40",
        [*rows, {"model": "best mean rating", "test set": "warm", "published NDCG@5": 0.7862, "our NDCG@5": order}],
    )


PARTS = {"paper-hybridsvd": frolov, "paper-cmf": cortes}
