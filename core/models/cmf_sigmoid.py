"""CMF with a sigmoid on the 0/1 feature columns. That has no closed form, so L-BFGS moves everything at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

from ..errors import DivergedError, InputError
from ..linalg.matrices import Array, dense, entry_rows, pair_products, product
from ..resources import blocks
from .sweeps import Entries

MAX_CELLS = 50_000_000
Slopes = tuple[float, list[Array]]


def interaction_term(entries: Entries, own: Array, other: Array, both: bool) -> Slopes:
    """Its value, and its gradients in `own` and, if `both`, in `other`."""
    matrix = entries.matrix
    scores = pair_products(own, other, entry_rows(matrix), matrix.indices)
    slopes = entries.weights * scores - entries.targets
    value = float(scores @ (slopes - entries.targets)) + entries.cost_at_zero
    errors = sp.csr_array((2 * slopes, matrix.indices, matrix.indptr), shape=matrix.shape)
    gradients = [product(errors, other), errors.T @ own] if both else [product(errors, other)]
    if entries.implicit:
        rows = entries.active, entries.others
        present = own[rows[0]], other[rows[1]]
        grams = [factors.T @ factors for factors in present]
        value += float(np.sum(grams[0] * grams[1]))
        for side, gradient in enumerate(gradients):
            gradient[rows[side]] += 2 * present[side] @ grams[1 - side]
    return value, gradients


def own_terms(half: Any, factors: Array, maps: Sequence[Array]) -> Slopes:
    """A half's penalties and feature terms, and their gradients in its factors and in each map."""
    pulled = half.scales[:, None] * (half.penalty * half.free) * factors
    value, gradients = float(np.sum(pulled * factors)), [2 * pulled]
    for side, mapping in zip(half.sides.values(), maps, strict=True):
        features, binary = side.features, side.binary
        value += side.penalty * float(np.sum(mapping**2))
        gradients.append(2 * side.penalty * mapping)
        for rows in blocks(len(factors), 2**20 // len(mapping)):
            fitted = factors[rows] @ mapping.T
            fitted[:, binary] = expit(fitted[:, binary])
            errors = (fitted - dense(features.matrix[rows])) * (dense(features.missing[rows]) == 0)[:, features.owner]
            value += side.weight * float(np.sum(errors**2))
            errors *= 2 * side.weight * np.where(binary, fitted * (1 - fitted), 1)
            gradients[0][rows] += errors @ mapping
            gradients[-1] += errors.T @ factors[rows]
    return value, gradients


def objective(users: Any, items: Any, values: Sequence[Array]) -> Slopes:
    """`values` are the users' factors and maps, then the items'; the gradients come in the same order."""
    split = 1 + len(users.sides)
    value, (by_user, by_item) = interaction_term(users.entries, values[0], values[split], both=True)
    user_value, user_gradients = own_terms(users, values[0], values[1:split])
    item_value, item_gradients = own_terms(items, values[split], values[split + 1 :])
    user_gradients[0] += by_user
    item_gradients[0] += by_item
    return value + user_value + item_value, user_gradients + item_gradients


def variables(half: Any) -> list[tuple[Array, Array]]:
    """Each array that may change, with the columns that may."""
    return [(half.factors, np.flatnonzero(half.free)), *((half.maps[name], s.lanes) for name, s in half.sides.items())]


def train(users: Any, items: Any, steps: int, tolerance: float) -> int:
    for half in (users, items):
        cells = sum(len(half.factors) * len(mapping) for mapping in half.maps.values())
        if cells > MAX_CELLS:
            raise InputError(
                f"sigmoid = true visits all {cells:,} feature cells in every step, and the limit is {MAX_CELLS:,}. "
                "Use fewer features, `components`, or sigmoid = false."
            )
    return _minimize(variables(users) + variables(items), lambda at: objective(users, items, at), steps, tolerance)


def solve(half: Any, other: Array) -> None:
    """Only this half's factors move. They start from zero, so that training and fold-in reach the same minimum."""
    other, maps = other.astype(np.float64), [half.maps[name].astype(np.float64) for name in half.sides]
    half.factors[:, half.free] = 0

    def rows_alone(values: Sequence[Array]) -> Slopes:
        value, (gradient,) = interaction_term(half.entries, values[0], other, both=False)
        more, gradients = own_terms(half, values[0], maps)
        return value + more, [gradient + gradients[0]]

    _minimize(variables(half)[:1], rows_alone, 1000, 1e-12)


def _minimize(
    arrays: list[tuple[Array, Array]], function: Callable[[Sequence[Array]], Slopes], steps: int, tolerance: float
) -> int:
    values = [array.astype(np.float64) for array, _ in arrays]
    edges = np.cumsum([len(array) * len(lanes) for array, lanes in arrays])

    def flat(matrices: Sequence[Array]) -> Array:
        return np.concatenate([matrix[:, lanes].ravel() for matrix, (_, lanes) in zip(matrices, arrays, strict=True)])

    def evaluate(point: Array) -> tuple[float, Array]:
        for matrix, piece, (_, lanes) in zip(values, np.split(point, edges[:-1]), arrays, strict=True):
            matrix[:, lanes] = piece.reshape(len(matrix), len(lanes))
        value, gradients = function(values)
        return value, flat(gradients)

    if not edges[-1]:
        return 0
    options = {"maxiter": steps, "maxcor": 5, "ftol": tolerance, "gtol": 1e-7}
    result = minimize(evaluate, flat(values), jac=True, method="L-BFGS-B", options=options)
    if not np.isfinite(evaluate(result.x)[0]):
        raise DivergedError("L-BFGS diverged. Scale the values down, or raise the regularization.")
    for (array, _), matrix in zip(arrays, values, strict=True):
        array[:] = matrix
    return result.nit
