"""CMF and offsets against implicit and cmfrec: same rank, rounds, penalty and threads."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import cmfrec
import numpy as np
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from recmill.core import CMF, Dataset, Offsets, Workspace
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.folds import units_of
from recmill.core.evaluation.splits import Split
from recmill.core.evaluation.trials import Trials
from recmill.core.linalg.matrices import entry_rows, pair_products
from recmill.core.resources import thread_count
from recmill.core.settings import Evaluation, ListOptions
from tests.support.data import generated, paper_movielens, rated_movielens

from .timing import show, timed

ROUNDS, PENALTY, RANKS = 10, 10.0, (32, 50, 64, 128)
PEER = {"niter": ROUNDS, "nthreads": thread_count(), "use_float": True, "precompute_for_predictions": False}


def loss(data: Dataset, users: np.ndarray, items: np.ndarray, biases: Any = None, sides: Any = ()) -> float:
    """The common objective. `sides` pairs each feature matrix with its side's factors and its map."""
    users, items = np.asarray(users, np.float64), np.asarray(items, np.float64)
    matrix = data.ratings if data.is_ratings else data.liked
    rows = entry_rows(matrix)
    scores = pair_products(users, items, rows, matrix.indices)
    parameters = [users, items, *(biases or ()), *(mapping for _, _, mapping in sides)]
    total = PENALTY * sum(np.sum(np.square(part, dtype=np.float64)) for part in parameters)
    total += sum(np.sum((features - factors @ mapping.T) ** 2) for features, factors, mapping in sides)
    if biases:
        return total + np.sum(
            (matrix.data - matrix.data.mean() - biases[0][rows] - biases[1][matrix.indices] - scores) ** 2
        )
    return total + np.sum((users.T @ users) * (items.T @ items)) + np.sum(2 * (1 - scores) ** 2 - scores**2)


def active_part(data: Dataset, features: bool) -> Dataset:
    """Only users and items with events, so that every library solves the same problem."""
    matrix = data.ratings if data.is_ratings else data.liked
    users, items = np.flatnonzero(np.diff(matrix.indptr)), np.unique(matrix.indices)
    sides = (data.items.features.matrix[items], data.users.features.matrix[users]) if features else (None, None)
    return Dataset.from_matrices(matrix[users][:, items], *sides, feedback=data.feedback.feedback)


def race(name: str, data: Dataset, rank: int) -> dict[str, Any]:
    ratings, features = data.is_ratings, data.has_side_information
    matrix = sp.coo_matrix(data.ratings if ratings else data.liked)
    sides = [side.features.matrix.toarray() for side in (data.users, data.items)] if features else []
    ours, model = timed(partial(CMF(rank=rank, regularization=PENALTY, iterations=ROUNDS).fit, data))
    users, items = model.user_factors, model.centred_factors
    factors = users[:, :rank], items[:, :rank]
    maps = [model.maps[role]["features"][:, :rank] for role in ("user", "item")] if features else []
    our_loss = loss(
        data, *factors, ratings and (users[:, rank], items[:, -1]), list(zip(sides, factors, maps, strict=False))
    )
    row = {"data": name, "features": features, "rank": rank, "ours s": ours}
    with threadpool_limits(1, "blas"):
        settings = {"k": rank, "lambda_": PENALTY, "finalize_chol": False, "center_U": False, "center_I": False, **PEER}
        peer = cmfrec.CMF(**settings) if ratings else cmfrec.CMF_implicit(**settings, w_user=1.0, w_item=1.0)
        row["cmfrec s"], _ = timed(partial(peer.fit, matrix, *sides), 2)
        theirs = list(zip(sides, (peer.A_, peer.B_), (peer.C_, peer.D_), strict=False))
        losses = [loss(data, peer.A_, peer.B_, ratings and (peer.user_bias_, peer.item_bias_), theirs)]
        if not ratings and not features:

            def fit_implicit() -> Any:
                als = AlternatingLeastSquares(rank, PENALTY, alpha=2.0, iterations=ROUNDS, random_state=0)
                als.fit(rows, show_progress=False)
                return als

            rows = matrix.tocsr()
            row["implicit s"], als = timed(fit_implicit, 2)
            losses.append(loss(data, als.user_factors, als.item_factors))
    fastest = min(row["cmfrec s"], row.get("implicit s", np.inf))
    return row | {"ratio": fastest / ours, "loss vs best %": 100 * (our_loss / min(losses) - 1)}


def speed(size: str) -> None:
    rated = rated_movielens() if size == "ML-1M" else generated(ratings=True)
    liked = paper_movielens() if size == "ML-1M" else generated()
    show("Implicit feedback", [race(size, active_part(liked, False), rank) for rank in RANKS])
    show("Ratings", [race(size, active_part(rated, features), rank) for features in (False, True) for rank in RANKS])


def offsets() -> None:
    data = active_part(rated_movielens(), features=True)
    ours, _ = timed(partial(Offsets(rank=40, regularization=PENALTY).fit, data))
    peer = cmfrec.OMF_explicit(k=40, lambda_=PENALTY, maxiter=800, nthreads=thread_count(), verbose=False)
    sides = [side.features.matrix.toarray() for side in (data.users, data.items)]
    theirs, _ = timed(partial(peer.fit, sp.coo_matrix(data.ratings), *sides), 1)
    show("Offsets on ML-1M, rank 40", [{"ours s": ours, "OMF_explicit s": theirs, "ratio": theirs / ours}])


def _cmfrec_errors(split: Split, penalty: float, weight: float) -> dict[str, np.ndarray]:
    """Squared errors in each cohort. Held-out rows take part through their attributes, as in ours."""
    train = split.train
    sides = [side.features.matrix.toarray() for side in (train.users, train.items)]
    peer = cmfrec.CMF(k=40, lambda_=[5.0, 5.0, *[penalty] * 4], w_user=weight, w_item=weight, **PEER).fit(
        sp.coo_matrix(train.ratings), *sides
    )
    errors = {}
    for cohort, cases in split.cases.items():
        users, items = cases.rows[entry_rows(cases.truth)], cases.truth.indices
        biases = (
            peer.user_bias_[users] * (np.diff(train.ratings.indptr) > 0)[users]
            + (peer.item_bias_ * train.item_has_events)[items]
        )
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
    rows = [{"model": name} for name in (*grids, "cmfrec")]
    for cohort in trials.cohorts:
        for row, grid in zip(rows, grids.values(), strict=False):
            row[cohort] = np.sqrt(
                trials.sample(trials.best(grid, cohort), cohort, trials.goal, report=True).values.mean()
            )
        cases = trials.splits[0].cases[cohort]
        reported = trials.is_reported(units_of(trials.data.users, cases)[entry_rows(cases.truth)])
        best = min(peers, key=lambda errors: errors[cohort][~reported].mean())
        rows[-1][cohort] = np.sqrt(best[cohort][reported].mean())
    show("RMSE on the four ML-1M test sets, rank 40", rows)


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
