"""What each scorer adds to a ranker: how much its lists lose when the scorer's inputs are held at their means.

The candidates stay the same, and the network is not trained again. Scorers that could stand in for each other
therefore each show more than leaving one out for good would lose.
"""

import numpy as np

from ..data.splits import Cases
from ..linalg.matrices import Array, row_counts
from ..ranking.two_stage import TwoStage
from ..recommend.recommender import Recommender
from ..recommend.sources import HISTORY
from . import metrics

FROM = "_from_"  # in a metric's name, before the scorer's


def losses_by_scorer(recommender: Recommender, cases: Cases, metric: str, k: int, one_truth: bool) -> dict[str, Array]:
    """For each scorer, the loss in each case. Empty unless the warm model is a ranker."""
    scores = recommender.tiers(cases.rows)[HISTORY]
    if not isinstance(scores, TwoStage) or scores.network is None or not len(cases.rows):
        return {}
    network = scores.network
    scorers = np.array([name.split()[0].removesuffix(":") for name in network.names])
    names = list(dict.fromkeys(scorers.tolist()))
    networks = [network, *(network.ignoring(scorers == name) for name in names)]
    whole, *without = (
        metrics.ranking_metric(metric, metrics.hits(lists, cases.truth), row_counts(cases.truth), one_truth)
        for lists in scores.lists_by_network(networks, k, recommender.limits(cases.rows))
    )
    return {name: whole - values for name, values in zip(names, without, strict=True)}
