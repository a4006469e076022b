"""Steps of logistic factorization with sampled negatives and AdaGrad, which here keeps one sum for each row."""

import numpy as np

from .compiling import reordering_kernel

Array = np.ndarray


@reordering_kernel
def descend(
    likers: Array, liked: Array, negatives: Array, users: Array, items: Array, user_sums: Array, item_sums: Array,
    from_features: Array, item_slopes: Array, rate: np.float32, penalty: np.float32,
) -> None:  # fmt: skip
    """Each like is paired with the highest scoring of its row of `negatives`. Users' column 0 stays 1, for the biases.

    `items` includes `from_features`, which is not penalised here; `item_slopes` collects the gradient for it.
    """
    slope, nothing = np.empty(users.shape[1], np.float32), np.zeros(users.shape[1], np.float32)
    for event in range(len(likers)):
        user, rival, rival_score = users[likers[event]], np.int64(-1), -np.inf
        for item in negatives[event]:
            score = _dot(user, items[item])
            if item >= 0 and score > rival_score:
                rival, rival_score = item, score
        if rival < 0:
            continue
        good, bad = items[liked[event]], items[rival]
        up = np.float32(1 / (1 + np.exp(_dot(user, good))))
        down = np.float32(-1 / (1 + np.exp(-rival_score)))
        for k in range(len(slope)):
            slope[k] = up * good[k] + down * bad[k]
        for turn in range(2):
            item, error = (rival if turn else liked[event]), (down if turn else up)
            item_sums[item] += error * error * _dot(user, user)
            anchor = from_features[item] if len(from_features) else nothing
            _step(items[item], user, error, anchor, penalty, rate / np.sqrt(item_sums[item]))
            if len(item_slopes):
                _step(item_slopes[item], user, error, nothing, np.float32(0), np.float32(1))
        user_sums[likers[event]] += _dot(slope[1:], slope[1:])
        _step(user, slope, np.float32(1), nothing, penalty, rate / np.sqrt(user_sums[likers[event]]))
        user[0] = 1


@reordering_kernel
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@reordering_kernel
def _step(row: Array, direction: Array, size: np.float32, anchor: Array, penalty: np.float32, rate: np.float32) -> None:
    for k in range(len(row)):
        row[k] += rate * (size * direction[k] - penalty * (row[k] - anchor[k]))
