"""One epoch of logistic factorization with sampled negatives and AdaGrad."""

import numpy as np

from .simd import reordering_kernel

Array = np.ndarray


@reordering_kernel
def epoch(
    users: Array, items: Array, negatives: Array, indptr: Array, parts: Array, values: Array,
    user_factors: Array, part_factors: Array, user_sums: Array, part_sums: Array, rate: float, penalty: float,
) -> None:  # fmt: skip
    """An item's vector is the sum of its parts' (itself and its features). Users' column 0 stays 1, for the biases.

    Each like is paired with the highest scoring of its row of `negatives`.
    """
    depth = user_factors.shape[1]
    vector, hardest, slope = np.empty(depth, np.float32), np.empty(depth, np.float32), np.empty(depth, np.float32)
    for event in range(len(users)):
        user = user_factors[users[event]]
        rival, rival_score, own_score = -1, -np.inf, 0.0
        for draw in range(negatives.shape[1] + 1):
            item = negatives[event, draw] if draw < negatives.shape[1] else items[event]
            vector[:] = 0
            for at in range(indptr[item], indptr[item + 1]):
                part, value = part_factors[parts[at]], values[at]
                for k in range(depth):
                    vector[k] += value * part[k]
            own_score = np.float32(0)
            for k in range(depth):
                own_score += user[k] * vector[k]
            if draw < negatives.shape[1] and item >= 0 and own_score > rival_score:
                rival, rival_score = item, own_score
                hardest[:] = vector
        if rival < 0:
            continue
        up, down = np.float32(1 / (1 + np.exp(own_score))), np.float32(-1 / (1 + np.exp(-rival_score)))
        for item, error in ((np.int64(items[event]), up), (rival, down)):
            for at in range(indptr[item], indptr[item + 1]):
                _step(part_factors, part_sums, parts[at], user, error * values[at], rate, penalty)
        for k in range(depth):
            slope[k] = up * vector[k] + down * hardest[k]
        _step(user_factors, user_sums, users[event], slope, np.float32(1), rate, penalty)
        user[0] = 1


@reordering_kernel
def _step(
    factors: Array, sums: Array, row: int, direction: Array, size: np.float32, rate: float, penalty: float
) -> None:
    own, squares = factors[row], sums[row]
    for k in range(len(own)):
        slope = size * direction[k] - np.float32(penalty) * own[k]
        squares[k] += slope * slope
        own[k] += np.float32(rate) * slope / np.sqrt(squares[k])
