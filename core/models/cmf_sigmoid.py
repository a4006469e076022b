"""CMF with a sigmoid on the 0/1 feature columns. That has no closed form, so L-BFGS moves everything at once."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from ..errors import DivergedError, InputError
from ..linalg.matrices import Array, dense, entry_rows, pair_products, product
from ..resources import blocks
from .cmf_terms import CollectiveHalf
from .sweeps import Entries

MAX_CELLS = 50_000_000  # of one side's features, all of which each step visits
_BLOCK_CELLS = 2**20  # of the features that are dense at once
ValueAndGradients = tuple[float, list[Array]]
Variable = tuple[Array, Array]  # an array that may change, and the columns of it that may


def interaction_term(entries: Entries, factors: Array, other: Array, both: bool) -> ValueAndGradients:
    """Its value, and its gradients in `factors` and, if `both`, in `other`."""
    matrix = entries.matrix
    scores = pair_products(factors, other, entry_rows(matrix), matrix.indices)
    half_slopes = entries.weights * scores - entries.targets  # of w s^2 - 2 y s
    value = float(scores @ (half_slopes - entries.targets)) + entries.cost_at_zero
    slopes = sp.csr_array((2 * half_slopes, matrix.indices, matrix.indptr), shape=matrix.shape)
    gradients = [product(slopes, other)]
    if both:
        gradients.append(slopes.T @ factors)
    if entries.implicit:  # the squares of all cells add up to the sum of (A'A) * (B'B)
        active = factors[entries.active]
        other_active = other[entries.others]
        gram = active.T @ active
        other_gram = other_active.T @ other_active
        value += float(np.sum(gram * other_gram))
        gradients[0][entries.active] += 2 * active @ other_gram
        if both:
            gradients[1][entries.others] += 2 * other_active @ gram
    return value, gradients


def side_terms(half: CollectiveHalf, factors: Array, maps: Sequence[Array]) -> ValueAndGradients:
    """A half's penalties and feature terms, and their gradients in its factors and in each map."""
    penalized = half.scales[:, None] * (half.penalty * half.free) * factors
    value = float(np.sum(penalized * factors))
    factor_gradient = 2 * penalized
    map_gradients = []
    for side, mapping in zip(half.sides.values(), maps, strict=True):
        features = side.features
        value += side.penalty * float(np.sum(mapping**2))
        map_gradient = 2 * side.penalty * mapping
        for rows in blocks(len(factors), _BLOCK_CELLS // len(mapping)):
            predicted = factors[rows] @ mapping.T
            predicted[:, side.binary] = expit(predicted[:, side.binary])
            is_observed = (dense(features.missing[rows]) == 0)[:, features.owner]
            errors = (predicted - dense(features.matrix[rows])) * is_observed
            value += side.weight * float(np.sum(errors**2))
            errors *= 2 * side.weight * np.where(side.binary, predicted * (1 - predicted), 1)  # the chain rule
            factor_gradient[rows] += errors @ mapping
            map_gradient += errors.T @ factors[rows]
        map_gradients.append(map_gradient)
    return value, [factor_gradient, *map_gradients]


def objective(users: CollectiveHalf, items: CollectiveHalf, values: Sequence[Array]) -> ValueAndGradients:
    """`values` are the users' factors and maps, then the items'; the gradients come in the same order."""
    user_factors, *user_maps = values[: 1 + len(users.sides)]
    item_factors, *item_maps = values[1 + len(users.sides) :]
    value, (by_user, by_item) = interaction_term(users.entries, user_factors, item_factors, both=True)
    user_value, user_gradients = side_terms(users, user_factors, user_maps)
    item_value, item_gradients = side_terms(items, item_factors, item_maps)
    user_gradients[0] += by_user
    item_gradients[0] += by_item
    return value + user_value + item_value, user_gradients + item_gradients


def variables(half: CollectiveHalf) -> list[Variable]:
    """The factors, then each map."""
    maps = [(half.maps[name], side.lanes) for name, side in half.sides.items()]
    return [(half.factors, np.flatnonzero(half.free)), *maps]


def train(users: CollectiveHalf, items: CollectiveHalf, steps: int, tolerance: float) -> int:
    """Returns the number of steps taken."""
    for half in (users, items):
        cells = sum(len(half.factors) * len(mapping) for mapping in half.maps.values())
        if cells > MAX_CELLS:
            raise InputError(
                f"sigmoid = true visits all {cells:,} feature cells in every step, and the limit is {MAX_CELLS:,}. "
                "Use fewer features, `components`, or sigmoid = false."
            )
    return _minimize(variables(users) + variables(items), lambda at: objective(users, items, at), steps, tolerance)


def solve(half: CollectiveHalf, other: Array) -> None:
    """Only this half's factors move. They start from zero, so that training and fold-in reach the same minimum."""
    other = other.astype(np.float64)
    maps = [half.maps[name].astype(np.float64) for name in half.sides]
    half.factors[:, half.free] = 0

    def of_factors_alone(values: Sequence[Array]) -> ValueAndGradients:
        (factors,) = values
        value, (gradient,) = interaction_term(half.entries, factors, other, both=False)
        side_value, side_gradients = side_terms(half, factors, maps)
        return value + side_value, [gradient + side_gradients[0]]

    _minimize(variables(half)[:1], of_factors_alone, steps=1000, tolerance=1e-12)


def _minimize(
    unknowns: list[Variable], function: Callable[[Sequence[Array]], ValueAndGradients], steps: int, tolerance: float
) -> int:
    """L-BFGS over the free columns of all the arrays as one vector, in float64. The arrays get the result."""
    values = [array.astype(np.float64) for array, _ in unknowns]
    free_columns = [columns for _, columns in unknowns]
    ends = np.cumsum([len(array) * len(columns) for array, columns in unknowns])
    if not ends[-1]:
        return 0

    def flattened(matrices: Sequence[Array]) -> Array:
        pieces = [matrix[:, columns].ravel() for matrix, columns in zip(matrices, free_columns, strict=True)]
        return np.concatenate(pieces)

    def evaluate(point: Array) -> tuple[float, Array]:
        for matrix, columns, piece in zip(values, free_columns, np.split(point, ends[:-1]), strict=True):
            matrix[:, columns] = piece.reshape(len(matrix), len(columns))
        value, gradients = function(values)
        return value, flattened(gradients)

    options = {"maxiter": steps, "maxcor": 5, "ftol": tolerance, "gtol": 1e-7}
    from scipy.optimize import minimize  # slow to import, and seldom needed

    result = minimize(evaluate, flattened(values), jac=True, method="L-BFGS-B", options=options)
    final_value, _ = evaluate(result.x)  # which also puts the result into `values`
    if not np.isfinite(final_value):
        raise DivergedError("L-BFGS diverged. Scale the values down, or raise the regularization.")
    for (array, _), matrix in zip(unknowns, values, strict=True):
        array[:] = matrix
    return result.nit
