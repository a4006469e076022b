import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from recmill.core import Dataset, HybridSVD, InputError, PureSVD, Workspace
from recmill.core.linalg import cholesky
from recmill.core.models.similarity import Recipe, Similarity, expanded


def problem(users, items, seed=0):
    random = np.random.default_rng(seed)
    tastes = random.random((users, 6)) ** 3 @ random.random((6, items)) ** 3
    interactions = (random.random((users, items)) < tastes / 2).astype(float)
    return (
        interactions,
        (random.random((items, 12)) < 0.2).astype(float),
        (random.random((users, 7)) < 0.3).astype(float),
    )


def similarity(features, weight):
    common = features @ features.T / (features @ features.T).max()
    np.fill_diagonal(common, 1)
    return (1 - weight) * np.eye(len(common)) + weight * common


def paper(interactions, item_similarity, user_similarity, rank, scaling):
    """V_l, V_r, U and Sigma by the paper's equations, dense and in float64."""
    norms = np.linalg.norm(interactions, axis=0)
    scaled = interactions * np.where(norms > 0, norms, 1) ** (scaling - 1)
    item_root, user_root = np.linalg.cholesky(item_similarity), np.linalg.cholesky(user_similarity)
    left, sigma, right = np.linalg.svd(user_root.T @ scaled @ item_root, full_matrices=False)
    right = right[:rank].T
    return (
        np.linalg.solve(item_root.T, right),
        item_root @ right,
        np.linalg.solve(user_root.T, left[:, :rank]),
        sigma[:rank],
    )


def scores(model):
    return model.user_factors @ model.item_factors.T


@pytest.mark.parametrize("factorization", ["cholesky", "features"])
@pytest.mark.parametrize("shape", [(60, 40), (30, 50), (700, 600), (550, 800)], ids=str)
@pytest.mark.parametrize(("alpha", "beta", "scaling"), [(0.7, 0.0, 0.4), (0.5, 0.6, 1.0)])
def test_both_roots_agree_with_the_paper(factorization, shape, alpha, beta, scaling):
    interactions, items, users = problem(*shape)
    interactions[0], interactions[:, 0] = 1, 1  # so that no one is cold
    model = HybridSVD(rank=8, alpha=alpha, beta=beta, scaling=scaling, factorization=factorization)
    fitted = model.fit(Dataset.from_matrices(interactions, items, users))
    left, right, _, sigma = paper(interactions, similarity(items, alpha), similarity(users, beta), 8, scaling)
    np.testing.assert_allclose(fitted.singular_values, sigma, rtol=1e-4)
    np.testing.assert_allclose(scores(fitted), interactions @ right @ left.T, atol=3e-3)


def test_the_papers_cold_start_maps():
    interactions, items, users = problem(60, 40)
    interactions[:, 0], interactions[0] = 0, 0
    items[0, :3] = users[0, :2] = 1
    fitted = HybridSVD(rank=5, alpha=0.6, beta=0.3, scaling=0.5, cold_start="paper").fit(
        Dataset.from_matrices(interactions, items, users)
    )
    left, right, user_left, sigma = paper(interactions, similarity(items, 0.6), similarity(users, 0.3), 5, 0.5)
    audience = user_left * sigma @ np.linalg.lstsq(items.T @ right, items[0])[0]
    assert fitted.audiences(5, items=[0]).user_id.tolist() == np.argsort(-audience)[:5].tolist()
    taste = left * sigma @ np.linalg.lstsq(users.T @ similarity(users, 0.3) @ user_left, users[0])[0]
    np.testing.assert_allclose(scores(fitted)[0, 1:], taste[1:], atol=1e-4)


def test_a_similar_item_outranks_an_unrelated_one_where_pure_svd_ties():
    # After the paper's Table 1. The newcomer has items 0, 3 and 4, and item 4 is like item 2.
    interactions, features = (
        np.array([[1, 0, 1, 1, 0], [1, 1, 0, 1, 0], [1, 0, 0, 1, 0]]),
        np.array([[0, 0, 1, 0, 1]]).T,
    )
    data, newcomer = (Dataset.from_matrices(rows, features) for rows in (interactions, np.array([[1, 0, 0, 1, 1]])))
    pure, hybrid = (scores(model.fit(data).on(newcomer))[0] for model in (PureSVD(rank=2), HybridSVD(rank=2)))
    assert pure[2] == pytest.approx(pure[1], abs=1e-6)
    assert hybrid[2] > hybrid[1] + 0.1


def test_a_lower_rank_is_a_truncation():
    data, settings = Dataset.from_matrices(*problem(80, 50)), HybridSVD(rank=4, cold_start="paper")
    np.testing.assert_allclose(
        scores(settings.but(rank=20).fit(data).variant(settings)), scores(settings.fit(data)), atol=1e-4
    )


def _awkward():
    random = np.random.default_rng(0)
    sparse = (random.random((900, 700)) < 0.02).astype(float)
    outlier = sparse.copy()
    outlier[0, 0] = 80_995
    return {
        "one cell": (np.ones((1, 1)), 5),
        "rank above the size": ((random.random((10, 10)) < 0.4).astype(float), 100),
        "rank 5 in a large matrix": (np.kron(np.diag(np.arange(1.0, 6)), np.ones((150, 140))), 40),
        "identity": (np.eye(800), 30),
        "many identical parts": (sp.block_diag([sp.csr_array(np.ones((3, 20)))] * 40 + [sparse * 0.7]).toarray(), 50),
        "a huge value": (outlier, 20),
        "a flat spectrum, which needs restarts": (np.diag(np.linspace(1, 1.3, 2500)), 60),
    }


