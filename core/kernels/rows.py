"""The row kernel of every ALS model: preconditioned conjugate gradients on

    (Gram - the Grams of the row's missing features + diag(penalty) + sum of w b b') x = pull + sum of y b

where the sums run over the row's entries. The whole of x stays in registers.
"""

from functools import cache
from typing import Any

import numpy as np

from .compiling import inlined, kernel
from .simd import dot, load, prefetch, store, zeros

Array = np.ndarray
_AHEAD = np.uint64(24)


@cache
def row_solver(width: int) -> Any:
    """The kernel for factors of this width, a multiple of 16."""

    @kernel
    def solve(
        rows: Array, indptr: Array, indices: Array, weights: Array, targets: Array, other: Array,
        grams: Array, gap_starts: Array, gaps: Array, lanes: Array, scales: Array, pull: Array,
        steps: int, tolerance: float, overshoot: float, factors: Array, residuals: Array,
    ) -> float:  # fmt: skip
        """Improve factors[rows] in place; returns how far the objective fell.

        `grams` stacks the shared Gram, if any, and one for each feature that `gaps` may name. The rows of `lanes` are
        the penalty, 1 where x may change, the shared Gram's diagonal, and a typical b^2.
        `residuals`, if given, gets what is left.
        """
        spilled, fallen = np.empty((1, width), np.float32), 0.0
        for row in rows:
            start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])  # unsigned: no test for wrapping
            missing = gaps[gap_starts[row] : gap_starts[row + 1]]
            x, penalty = load(factors, row, 0, width), scales[row] * load(lanes, 0, 0, width)
            residual = load(pull, row, 0, width) if len(pull) else zeros(other, width)
            residual -= penalty * x + _gram_times(grams, missing, x, spilled, width)
            weight = np.float32(0)
            for at in range(start, stop):
                prefetch(other, indices[min(at + _AHEAD, np.uint64(len(indices) - 1))], 0, width)
                b = load(other, indices[at], 0, width)
                residual += (targets[at] - weights[at] * dot(b, x)) * b
                weight += weights[at]
            diagonal = penalty + load(lanes, 2, 0, width) + weight * load(lanes, 3, 0, width) + 1e-12
            inverse = load(lanes, 1, 0, width) / diagonal
            direction = inverse * residual
            size = dot(residual, direction)
            for _ in range(steps):
                if size <= tolerance * dot(x * load(lanes, 1, 0, width), diagonal * x) + 1e-30:
                    break
                image = penalty * direction + _gram_times(grams, missing, direction, spilled, width)
                for at in range(start, stop):
                    b = load(other, indices[at], 0, width)
                    image += (weights[at] * dot(b, direction)) * b
                curvature = dot(direction, image)
                if curvature <= 0:
                    break
                step = size / curvature
                fallen += step * size
                x += step * direction
                residual -= step * image
                size, previous = dot(residual, inverse * residual), size
                direction = inverse * residual + (size / previous) * direction
            store(factors, row, 0, x + overshoot * (x - load(factors, row, 0, width)))
            if len(residuals):
                store(residuals, row, 0, residual)
        return fallen * (1 - overshoot**2)

    return solve


@inlined
def _gram_times(grams: Array, missing: Array, vector: Any, spilled: Array, width: int) -> Any:
    even = odd = zeros(grams, width)
    if len(grams):
        store(spilled, 0, 0, vector)
        for k in range(0, width, 2):
            even += spilled[0, k] * load(grams, k, 0, width)
            odd += spilled[0, k + 1] * load(grams, k + 1, 0, width)
        for gram in missing:
            for k in range(width):
                odd -= spilled[0, k] * load(grams, (1 + gram) * width + k, 0, width)
    return even + odd
