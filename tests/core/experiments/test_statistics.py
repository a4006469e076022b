"""The statistics against independent references, and their promises on simulated users."""

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.linear_model import LinearRegression

from recmill.core.experiments import statistics
from recmill.core.experiments.assignment import drawn_arms
from recmill.core.experiments.settings import Experiment

ONE_PHASE = np.zeros(2000, int)


def test_residuals_are_those_of_a_regression():
    random = np.random.default_rng(0)
    predictors = random.integers(5, size=(2000, 3)).astype(float)
    values = predictors @ [1, 2, 3] + random.standard_normal(2000)
    expected = values - LinearRegression().fit(predictors, values).predict(predictors)
    np.testing.assert_allclose(statistics.residuals(values, predictors), expected, atol=1e-9)


@pytest.mark.parametrize("small_arms_spread", [0.5, 2])
def test_a_difference_has_the_larger_of_students_and_welchs_errors(small_arms_spread):
    is_small = np.arange(2000) < 200
    values = np.random.default_rng(0).standard_normal(2000) * np.where(is_small, small_arms_spread, 1) + is_small
    gap = statistics.difference(values, is_small, ~is_small, ONE_PHASE)
    tests = [stats.ttest_ind(values[is_small], values[~is_small], equal_var=is_equal) for is_equal in (True, False)]
    assert gap.value / gap.error == pytest.approx(min(test.statistic for test in tests))


def test_changed_shares_bias_nothing():
    """Later users do less, and more of them are in the control."""
    phases = np.arange(2000) // 1000
    is_treated = np.arange(2000) % 10 < np.where(phases, 5, 9)
    values = 10 - 8.0 * phases + np.random.default_rng(0).standard_normal(2000)
    assert values[is_treated].mean() - values[~is_treated].mean() > 3
    assert abs(statistics.difference(values, is_treated, ~is_treated, phases).value) < 0.2


@pytest.mark.parametrize("days", [1, 30, 300])
def test_at_the_boundary_the_mixtures_likelihood_ratio_is_one_over_alpha(days):
    total = statistics.boundary(days) * days**0.5

    def ratio(drift):
        return np.exp(drift * total - drift**2 * days / 2) * stats.norm.pdf(drift, scale=3.5**-0.5)

    assert integrate.quad(ratio, -10, 10, points=[total / days])[0] == pytest.approx(20, rel=1e-4)


def test_daily_looks_seldom_find_a_difference_that_is_not_there():
    random = np.random.default_rng(0)
    totals = (random.poisson(0.05, (60, 2000)) * random.lognormal(0, 1, (60, 2000))).cumsum(axis=0)
    days = [statistics.capped(values) for values in totals]
    ours = naive = 0
    for _ in range(150):
        is_treated = random.random(2000) < 0.9
        gaps = [statistics.difference(values, is_treated, ~is_treated, ONE_PHASE) for values in days]
        sizes = np.array([abs(gap.value) / gap.error for gap in gaps])
        ours += (sizes > [statistics.boundary(day) for day in range(1, 61)]).any()
        naive += (sizes > 1.96).any()
    assert ours <= 0.05 * 150 < 0.15 * 150 < naive


def test_a_wholesaler_counts_as_a_large_customer():
    values = np.append(np.arange(1.0, 200), [1e6, *np.zeros(5000)])
    assert statistics.capped(values).max() == 198


def test_sizes_are_judged_by_the_chi_squared_test():
    sizes, expected = np.array([480, 320, 200]), np.array([500.0, 300, 200])
    assert statistics.chance_of_sizes(sizes, expected) == pytest.approx(stats.chisquare(sizes, expected).pvalue)


def test_arms_follow_their_shares_and_differ_between_experiments():
    users = np.arange(20_000, dtype=np.uint64)
    first, second = (drawn_arms(Experiment(name=name, arms={"b": 0.8, "a": 0.2}, control="a"), users) for name in "xy")
    assert first.mean() == pytest.approx(0.8, abs=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert (
        first[:12].tolist()
        == drawn_arms(Experiment(name="x", arms={"a": 0.2, "b": 0.8}, control="a"), users[:12]).tolist()
    )
