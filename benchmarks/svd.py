"""HybridSVD against the paper's recipe, PureSVD against SciPy, and the ranker against implicit."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse.linalg import LinearOperator, svds
from sksparse.cholmod import analyze
from threadpoolctl import threadpool_limits

from recmill.core import Dataset, HybridSVD, PureSVD, Workspace
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.trials import Trials
from recmill.core.settings import Evaluation, ListOptions
from tests.support.data import generated, paper_movielens

from .timing import show, timed


class PaperRecipe:
    """Explicit similarity, CHOLMOD with one symbolic analysis, then SciPy's `svds`, in float64."""

    def __init__(self, data: Dataset) -> None:
        features = sp.csr_matrix(data.items.features.matrix, dtype=np.float64)
        self.common = features @ features.T
        self.common /= self.common.max()
        self.common.setdiag(1)
        self.liked = sp.csr_matrix(data.liked, dtype=np.float64)
        self.factor = analyze(self.common.tocsc())

    def fit(self, rank: int, alpha: float, scaling: float) -> tuple[np.ndarray, np.ndarray]:
        """V_l and V_r."""
        self.factor.cholesky_inplace((alpha * self.common).tocsc(), beta=1 - alpha)
        lower = self.factor.L()
        order = self.factor.P()
        norms = np.sqrt(np.asarray(self.liked.power(2).sum(axis=0)).ravel())
        scaled = (self.liked @ sp.diags(np.where(norms > 0, norms, 1) ** (scaling - 1)))[:, order].tocsr()
        operator = LinearOperator(scaled.shape, lambda x: scaled @ (lower @ x), lambda y: lower.T @ (scaled.T @ y))
        vectors = svds(operator, rank, return_singular_vectors="vh", rng=0)[2].T
        left = self.factor.apply_Pt(self.factor.solve_Lt(vectors, use_LDLt_decomposition=False))
        return left, self.factor.apply_Pt(lower @ vectors)


def _paper_fit(data: Dataset, rank: int) -> tuple[np.ndarray, np.ndarray]:
    return PaperRecipe(data).fit(rank, alpha=0.7, scaling=0.4)


def _share_in_common(data: Dataset, model: Any, left: np.ndarray, right: np.ndarray) -> float:
    """Of our top 10 and that of the paper's factors, for about 5,000 users."""
    users = np.arange(0, len(data.users), len(data.users) // 5000)
    histories = data.liked[users]
    scores = (histories @ right) @ left.T - 1e9 * histories.toarray()
    theirs = np.argpartition(-scores, 10)[:, :10]
    lists = model.recommend(10, users=data.users.ids.take(users).to_pylist())
    ours = data.items.find(lists.item_id.tolist(), "items").reshape(-1, 10)
    return (ours[:, :, None] == theirs[:, None, :]).any(axis=2).mean()


def _implicit_ranking_seconds(data: Dataset, model: Any, rank: int) -> float:
    """With our factors, and whichever is quicker of one BLAS thread and all."""
    peer = AlternatingLeastSquares(factors=rank)
    peer.user_factors = model.user_factors
    peer.item_factors = model.item_factors
    liked = sp.csr_matrix(data.liked)
    seconds = []
    for threads in (1, None):
        with threadpool_limits(threads, "blas"):
            seconds.append(timed(partial(peer.recommend, np.arange(liked.shape[0]), liked, N=10))[0])
    return min(seconds)


def hybrid() -> None:
    rows, ranking = [], []
    for name, data, rank in (("ML-1M", paper_movielens(), 100), ("5M events", generated(), 200)):
        case = {"data": name, "rank": rank}
        ours, model = timed(partial(HybridSVD(rank=rank, alpha=0.7, scaling=0.4).fit, data), 4)
        theirs, (left, right) = timed(partial(_paper_fit, data, rank), 2)
        equal = _share_in_common(data, model, left, right)
        rows.append(case | {"ours s": ours, "paper s": theirs, "ratio": theirs / ours, "equal": equal})

        ours, _ = timed(partial(model.recommend, 10), 5)
        theirs = _implicit_ranking_seconds(data, model, rank)
        ranking.append(case | {"ours s": ours, "implicit s": theirs, "ratio": theirs / ours})
    show("HybridSVD fit against the paper's recipe; `equal` is the share of top-10 items in common", rows)
    show("Top 10 for every user from the same factors (ours includes fold-in and the DataFrame)", ranking)


def search() -> None:
    data = paper_movielens()
    grid = [(alpha, scaling) for alpha in (0.1, 0.3, 0.5, 0.7, 0.9) for scaling in (0.2, 0.4, 0.6)]

    def our_search() -> None:
        models = [HybridSVD(rank=r, alpha=a, scaling=d) for a, d in grid for r in (5, 10, 30, 50, 75, 100, 150, 200)]
        plan = Evaluation(protocol="holdout", folds=1)
        Trials(data, plan, ListOptions(), Workspace()).run([Candidate(model) for model in models])

    def their_fits() -> None:
        recipe = PaperRecipe(data)
        for alpha, scaling in grid:
            recipe.fit(200, alpha, scaling)

    ours, _ = timed(our_search, 2)
    theirs, _ = timed(their_fits, 1)
    row = {"ours s": ours, "paper s": theirs, "ratio": theirs / ours}
    show("ML-1M, 15 fits at rank 200 (ours also scores 8 ranks of each)", [row])


def pure() -> None:
    data = generated()
    rows = []
    for rank in (50, 200, 1000):
        ours, model = timed(partial(PureSVD(rank=rank).fit, data), 2)
        row = {"rank": rank, "ours s": ours}
        # ARPACK's tolerance is squared before use; these give both solvers our relative residual of 1e-3.
        for solver, tolerance in (("arpack", 1e-3**0.5), ("propack", 1e-3)):
            solve = partial(svds, data.liked, rank, tol=tolerance, solver=solver, rng=0, maxiter=max(10 * rank, 1000))
            row[f"{solver} s"], (_, values, _) = timed(solve, 1)
            row[f"{solver} gap"] = np.abs(np.sort(values)[::-1] / model.singular_values - 1).max()
        rows.append(row | {"ratio": min(row["arpack s"], row["propack s"]) / ours})
    show("PureSVD on 5M events, all in float32; `gap` is the largest relative difference in singular values", rows)


PARTS = {"hybrid-svd": hybrid, "svd-search": search, "pure-svd": pure}
