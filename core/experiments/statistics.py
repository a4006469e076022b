"""Differences between arms, with intervals that hold however often they are looked at.

Outcomes are capped, and then have taken off what users' earlier behaviour predicts (CUPED; Deng et al., 2013). Neither
step knows the arms. The interval is Robbins' normal mixture boundary, with days as its clock.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from ..linalg.matrices import Array

ALPHA = 0.05
_TIGHTEST_DAYS = 3.5  # the mixture's spread, which makes the boundary tightest at about a month
_CAP_SHARE = 0.99
_USERS_PER_PREDICTOR = 20  # active ones; with fewer, a regression would fit noise


def capped(values: Array) -> Array:
    """At the 99th percentile of the sizes that are not 0, so that one wholesale order cannot decide."""
    if not values.any():
        return values
    cap = np.quantile(np.abs(values[values != 0]), _CAP_SHARE, method="lower")
    return values.clip(-cap, cap)


def residuals(values: Array, predictors: Array) -> Array:
    """What least squares on the capped predictors leaves."""
    if np.count_nonzero(values) < _USERS_PER_PREDICTOR * predictors.shape[1]:
        return values - values.mean()
    design = np.column_stack([np.ones(len(values)), *map(capped, predictors.T)])
    design /= np.maximum(np.abs(design).max(axis=0), 1e-30)
    return values - design @ np.linalg.lstsq(design, values)[0]


def boundary(days: float, comparisons: int = 1) -> float:
    """In standard errors. With no true difference, the chance of ever passing it is at most ALPHA."""
    ratio = max(days, 1e-3) / _TIGHTEST_DAYS
    return float(np.sqrt((1 + 1 / ratio) * (np.log1p(ratio) + 2 * np.log(comparisons / ALPHA))))


@dataclass(frozen=True)
class Difference:
    value: float
    error: float  # the standard error


def difference(values: Array, is_treated: Array, is_control: Array, phases: Array) -> Difference | None:
    """Only users who were assigned by the same shares are compared. None if no phase has two in each arm."""
    parts = []
    for phase in range(phases.max(initial=0) + 1):
        treated, control = (values[flags & (phases == phase)] for flags in (is_treated, is_control))
        if min(len(treated), len(control)) < 2:
            continue
        scale = 1 / len(treated) + 1 / len(control)
        # A small arm that has missed the rare large spenders looks steady, so its own variance is not trusted alone.
        pooled = np.concatenate([treated - treated.mean(), control - control.mean()]).var(ddof=2) * scale
        separate = treated.var(ddof=1) / len(treated) + control.var(ddof=1) / len(control)
        parts.append((1 / scale, treated.mean() - control.mean(), max(pooled, separate)))
    if not parts:
        return None
    weights, differences, variances = np.array(parts).T
    weights = weights / weights.sum()
    return Difference(float(weights @ differences), float(np.sqrt(weights**2 @ variances)))


def chance_of_sizes(sizes: Array, expected: Array) -> float:
    """Of arms at least so far from their expected sizes, by the chi-squared test."""
    is_open = expected > 0
    statistic = ((sizes - expected)[is_open] ** 2 / expected[is_open]).sum()
    return float(chdtrc(max(is_open.sum() - 1, 1), statistic))
