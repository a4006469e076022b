"""HybridSVD against the paper's recipe, PureSVD against SciPy, and the ranker against implicit."""

from functools import partial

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
        self.liked, self.factor = sp.csr_matrix(data.liked, dtype=np.float64), analyze(self.common.tocsc())

    def fit(self, rank: int, alpha: float, scaling: float) -> tuple[np.ndarray, np.ndarray]:
        """V_l and V_r."""
        self.factor.cholesky_inplace((alpha * self.common).tocsc(), beta=1 - alpha)
        lower, order = self.factor.L(), self.factor.P()
        norms = np.sqrt(np.asarray(self.liked.power(2).sum(axis=0)).ravel())
        scaled = (self.liked @ sp.diags(np.where(norms > 0, norms, 1) ** (scaling - 1)))[:, order].tocsr()
        operator = LinearOperator(scaled.shape, lambda x: scaled @ (lower @ x), lambda y: lower.T @ (scaled.T @ y))
        vectors = svds(operator, rank, return_singular_vectors="vh", rng=0)[2].T
        left = self.factor.apply_Pt(self.factor.solve_Lt(vectors, use_LDLt_decomposition=False))
        return left, self.factor.apply_Pt(lower @ vectors)


def hybrid() -> None:
    rows, ranking = [], []
    for name, data, rank in (("ML-1M", paper_movielens(), 100), ("5M events", generated(), 200)):
        settings = HybridSVD(rank=rank, alpha=0.7, scaling=0.4)
        ours, model = timed(partial(settings.fit, data), 4)
        theirs, (left, right) = timed(lambda: PaperRecipe(data).fit(rank, 0.7, 0.4), 2)  # noqa: B023
        users = np.arange(0, len(data.users), len(data.users) // 5000)
        scores = (data.liked[users] @ right) @ left.T - 1e9 * data.liked[users].toarray()
        expected = np.argpartition(-scores, 10)[:, :10]
        found = model.recommend(10, users=data.users.ids.take(users).to_pylist())
        found = data.items.find(found.item_id.tolist(), "items").reshape(-1, 10)
        equal = (found[:, :, None] == expected[:, None, :]).any(axis=2).mean()
        rows.append(
            {"data": name, "rank": rank, "ours s": ours, "paper s": theirs, "ratio": theirs / ours, "equal": equal}
        )

        peer, liked = AlternatingLeastSquares(factors=rank), sp.csr_matrix(data.liked)
        peer.user_factors, peer.item_factors = model.user_factors, model.item_factors
        ours, _ = timed(partial(model.recommend, 10), 5)
        theirs = np.inf
        for threads in (1, None):
            with threadpool_limits(threads, "blas"):
                theirs = min(theirs, timed(partial(peer.recommend, np.arange(liked.shape[0]), liked, N=10))[0])
        ranking.append({"data": name, "rank": rank, "ours s": ours, "implicit s": theirs, "ratio": theirs / ours})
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

    ours, theirs = timed(our_search, 2)[0], timed(their_fits, 1)[0]
    row = {"ours s": ours, "paper s": theirs, "ratio": theirs / ours}
    show("ML-1M, 15 fits at rank 200 (ours also scores 8 ranks of each)", [row])


def pure() -> None:
    data, rows = generated(), []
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
