"""The learned ranker: one hidden layer with a linear bypass, trained by a softmax over each row's candidates.

    logit = bypass . z + output . relu(hidden z + bias),    z = (inputs - mean) * scale

Inputs are rows x inputs x candidates. With no hidden units it is the linear form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from ..kernels.inputs import standardize
from ..linalg.matrices import Array
from ..resources import parallel, serial_blas
from ..storage import storable

RATIO = " ratio"  # ends the name of an input that is a score over its row's best
_FEWEST_ROWS = 20
_SAMPLE_ROWS = 500
_BATCH = 64  # rows
_MOST_STEPS = 600
_FEWEST_STEPS = 150
_EPOCHS = 8
_LEARNING_RATE = 0.02
_DECAY = 0.2  # decoupled weight decay, per unit of learning rate
_MOMENTA = (0.9, 0.99)  # Adam's
# Adam's. A weight that moves a whole row's logits together has no gradient, and its rounding errors must not move it.
_EPSILON = 1e-4
_LARGEST_INPUT = 8  # in standard deviations. Beyond what training saw, the network would only guess
_NO_CANDIDATE = np.float32(-1e4)


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows with at least one true candidate."""

    names: tuple[str, ...]
    inputs: Array
    is_candidate: Array  # rows x candidates
    targets: Array  # likewise: what each true candidate is worth, and 0 for the rest

    def __len__(self) -> int:
        return len(self.inputs)

    @classmethod
    def joined(cls, pieces: Sequence[Examples]) -> Examples:
        """Always a copy."""
        arrays = [(piece.inputs, piece.is_candidate, piece.targets) for piece in pieces]
        return cls(pieces[0].names, *map(np.concatenate, zip(*arrays, strict=True)))


@storable
@dataclass(frozen=True, eq=False)
class Network:
    names: tuple[str, ...]  # of the inputs
    mean: Array
    scale: Array  # 1 / the standard deviation; 0 for an input that never varied, and so taught nothing
    bypass: Array  # inputs
    hidden: Array  # units x inputs
    bias: Array  # units
    output: Array  # units
    offset: float = 0.0  # makes exp(logit) about the chance of being the row's true candidate, if it has one

    def standardized(self, inputs: Array) -> Array:
        """z, in place."""
        standardize(inputs, self.mean, self.scale, np.float32(_LARGEST_INPUT))
        return inputs

    def logits(self, standard: Array) -> Array:
        """rows x candidates."""
        return self._forward(standard)[0] + np.float32(self.offset)

    def ignoring(self, is_ignored: Array) -> Network:
        """As if the flagged inputs were always at their means."""
        return replace(self, bypass=self.bypass * ~is_ignored, hidden=self.hidden * ~is_ignored)

    def _forward(self, standard: Array) -> tuple[Array, Array]:
        activations = self.hidden @ standard
        activations += self.bias[:, None]
        np.maximum(activations, 0, out=activations)
        return self.bypass @ standard + self.output @ activations, activations

    def _gradients(self, standard: Array, barriers: Array, targets: Array) -> list[Array]:
        """Of the mean cross-entropy, for bypass, hidden, bias and output."""
        logits, activations = self._forward(standard)
        errors = (softmax(logits + barriers, axis=1) * targets.sum(axis=1, keepdims=True) - targets) / len(targets)
        by_bypass = (standard @ errors[:, :, None]).sum(axis=0)[:, 0]
        by_output = (activations @ errors[:, :, None]).sum(axis=0)[:, 0]
        passed = np.multiply(activations > 0, errors[:, None, :], out=activations)
        by_hidden = (passed @ standard.transpose(0, 2, 1)).sum(axis=0) * self.output[:, None]
        by_bias = passed.sum(axis=(0, 2)) * self.output
        return [by_bypass, by_hidden, by_bias, by_output]


def train(names: tuple[str, ...], pieces: Sequence[Examples], widths: Sequence[int], seed: int) -> tuple[Network, ...]:
    """A network for each number of hidden units."""
    if sum(map(len, pieces)) < _FEWEST_ROWS:
        return (_plain_sum(names),) * len(widths)
    examples = Examples.joined(pieces)
    sampled = slice(None, None, 1 + len(examples) // _SAMPLE_ROWS)
    sample = examples.inputs[sampled].transpose(1, 0, 2)[:, examples.is_candidate[sampled]]
    mean = sample.mean(axis=1, dtype=np.float64)
    spread = sample.std(axis=1, dtype=np.float64)
    scale = np.divide(1, spread, where=spread > 1e-6, out=np.zeros_like(spread))
    untrained = replace(_plain_sum(names), mean=mean.astype(np.float32), scale=scale.astype(np.float32))
    untrained.standardized(examples.inputs)
    with serial_blas():
        return tuple(parallel(lambda width: _trained(untrained, examples, width, seed), widths))


def _plain_sum(names: tuple[str, ...]) -> Network:
    """With nothing to learn from: the mean of the scorers' opinions of what the user liked."""
    has_ratios = any(name.endswith(RATIO) for name in names)
    counts = [(name.endswith(RATIO) if has_ratios else ":" in name) and "disliked" not in name for name in names]
    is_ratio = np.array(counts, np.float32)
    zeros = np.zeros(len(names), np.float32)
    no_units = np.zeros((0, len(names)), np.float32)
    return Network(names, zeros, zeros + 1, is_ratio / max(is_ratio.sum(), 1), no_units, zeros[:0], zeros[:0])


def _trained(untrained: Network, examples: Examples, width: int, seed: int) -> Network:
    """By Adam, with a learning rate that falls to zero. The examples are standardized already."""
    random = np.random.default_rng(seed)
    size = len(untrained.names)
    network = replace(
        untrained,
        bypass=np.zeros(size, np.float32),
        hidden=random.standard_normal((width, size), np.float32) / np.float32(size**0.5),
        bias=np.zeros(width, np.float32),
        output=random.standard_normal(width, np.float32) * np.float32(0.01),
    )
    weights = [network.bypass, network.hidden, network.bias, network.output]
    barriers = np.where(examples.is_candidate, np.float32(0), _NO_CANDIDATE)
    targets = examples.targets
    steps = int(np.clip(_EPOCHS * len(examples) / _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    epochs = -(-steps * _BATCH // len(examples))
    order = np.concatenate([random.permutation(len(examples)) for _ in range(epochs)])
    first_moments = [np.zeros_like(values) for values in weights]
    second_moments = [np.zeros_like(values) for values in weights]
    for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH), start=1):
        gradients = network._gradients(examples.inputs[batch], barriers[batch], targets[batch])
        rate = _LEARNING_RATE * (1 - (step - 1) / steps)
        for values, gradient, first, second in zip(weights, gradients, first_moments, second_moments, strict=True):
            first += (1 - _MOMENTA[0]) * (gradient - first)
            second += (1 - _MOMENTA[1]) * (gradient**2 - second)
            direction = first / (1 - _MOMENTA[0] ** step) / (np.sqrt(second / (1 - _MOMENTA[1] ** step)) + _EPSILON)
            values -= rate * (direction + _DECAY * values)
    sample = order[:_SAMPLE_ROWS]
    logits, _ = network._forward(examples.inputs[sample])
    return replace(network, offset=-float(np.median(logsumexp(logits + barriers[sample], axis=1))))