@pytest.mark.parametrize("name", _awkward())
def test_the_solver_on_awkward_spectra(name):
    matrix, rank = _awkward()[name]
    fitted = PureSVD(rank=rank).fit(Dataset.from_matrices(matrix))
    expected = np.sort(matrix.diagonal())[::-1] if "flat" in name else np.linalg.svd(matrix, compute_uv=False)
    expected = expected[:rank][expected[:rank] > 1e-6 * expected[0]]
    np.testing.assert_allclose(fitted.singular_values, expected, rtol=1e-3)
    np.testing.assert_allclose(fitted.right.T @ fitted.right, np.eye(len(expected)), atol=1e-3)


def test_a_user_outside_the_factors_gets_popular_items_not_rounding_noise():
    interactions = sp.block_diag([sp.csr_array(problem(700, 600)[0]), np.ones((1, 1))])
    assert set(PureSVD(rank=8).fit(Dataset.from_matrices(interactions)).recommend(users=[700]).source) == {"popular"}


@pytest.mark.parametrize("measure", ["common_neighbours", "cosine", "jaccard"])
def test_measures_and_pruning(measure):
    features = problem(5, 30)[1]
    features[:, 0] += features.sum(axis=1) == 0
    common, sizes = features @ features.T, features.sum(axis=1)
    divisors = {
        "common_neighbours": common.max(),
        "cosine": np.sqrt(np.outer(sizes, sizes)),
        "jaccard": sizes[:, None] + sizes - common,
    }
    expected = common / divisors[measure] * (1 - np.eye(30))
    side = Dataset.from_matrices(np.ones((1, 30)), features).items
    np.testing.assert_allclose(expanded(side.features, Recipe(measure)).toarray(), expected, atol=1e-6)
    np.testing.assert_allclose(
        expanded(side.features, Recipe(measure, threshold=0.5)).toarray(), expected * (expected > 0.4999), atol=1e-6
    )
    nearest = expanded(side.features, Recipe(measure, neighbours=3)).toarray()
    np.testing.assert_allclose(np.sort(nearest)[:, -3:], np.sort(expected)[:, -3:], atol=1e-6)
    assert np.array_equal(nearest, nearest.T)
    assert np.count_nonzero(nearest) <= 2 * 3 * 30


def chain(**more):
    events = pd.DataFrame({"user_id": [1, 1, 2, 2], "item_id": list("abbc")})
    links = pd.DataFrame({"left": list("abbc"), "right": list("bacc"), "weight": [0.9, 0.2, None, 5]})
    return Dataset.from_frames(events, item_similarity=links, **more)


def test_a_supplied_table_is_mirrored_normalised_and_averaged_with_features():
    data = chain(
        items=pd.DataFrame({"item_id": list("abc"), "brand": list("xyx")}), item_features={"brand": "category"}
    )
    links = np.array([[0, 0.9, 0], [0.9, 0, 1], [0, 1, 0]])
    links /= np.sqrt(np.outer(links.sum(axis=0), links.sum(axis=0)))
    expected = np.eye(3) + 0.8 * (links + np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0]])) / 2
    for factorization in ("cholesky", "features"):
        root = Similarity(data.items, Recipe(factorization=factorization)).root(0.8).toarray()
        np.testing.assert_allclose(root @ root.T, expected, atol=1e-6)


def test_an_unsafe_alpha_names_the_largest_safe_one():
    data = Dataset.from_matrices(np.eye(3), item_similarity=np.array([[0, 0.9, 0], [0.9, 0, 0.9], [0, 0.9, 0]]))
    with pytest.raises(InputError, match="0.786"):
        HybridSVD(alpha=0.9).fit(data)
    assert len(HybridSVD(alpha=0.78).fit(data).recommend())


def test_one_analysis_serves_every_alpha_and_lasts_while_the_pattern_does(tmp_path):
    interactions, items, _ = problem(60, 40)

    def analyses(features):
        data, workspace = Dataset.from_matrices(interactions, features), Workspace(tmp_path)
        for alpha in (0.2, 0.7):
            fitted = HybridSVD(rank=5, alpha=alpha, factorization="cholesky").fit(data, workspace)
            np.testing.assert_allclose(scores(fitted), scores(HybridSVD(rank=5, alpha=alpha).fit(data)), atol=1e-4)
        return [found.analysis.reused for found in workspace.similarities()]

    assert [analyses(features) for features in (items, items * np.arange(1, 13), items[::-1])] == [
        [False],
        [True],
        [False],
    ]


def test_a_brand_shared_by_50000_items():
    items = pd.DataFrame({"item_id": range(50_010), "brand": ["unknown"] * 50_000 + ["acme"] * 10})
    events = pd.DataFrame({"user_id": np.arange(3000) % 500, "item_id": np.arange(3000) * 13 % 2000})
    data = Dataset.from_frames(events, items=items, item_features={"brand": "category"})
    assert len(HybridSVD(rank=4).fit(data).recommend()) == 5000
    with pytest.raises(InputError, match="50,000 rows share 'brand: unknown'"):
        HybridSVD(factorization="cholesky").fit(data)


def test_a_factor_that_would_fill_memory_is_refused_first(monkeypatch):
    data = Dataset.from_matrices(
        np.ones((1, 3000)), item_similarity=sp.random_array((3000, 3000), density=0.003, rng=0) / 100
    )
    monkeypatch.setenv("RECMILL_MEMORY_GB", "0.01")
    with pytest.raises(InputError, match="Cholesky factor"):
        HybridSVD(rank=1).fit(data)


def test_without_cholmod_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(cholesky, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="`cholmod` extra"):
        HybridSVD().fit(chain())
