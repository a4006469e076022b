"""Turning scores into a ranker's inputs."""

import numpy as np

from .compiling import kernel

Array = np.ndarray


@kernel
def root_and_ratio(scores: Array, roots: Array, ratios: Array) -> None:
    """Each score's signed root, which tames its long tail, and that root's ratio to the largest of its row."""
    row_roots = np.empty(scores.shape[1], np.float32)
    for row in range(len(scores)):
        for place in range(len(row_roots)):
            row_roots[place] = np.copysign(np.sqrt(abs(scores[row, place])), scores[row, place])
        largest = np.float32(1e-6)
        for root in row_roots:
            largest = max(largest, abs(root))
        inverse = np.float32(1) / largest
        for place in range(len(row_roots)):
            roots[row, place] = row_roots[place]
            ratios[row, place] = row_roots[place] * inverse


@kernel
def standardize(inputs: Array, mean: Array, scale: Array, largest: float) -> None:
    """In place, and clipped. `inputs` is rows x inputs x candidates."""
    for row in range(len(inputs)):
        for number in range(len(mean)):
            values = inputs[row, number]
            for place in range(len(values)):
                values[place] = min(max((values[place] - mean[number]) * scale[number], -largest), largest)


@kernel
def unit_entries(indptr: Array, values: Array) -> Array:
    """The values of a sparse matrix, with each row that has any scaled to unit length."""
    scaled = np.empty(len(values), np.float32)
    for row in range(len(indptr) - 1):
        squares = 0.0
        for at in range(indptr[row], indptr[row + 1]):
            squares += values[at] ** 2
        scale = 1 / np.sqrt(squares) if squares > 0 else 1.0
        for at in range(indptr[row], indptr[row + 1]):
            scaled[at] = values[at] * scale
    return scaled
