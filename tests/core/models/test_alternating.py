"""CMF and offsets against their objectives, written out densely."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

from recmill.core import CMF, Dataset, InputError, Offsets
from recmill.core.errors import DivergedError
from recmill.core.models import cmf_sigmoid
from recmill.core.models.sweeps import EXACT


def problem(feedback, gaps=True):
    """The first user and the first item have features but no events."""
    random = np.random.default_rng(0)
    ratings = random.integers(1, 6, (30, 20)) * (random.random((30, 20)) < 0.4).astype(float)
    ratings[0], ratings[:, 0] = 0, 0
    users, items = (np.hstack([random.random((n, 3)) < 0.5, random.normal(size=(n, 2))]) for n in ratings.shape)
    if gaps:
        users[3:8, 1] = items[5:9, 4] = items[2, 0] = np.nan
    return ratings, users, items, Dataset.from_matrices(ratings, items, users, feedback=feedback)


def interaction_term(model, ratings, users, items, user_bias, item_bias, feedback):
    seen = ratings > 0
    if feedback == "ratings":
        return np.sum(
            (seen * (ratings - ratings[seen].mean() - user_bias[:, None] - item_bias - users @ items.T)) ** 2
        ), seen.sum()
    present = np.outer(seen.any(axis=1), seen.any(axis=0))
    return np.sum(present * (1 + model.confidence * ratings) * (seen - users @ items.T) ** 2), present.sum()


def cmf_objective(model, feedback, halves, ratings, *features):
    depth, biased, shared, total = model.depth, feedback == "ratings", [], 0.0
    for side, (half, matrix, seen) in enumerate(zip(halves, features, (ratings > 0, ratings.T > 0), strict=True)):
        factors, role = half.factors.astype(float), ("user", "item")[side]
        private = depth + 2 * biased + side * model.side_rank + np.arange(model.side_rank)
        bias = factors[:, depth + side] if biased else np.zeros(len(factors))
        shared.append((factors[:, :depth], bias))
        counts = np.maximum(seen.sum(axis=1), 1) if model.scale_regularization else 1
        penalty = getattr(model, f"{role}_regularization") or model.regularization
        total += np.sum(
            counts
            * (
                penalty * (factors[:, np.r_[:depth, private]] ** 2).sum(axis=1)
                + (model.bias_regularization or penalty) * bias**2
            )
        )
        explained = [
            (
                "features",
                matrix,
                np.r_[: model.rank, private],
                getattr(model, f"{role}_weight"),
                (~np.isnan(matrix)).sum(),
            )
        ]
        explained += [
            ("rated", np.where(seen.any(axis=1)[:, None], seen, np.nan), np.r_[:depth], model.rated_weight, seen.size)
        ] * bool(model.rated_weight)
        for name, target, columns, weight, cells in explained:
            mapping = half.maps[name][:, columns].astype(float)
            fitted = factors[:, columns] @ mapping.T
            if model.sigmoid:
                fitted = np.where(np.isin(np.nan_to_num(target), (0, 1)).all(axis=0), expit(fitted), fitted)
            total += weight * np.nansum((target - fitted) ** 2) / (cells if model.normalize else 1)
            total += (model.map_regularization or model.regularization) * np.sum(mapping**2)
    main, cells = interaction_term(model, ratings, shared[0][0], shared[1][0], shared[0][1], shared[1][1], feedback)
    return total + model.main_weight * main / (cells if model.normalize else 1)


VARIANTS = [
    {},
    {"side_rank": 2, "main_rank": 1, "user_weight": 3.0, "item_weight": 0.5, "main_weight": 2.0, "confidence": 0.3},
    {
        "scale_regularization": True,
        "regularization": 0.1,
        "item_regularization": 0.3,
        "bias_regularization": 0.05,
        "map_regularization": 2.0,
    },
    {"normalize": True, "regularization": 1e-3, "rated_weight": 0.7},
]


def slope(objective, array, index, step=2e-3):
    saved, values = array[index], []
    for shift in (step, -step):
        array[index] = saved + shift
        values.append((objective(), float(array[index])))
    array[index] = saved
    return (values[0][0] - values[1][0]) / (values[0][1] - values[1][1])


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("steps", "overshoot"), [(EXACT, 0.0), (2, 0.5)])
def test_the_cmf_objective_never_rises(feedback, variant, steps, overshoot):
    *matrices, data = problem(feedback)
    model = CMF(**{"rank": 3, "regularization": 1.0} | variant)
    halves = model.start(data, model.problem(data))

    def objective():
        return cmf_objective(model, feedback, halves, *matrices)

    values = [objective()]
    for half, other in [halves, halves[::-1]] * 6:
        half.sweep(other.factors, steps, overshoot)
        values.append(objective())
        if steps == EXACT:  # and each step reaches the minimum
            assert (
                max(
                    abs(slope(objective, half.factors, (row, lane)))
                    for row in (0, 2, 5)
                    for lane in np.flatnonzero(half.free)
                )
                < 1e-4 * values[-1]
            )
        half.update_maps(other.factors)
        values.append(objective())
        assert max(abs(slope(objective, half.maps["features"], (row, 0))) for row in range(5)) < 1e-4 * values[-1]
    assert np.all(np.diff(values) <= 1e-6 * values[0])
    assert values[-1] < 0.9 * values[0]


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_lbfgs_gradients_match_finite_differences(feedback, variant):
    *matrices, data = problem(feedback)
    model = CMF(**{"rank": 3, "regularization": 1.0, "sigmoid": True} | variant)
    halves, unit = model.start(data, model.problem(data)), model.unit(model.problem(data))
    variables, random = [found for half in halves for found in cmf_sigmoid.variables(half)], np.random.default_rng(1)
    for array, lanes in variables:
        array[:, lanes] = random.normal(0, 0.5, (len(array), len(lanes)))

    def objective():
        return unit * cmf_objective(model, feedback, halves, *matrices)

    value, gradients = cmf_sigmoid.objective(*halves, [array.astype(float) for array, _ in variables])
    assert value == pytest.approx(objective(), rel=1e-5)
    for (array, lanes), gradient in zip(variables, gradients, strict=True):
        for index in ((row, lane) for row in (0, 4) for lane in lanes):
            assert gradient[index] == pytest.approx(slope(objective, array, index), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("ranks", [(3, 0, 0), (1, 1, 1), (0, 2, 0), (0, 2, 2)])
def test_offsets_by_als_is_a_stationary_point_of_the_papers_objective(feedback, ranks):
    ratings, *features, data = problem(feedback, gaps=False)
    model = Offsets(
        rank=ranks[0],
        attribute_rank=ranks[1],
        free_rank=ranks[2],
        regularization=4.0,
        map_regularization=6.0,
        bias_regularization=2.0,
        steps=0,
        iterations=400,
    )
    halves, depth = model.start(data, model.problem(data)), model.depth
    model.train(*halves)
    maps = [half.maps["features"][:, :depth].astype(float) for half in halves]
    offsets = [
        half.factors[:, :depth] - matrix @ mapping for half, matrix, mapping in zip(halves, features, maps, strict=True)
    ]
    biases = [half.factors[:, depth + side].astype(float) * (feedback == "ratings") for side, half in enumerate(halves)]

    def objective():
        users, items = (
            offset + matrix @ mapping for offset, matrix, mapping in zip(offsets, features, maps, strict=True)
        )
        penalties = sum(
            weight * np.sum(part**2) for weight, parts in ((4, offsets), (6, maps), (2, biases)) for part in parts
        )
        return interaction_term(model, ratings, users, items, *biases, feedback)[0] + penalties

    mapped = ranks[0] + ranks[1]
    assert np.abs(maps[0]).max() > 0.01
    assert not maps[0][:, mapped:].any()
    np.testing.assert_allclose(offsets[0][:, ranks[0] : mapped], 0, atol=1e-5)
    slopes = [slope(objective, m, (row, k)) for m in maps for row in range(5) for k in range(mapped)]
    slopes += [
        slope(objective, o, (row, k)) for o in offsets for row in (1, 7) for k in np.r_[: ranks[0], mapped:depth]
    ]
    slopes += [slope(objective, bias, 4) for bias in biases]
    assert np.abs(slopes).max() < 0.05


SETTINGS = [
    CMF(rank=3, side_rank=1, rated_weight=0.5, regularization=1.0),
    CMF(rank=3, sigmoid=True, regularization=1.0),
    Offsets(rank=2, attribute_rank=1, regularization=2.0),
]


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("model", SETTINGS, ids=["cmf", "sigmoid", "offsets"])
def test_fold_in_sparse_features_and_predictions(model, feedback):
    ratings, users, items, data = problem(feedback)
    fitted = model.fit(data)
    np.testing.assert_allclose(fitted.on(problem(feedback)[3]).user_factors, fitted.user_factors, atol=2e-3)
    sparse = model.fit(
        Dataset.from_matrices(sp.csr_array(ratings), sp.csr_array(items), sp.coo_array(users), feedback=feedback)
    )
    np.testing.assert_array_equal(sparse.item_factors, fitted.item_factors)
    assert np.abs(fitted.user_factors[0, :3]).max() > 0
    assert np.abs(fitted.item_factors[0, :3]).max() > 0
    predicted = fitted.predict([0, 0, 1, 1], [0, 1, 0, 1])  # both cold, a cold user, a cold item, neither
    assert len(set(predicted)) == 4
    expected = fitted.user_factors[1] @ fitted.item_factors[1]
    assert predicted[3] == pytest.approx(expected.clip(1, 5) if feedback == "ratings" else expected, abs=1e-5)


def test_cold_users_follow_the_papers_formulas():
    _, users, _, data = problem("ratings")
    fitted = CMF(rank=3, user_weight=2.0, regularization=1.5).fit(data)
    mapping = fitted.maps["user"]["features"][:, :3]
    expected = np.linalg.solve(2 * mapping.T @ mapping + 1.5 * np.eye(3), 2 * mapping.T @ users[0])
    np.testing.assert_allclose(fitted.user_factors[0], [*expected, 0, 1], atol=1e-4)
    fitted = Offsets(rank=3, regularization=1.5).fit(data)
    np.testing.assert_allclose(
        fitted.user_factors[0], [*users[0] @ fitted.maps["user"]["features"][:, :3], 0, 1], atol=1e-4
    )


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("model", SETTINGS, ids=["cmf", "sigmoid", "offsets"])
def test_a_warm_start_stops_sooner(model, feedback):
    data, model = problem(feedback)[3], model.but(iterations=200, tolerance=1e-5)
    first = model.fit(data)
    assert model.fit(data, previous=first).rounds < first.rounds < (2000 if getattr(model, "sigmoid", False) else 200)


@pytest.mark.parametrize("kind", [CMF, Offsets])
def test_100000_tags_stay_sparse(kind):
    import tracemalloc

    data = Dataset.from_matrices(
        sp.random_array((300, 5000), density=0.01, rng=0), sp.random_array((5000, 100_000), density=1e-4, rng=1)
    )
    kind(rank=8, iterations=1).fit(problem("implicit")[3])
    tracemalloc.start()
    kind(rank=8, iterations=2).fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # dense, the tags alone would take 2,000e6
    with pytest.raises(InputError, match="500,000,000 feature cells"):
        CMF(rank=8, sigmoid=True).fit(data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("model", SETTINGS, ids=["cmf", "sigmoid", "offsets"])
def test_a_diverged_fit_is_an_error(model):
    with pytest.raises(DivergedError):
        model.fit(Dataset.from_matrices(problem("ratings")[0] * 1e36, feedback="ratings"))


def test_an_interrupted_fit_is_an_error(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(cmf_sigmoid, "objective", interrupt)
    with pytest.raises(KeyboardInterrupt):
        SETTINGS[1].fit(problem("ratings")[3])
