"""CMF and offsets against implicit and cmfrec: same rank, rounds, penalty and threads."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cmfrec
import numpy as np
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from recmill.core import CMF, Dataset, Offsets, Workspace
from recmill.core.data.splits import Split
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.folds import units_of
from recmill.core.evaluation.trials import Trials
from recmill.core.linalg.matrices import entry_rows, pair_products
from recmill.core.resources import thread_count
from recmill.core.settings import Evaluation, ListOptions
from tests.support.data import generated, paper_movielens, rated_movielens

from .timing import show, timed

ROUNDS, PENALTY, RANKS = 10, 10.0, (32, 50, 64, 128)
PEER = {"niter": ROUNDS, "nthreads": thread_count(), "use_float": True, "precompute_for_predictions": False}


@dataclass(frozen=True)
class Solution:
    """What any of the libraries fits. Each pair is for the users and then the items."""

    factors: Sequence[np.ndarray]
    biases: Sequence[np.ndarray] = ()  # with ratings
    feature_maps: Sequence[np.ndarray] = ()  # with features: columns x rank


def targets(data: Dataset) -> sp.csr_array:
    return data.ratings if data.is_ratings else data.liked


def dense_features(data: Dataset) -> list[np.ndarray]:
    """The users' and the items', as cmfrec takes them."""
    return [side.features.matrix.toarray() for side in (data.users, data.items)]


def loss(data: Dataset, solution: Solution) -> float:
    """The objective that all three libraries minimise."""
    users, items = (np.asarray(factors, np.float64) for factors in solution.factors)
    matrix = targets(data)
    rows = entry_rows(matrix)
    scores = pair_products(users, items, rows, matrix.indices)
    parameters = [users, items, *solution.biases, *solution.feature_maps]
    total = PENALTY * sum(np.sum(np.square(array, dtype=np.float64)) for array in parameters)
    if solution.feature_maps:
        sides = zip(dense_features(data), solution.factors, solution.feature_maps, strict=True)
        total += sum(np.sum((features - factors @ feature_map.T) ** 2) for features, factors, feature_map in sides)
    if data.is_ratings:
        user_bias, item_bias = solution.biases
        errors = matrix.data - matrix.data.mean() - user_bias[rows] - item_bias[matrix.indices] - scores
        return total + np.sum(errors**2)
    # Every cell as a zero of weight 1, and then the liked ones put right: ones of weight 2.
    all_as_zeros = np.sum((users.T @ users) * (items.T @ items))
    return total + all_as_zeros + np.sum(2 * (1 - scores) ** 2 - scores**2)


def active_part(data: Dataset, features: bool) -> Dataset:
    """Only users and items with events, so that every library solves the same problem."""
    matrix = targets(data)
    users = np.flatnonzero(np.diff(matrix.indptr))
    items = np.unique(matrix.indices)
    item_features = data.items.features.matrix[items] if features else None
    user_features = data.users.features.matrix[users] if features else None
    feedback = data.feedback.feedback
    return Dataset.from_matrices(matrix[users][:, items], item_features, user_features, feedback=feedback)


def fit_ours(data: Dataset, rank: int) -> tuple[float, Solution]:
    seconds, model = timed(partial(CMF(rank=rank, regularization=PENALTY, iterations=ROUNDS).fit, data))
    users, items = model.user_factors, model.centred_factors
    biases = [users[:, rank], items[:, -1]] if data.is_ratings else []  # ours are extra columns of the factors
    maps = []
    if data.has_side_information:
        maps = [model.maps[role]["features"][:, :rank] for role in ("user", "item")]
    return seconds, Solution([users[:, :rank], items[:, :rank]], biases, maps)


def fit_cmfrec(data: Dataset, rank: int) -> tuple[float, Solution]:
    settings = {"k": rank, "lambda_": PENALTY, "finalize_chol": False, "center_U": False, "center_I": False, **PEER}
    peer = cmfrec.CMF(**settings) if data.is_ratings else cmfrec.CMF_implicit(**settings, w_user=1.0, w_item=1.0)
    features = dense_features(data) if data.has_side_information else []
    seconds, _ = timed(partial(peer.fit, sp.coo_matrix(targets(data)), *features), 2)
    biases = [peer.user_bias_, peer.item_bias_] if data.is_ratings else []
    maps = [peer.C_, peer.D_] if features else []
    return seconds, Solution([peer.A_, peer.B_], biases, maps)


def fit_implicit(data: Dataset, rank: int) -> tuple[float, Solution]:
    liked = sp.csr_matrix(data.liked)

    def fit() -> AlternatingLeastSquares:
        peer = AlternatingLeastSquares(rank, PENALTY, alpha=2.0, iterations=ROUNDS, random_state=0)
        peer.fit(liked, show_progress=False)
        return peer

    seconds, peer = timed(fit, 2)
    return seconds, Solution([peer.user_factors, peer.item_factors])


def race(name: str, data: Dataset, rank: int) -> dict[str, Any]:
    peers = {"cmfrec": fit_cmfrec}
    if not data.is_ratings and not data.has_side_information:
        peers["implicit"] = fit_implicit
    our_seconds, ours = fit_ours(data, rank)
    row = {"data": name, "features": data.has_side_information, "rank": rank, "ours s": our_seconds}
    peer_losses = []
    with threadpool_limits(1, "blas"):
        for peer, fit in peers.items():
            row[f"{peer} s"], solution = fit(data, rank)
            peer_losses.append(loss(data, solution))
    fastest = min(row[f"{peer} s"] for peer in peers)
    return row | {"ratio": fastest / our_seconds, "loss vs best %": 100 * (loss(data, ours) / min(peer_losses) - 1)}


def speed(size: str) -> None:
    rated = rated_movielens() if size == "ML-1M" else generated(ratings=True)
    liked = paper_movielens() if size == "ML-1M" else generated()
    show("Implicit feedback", [race(size, active_part(liked, False), rank) for rank in RANKS])
    show("Ratings", [race(size, active_part(rated, features), rank) for features in (False, True) for rank in RANKS])


def offsets() -> None:
    data = active_part(rated_movielens(), features=True)
    ours, _ = timed(partial(Offsets(rank=40, regularization=PENALTY).fit, data))
    peer = cmfrec.OMF_explicit(k=40, lambda_=PENALTY, maxiter=800, nthreads=thread_count(), verbose=False)
    theirs, _ = timed(partial(peer.fit, sp.coo_matrix(data.ratings), *dense_features(data)), 1)
    show("Offsets on ML-1M, rank 40", [{"ours s": ours, "OMF_explicit s": theirs, "ratio": theirs / ours}])


def _cmfrec_errors(split: Split, penalty: float, weight: float) -> dict[str, np.ndarray]:
    """Squared errors in each cohort. Held-out rows take part through their attributes, as in ours."""
    train = split.train
    penalties = [5.0, 5.0, penalty, penalty, penalty, penalty]  # the two biases, then A, B, C and D
    peer = cmfrec.CMF(k=40, lambda_=penalties, w_user=weight, w_item=weight, **PEER)
    peer.fit(sp.coo_matrix(train.ratings), *dense_features(train))
    user_bias = peer.user_bias_ * (np.diff(train.ratings.indptr) > 0)
    item_bias = peer.item_bias_ * train.item_has_events
    errors = {}
    for cohort, cases in split.cases.items():
        users = cases.rows[entry_rows(cases.truth)]
        items = cases.truth.indices
        biases = user_bias[users] + item_bias[items]
        predicted = peer.glob_mean_ + biases + np.einsum("ij,ij->i", peer.A_[users], peer.B_[items])
        errors[cohort] = (predicted.clip(1, 5) - cases.truth.data) ** 2
    return errors


def accuracy() -> None:
    """Twelve settings a model, chosen for each cohort on two thirds of the test users and reported on the rest."""
    trials = Trials(rated_movielens(), Evaluation(protocol="ratings", folds=1), ListOptions(), Workspace())
    trials.reserve()
    penalties, weights = (10.0, 15.0, 20.0), (0.3, 1.0, 3.0, 10.0)
    points = [(penalty, weight) for penalty in penalties for weight in weights]
    common = {"rank": 40, "bias_regularization": 5.0}
    grids = {
        "cmf": [Candidate(CMF(**common, regularization=p, user_weight=w, item_weight=w)) for p, w in points],
        "offsets": [Candidate(Offsets(**common, regularization=p, map_regularization=3 * p * w)) for p, w in points],
    }
    trials.run(candidate for grid in grids.values() for candidate in grid)
    with threadpool_limits(1, "blas"):
        peers = [_cmfrec_errors(trials.splits[0], *point) for point in points]
    rows = {name: {"model": name} for name in (*grids, "cmfrec")}
    for cohort in trials.cohorts:
        for name, grid in grids.items():
            squared_errors = trials.sample(trials.best(grid, cohort), cohort, trials.goal, report=True).values
            rows[name][cohort] = np.sqrt(squared_errors.mean())
        cases = trials.splits[0].cases[cohort]
        is_reported = trials.is_reported(units_of(trials.data.users, cases)[entry_rows(cases.truth)])
        best = min(peers, key=lambda errors: errors[cohort][~is_reported].mean())
        rows["cmfrec"][cohort] = np.sqrt(best[cohort][is_reported].mean())
    show("RMSE on the four ML-1M test sets, rank 40", list(rows.values()))


def first_use() -> None:
    program = "import numpy as np; from recmill.core import *; CMF().fit(Dataset.from_matrices(np.eye(99))).recommend()"
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.run, [sys.executable, "-c", program], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        show("A process that fits and recommends", [{"compiling s": timed(run, 1)[0], "cached s": timed(run, 1)[0]}])


PARTS = {
    "als-small": partial(speed, "ML-1M"),
    "als-large": partial(speed, "5M events"),
    "offsets": offsets,
    "rmse": accuracy,
    "first-use": first_use,
}
