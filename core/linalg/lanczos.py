"""The largest eigenpairs of a positive semidefinite operator: block Lanczos with thick restarts.

Blocks are float32 and fully reorthogonalised; the small projected problem is float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from ..errors import DivergedError
from ..resources import blocks, require_memory
from .matrices import Array, aligned, inner, product

Operator = Callable[[Array], Array]

TOLERANCE = 1e-3  # on each pair's residual, relative to its eigenvalue
_FLOAT32_SPREAD = 3e4  # beyond this ratio of eigenvalues, float32 rounding exceeds the tolerance
_ZERO = 1e-12  # eigenvalues this far below the largest are rounding error
_RESTARTS = 200


def largest_eigenpairs(operator: Operator, size: int, count: int, seed: int = 0) -> tuple[Array, Array]:
    """Up to `count` positive eigenvalues, descending, and their vectors (size x count)."""
    count = min(count, size)
    block, dtype = 16 if count <= 256 else 32 if count <= 768 else 64, np.float32
    while True:
        capacity = -(-max(3 * count, count + 24 * block) // block) * block
        require_memory(12 * size * min(capacity, size), f"A factorization of rank {count:,}", "Lower `rank`")
        if capacity + block >= size:
            values, vectors = _dense(operator, size, count)
            break
        values, vectors = _lanczos(operator, size, count, block, capacity, dtype, np.random.default_rng(seed))
        if dtype is np.float32 and values[-1] * _FLOAT32_SPREAD < values[0]:
            dtype = np.float64
        elif _fills_block(values, block):
            block *= 4
        else:
            break
    positive = values > _ZERO * values.max(initial=0)
    return values[positive], vectors[:, positive]


def _fills_block(values: Array, block: int) -> bool:
    """A block finds at most `block` copies of an eigenvalue, and identical disconnected parts can hold more."""
    first, last = values[: max(len(values) - block + 1, 0)], values[block - 1 :]
    above_the_rest = last > max(values[-1] * (1 + TOLERANCE), _ZERO * values[0])
    return bool(np.any((first - last < 1e-4 * last) & above_the_rest))


def _dense(operator: Operator, size: int, count: int) -> tuple[Array, Array]:
    identity, matrix = np.eye(size), np.empty((size, size))
    for part in blocks(size, 64):
        matrix[:, part] = operator(np.ascontiguousarray(identity[:, part]))
    values, vectors = _ritz(matrix)
    return values[:count], vectors[:, :count]


def _ritz(projected: Array) -> tuple[Array, Array]:
    if not np.isfinite(projected).all():
        raise DivergedError("The factorization overflowed. Scale the values down, or use transform = 'log'.")
    values, vectors = scipy.linalg.eigh(projected, lower=False, driver="evd", check_finite=False)
    return values[::-1], vectors[:, ::-1]


def _lanczos(
    operator: Operator, size: int, count: int, block: int, capacity: int, dtype: Any, random: np.random.Generator
) -> tuple[Array, Array]:
    basis = aligned(size, capacity, dtype)
    projected = np.zeros((capacity, capacity))
    current, _ = _orthonormal(random.standard_normal((size, block), dtype), basis[:, :0], 0.0, 0.0, random)
    filled, coupled, scale, check_at = 0, 0, 0.0, min(2 * count + 12 * block, capacity)
    for _ in range(_RESTARTS * capacity // block):
        new = slice(filled, filled + block)
        basis[:, new], filled = current, new.stop
        image = operator(current)
        # The recurrence removes nearly all; a second pass over the whole basis removes what rounding left.
        for start in (coupled, 0):
            span = basis[:, start:filled]
            overlap = inner(span, image)
            image -= product(span, overlap)
            projected[start:filled, new] += overlap
        removed = float(np.linalg.norm(overlap.astype(np.float64)))
        scale = max(scale, float(projected[new, new].diagonal().max()))
        current, coupling = _orthonormal(image, basis[:, :filled], scale, removed, random)
        coupled = new.start
        if filled < check_at:
            continue
        values, vectors = _ritz(projected[:filled, :filled])
        residuals = np.linalg.norm(coupling @ vectors[new, :count], axis=0)
        noise = values[0] * max(np.finfo(dtype).eps / 8, _ZERO / 10)
        if np.all(residuals <= TOLERANCE * values[:count] + noise):
            return values[:count], product(basis[:, :filled], vectors[:, :count].astype(dtype))
        if filled == capacity:
            filled = (count + (capacity - count) // 4) // block * block
            basis[:, :filled] = product(basis, vectors[:, :filled].astype(dtype))
            projected[:], coupled = 0, 0
            np.fill_diagonal(projected[:filled, :filled], values[:filled])
        check_at = min(filled + max(6 * block, count // 2), capacity)
    raise DivergedError("The factorization did not converge. Try another `rank`.")


def _orthonormal(
    image: Array, basis: Array, scale: float, removed: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """Orthonormal Q and small B with image = Q B. Directions that the image lacks are filled in at random.

    The last pass over `basis` took `removed` from the image. If it left more than that, no further pass is needed.
    """
    precise = image.astype(np.float64)
    squares, directions = _ritz(inner(precise, precise))
    lengths = np.sqrt(np.maximum(squares, 0))
    epsilon = float(np.finfo(image.dtype).eps)
    real = lengths > max(1e-6 * lengths[0], epsilon * scale)
    out = product(image, (directions * np.divide(real, lengths, where=real, out=0 * lengths)).astype(image.dtype))
    if real.all() and lengths[-1] > max(lengths[0] / 30, 2 * removed):
        return out, lengths[:, None] * directions.T
    out[:, ~real] = random.standard_normal((len(out), int((~real).sum())))
    for _ in range(2):
        out -= product(basis, inner(basis, out))
        out[:] = scipy.linalg.qr(out, mode="economic", check_finite=False)[0]
    return out, inner(out, image).astype(np.float64)
