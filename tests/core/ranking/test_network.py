"""The ranker's network, on made-up inputs."""

import numpy as np
from scipy.special import log_softmax

from recmill.core.ranking.network import Examples, Network, train

NAMES = ("a: x", "b: x", "c: x")


def examples(merit, rows=2000, seed=0):
    """The true candidate is the one of most merit."""
    inputs = np.random.default_rng(seed).standard_normal((rows, 3, 8), np.float32)
    targets = np.eye(8, dtype=np.float32)[merit(inputs).argmax(axis=1)]
    return Examples(NAMES, inputs, np.ones((rows, 8), bool), targets)


def accuracy(network, test):
    logits = network.logits(network.standardized(test.inputs.copy()))
    return (logits.argmax(axis=1) == test.targets.argmax(axis=1)).mean()


def test_gradients_equal_finite_differences():
    random = np.random.default_rng(0)
    weights = [random.standard_normal(shape) for shape in (3, (4, 3), 4, 4)]
    network = Network(NAMES, np.zeros(3), np.ones(3), *weights)
    inputs, targets = random.standard_normal((5, 3, 6)), random.random((5, 6))
    barriers = np.zeros((5, 6))
    barriers[0, -1], targets[0, -1] = -1e4, 0

    def loss():
        return -(log_softmax(network.logits(inputs) + barriers, axis=1) * targets).sum() / len(targets)

    for values, gradient in zip(weights, network._gradients(inputs, barriers, targets), strict=True):
        for place in np.ndindex(values.shape):
            before = loss()
            values[place] += 1e-6
            assert abs((loss() - before) / 1e-6 - gradient[place]) < 1e-3


def test_only_the_hidden_layer_learns_that_one_input_gates_another():
    def merit(inputs):
        return inputs[:, 0] * np.sign(inputs[:, 1])

    hidden, linear = train(NAMES, [examples(merit)], (32, 0), seed=0)
    test = examples(merit, seed=1)
    assert accuracy(hidden, test) > 0.6
    assert accuracy(linear, test) < 0.35


def test_the_linear_form_learns_a_weighted_sum():
    def merit(inputs):
        return 2 * inputs[:, 0] - inputs[:, 2]

    (linear,) = train(NAMES, [examples(merit)], (0,), seed=0)
    assert accuracy(linear, examples(merit, seed=1)) > 0.9
