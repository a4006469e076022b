"""The largest eigenpairs of a positive semidefinite operator: block Lanczos with thick restarts.

Blocks are float32 and fully reorthogonalised; the small projected problem is float64.
"""

from collections.abc import Callable
from math import ceil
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
_BYTES_PER_ENTRY = 12  # allowed for each entry of the basis: a restart holds a second, smaller one beside it


def largest_eigenpairs(operator: Operator, size: int, count: int, seed: int = 0) -> tuple[Array, Array]:
    """Up to `count` positive eigenvalues, descending, and their vectors (size x count)."""
    count = min(count, size)
    block = _block_size(count)
    dtype = np.float32
    while True:  # starts again, in float64 or with a wider block, if the answer shows that it must
        # The basis holds at most `capacity` vectors, in whole blocks.
        capacity = block * ceil(max(3 * count, count + 24 * block) / block)
        needed = _BYTES_PER_ENTRY * size * min(capacity, size)
        require_memory(needed, f"A factorization of rank {count:,}", "Lower `rank`")
        if capacity + block >= size:  # the basis would span everything
            values, vectors = _dense_eigenpairs(operator, size, count)
            break
        values, vectors = _lanczos(operator, size, count, block, capacity, dtype, np.random.default_rng(seed))
        if dtype is np.float32 and values[-1] * _FLOAT32_SPREAD < values[0]:
            dtype = np.float64
        elif _may_hide_copies(values, block):
            block *= 4
        else:
            break
    is_positive = values > _ZERO * values.max(initial=0)
    return values[is_positive], vectors[:, is_positive]


def _block_size(count: int) -> int:
    """A wider block multiplies more efficiently, but needs a larger basis to converge."""
    if count <= 256:
        return 16
    return 32 if count <= 768 else 64


def _may_hide_copies(values: Array, block: int) -> bool:
    """A block finds at most `block` copies of an eigenvalue, and identical disconnected parts can hold more."""
    # The two ends of every run of `block` values.
    last = values[block - 1 :]
    first = values[: len(last)]
    are_equal = first - last < 1e-4 * last
    # More copies of the smallest value, or of zero, would not change the values found.
    above_the_rest = last > max(values[-1] * (1 + TOLERANCE), _ZERO * values[0])
    return bool(np.any(are_equal & above_the_rest))


def _dense_eigenpairs(operator: Operator, size: int, count: int) -> tuple[Array, Array]:
    identity = np.eye(size)
    matrix = np.empty((size, size))
    for columns in blocks(size, 64):
        matrix[:, columns] = operator(np.ascontiguousarray(identity[:, columns]))
    values, vectors = _eigh(matrix)
    return values[:count], vectors[:, :count]


def _eigh(symmetric: Array) -> tuple[Array, Array]:
    """Eigenpairs, largest first, from the upper triangle."""
    if not np.isfinite(symmetric).all():
        raise DivergedError("The factorization overflowed. Scale the values down, or use transform = 'log'.")
    values, vectors = scipy.linalg.eigh(symmetric, lower=False, driver="evd", check_finite=False)
    return values[::-1], vectors[:, ::-1]


def _lanczos(
    operator: Operator, size: int, count: int, block: int, capacity: int, dtype: Any, random: np.random.Generator
) -> tuple[Array, Array]:
    """Grows an orthonormal basis V, a block at a time, and the projection T = V' A V of the operator A.

    Throughout, A V = V T + Q B E', with Q the next block, B its `coupling`, and E' picking V's newest block.
    An eigenpair (value, y) of T therefore gives the Ritz pair (value, V y), whose residual is |B E' y|.
    """
    basis = aligned(size, capacity, dtype)
    projected = np.zeros((capacity, capacity))  # only its upper triangle is kept
    next_block, _ = _orthonormal(random.standard_normal((size, block), dtype), basis[:, :0], 0.0, 0.0, random)
    filled = 0  # columns of the basis
    coupled_from = 0  # but for rounding, the next block's image is orthogonal to the columns before this one
    scale = 0.0  # a lower bound on the operator's norm
    check_at = min(2 * count + 12 * block, capacity)  # a check decomposes T, so it is not made at every step
    for _ in range(_RESTARTS * capacity // block):
        newest = slice(filled, filled + block)
        basis[:, newest] = next_block
        filled += block
        image = operator(next_block)

        # The recurrence removes nearly all; a second pass over the whole basis removes what rounding left.
        projected[coupled_from:filled, newest] += _project_out(image, basis[:, coupled_from:filled])
        leftover = _project_out(image, basis[:, :filled])
        projected[:filled, newest] += leftover
        removed = float(np.linalg.norm(leftover.astype(np.float64)))
        scale = max(scale, float(projected[newest, newest].diagonal().max()))
        next_block, coupling = _orthonormal(image, basis[:, :filled], scale, removed, random)
        coupled_from = newest.start
        if filled < check_at:
            continue

        values, vectors = _eigh(projected[:filled, :filled])
        residuals = np.linalg.norm(coupling @ vectors[newest, :count], axis=0)
        rounding = values[0] * max(np.finfo(dtype).eps / 8, _ZERO / 10)  # lets eigenvalues near zero converge
        if np.all(residuals <= TOLERANCE * values[:count] + rounding):
            return values[:count], product(basis[:, :filled], vectors[:, :count].astype(dtype))

        if filled == capacity:
            # A thick restart keeps the wanted Ritz vectors and a quarter of the others, in whole blocks.
            # T is diagonal in their basis, and the next block is coupled to all of them.
            filled = (count + (capacity - count) // 4) // block * block
            basis[:, :filled] = product(basis, vectors[:, :filled].astype(dtype))
            projected[:] = 0
            np.fill_diagonal(projected[:filled, :filled], values[:filled])
            coupled_from = 0
        check_at = min(filled + max(6 * block, count // 2), capacity)
    raise DivergedError("The factorization did not converge. Try another `rank`.")


def _project_out(vectors: Array, basis: Array) -> Array:
    """One pass of Gram-Schmidt, in place. Returns the coefficients of what it took away."""
    coefficients = inner(basis, vectors)
    vectors -= product(basis, coefficients)
    return coefficients


def _orthonormal(
    image: Array, basis: Array, scale: float, removed: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """Orthonormal Q and small B with image = Q B. Directions that the image lacks are filled in at random.

    The last pass over `basis` took `removed` from the image. If it left more than that, no further pass is needed.
    """
    # The image's SVD, Q diag(lengths) directions', from its Gram matrix.
    precise = image.astype(np.float64)
    squares, directions = _eigh(inner(precise, precise))
    lengths = np.sqrt(np.maximum(squares, 0))
    epsilon = float(np.finfo(image.dtype).eps)
    is_real = lengths > max(1e-6 * lengths[0], epsilon * scale)  # the others are rounding error
    inverse_lengths = np.divide(1.0, lengths, where=is_real, out=np.zeros_like(lengths))
    orthonormal = product(image, (directions * inverse_lengths).astype(image.dtype))
    # Dividing by a short length magnifies rounding error, so this Q serves only if the lengths are alike.
    if is_real.all() and lengths[-1] > max(lengths[0] / 30, 2 * removed):
        return orthonormal, lengths[:, None] * directions.T

    orthonormal[:, ~is_real] = random.standard_normal((len(image), int((~is_real).sum())))
    for _ in range(2):
        _project_out(orthonormal, basis)
        orthonormal[:] = scipy.linalg.qr(orthonormal, mode="economic", check_finite=False)[0]
    return orthonormal, inner(orthonormal, image).astype(np.float64)
