"""The memory estimate, against the peaks that runs on these shapes of data were measured to have."""

import mmap

import numpy as np
import pytest
import scipy.sparse as sp

from recmill.core import Dataset, PureSVD
from recmill.core.linalg.matrices import csr
from recmill.core.recommend.rules import Rules
from recmill.core.recommend.scope import Scope
from recmill.core.selection import footprint
from recmill.core.settings import Evaluation, ListOptions

GB = 2**30


def estimate(features=None, allowed=None, reading=0):
    """For 5,000 users and 20,000 items, of which some thousands have no events."""
    data = Dataset.from_matrices(sp.random_array((5000, 20_000), density=0.0004, rng=0), features)
    scope = Scope(data, Rules(allowed=allowed), ListOptions())
    return footprint.peak(scope, [PureSVD(rank=8)], Evaluation(), reading, 0) / GB


def ones(rows, columns):
    indices = np.tile(np.arange(columns, dtype=np.int32), rows)
    return csr((np.ones(rows * columns, np.float32), indices, columns * np.arange(rows + 1)))


def test_vectors_count():
    assert estimate(features=ones(20_000, 768)) == pytest.approx(1.53, rel=0.3)


def test_segments_count():
    assert estimate(allowed=ones(2000, 4400)) == pytest.approx(1.25, rel=0.3)


def test_the_estimate_is_never_below_what_reading_took():
    assert estimate(reading=3 * GB) > 3


def test_growth_is_measured():
    def allocate():
        """Fresh pages, where NumPy might be given some that earlier tests have freed."""
        held = np.frombuffer(mmap.mmap(-1, 2**27), np.uint8)
        held[:] = 1
        return held

    held, growth = footprint.measured(allocate)
    assert growth > 0.5 * held.nbytes
