"""What makes one row quick changes no result."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from recmill.core.linalg.matrices import csr, from_arrays
from recmill.core.linalg.reuse import Memo, reused
from recmill.core.ranking.scores import Scores
from recmill.core.ranking.top_n import Limits, top_n
from recmill.core.resources import serial_blas


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 3, 255, 258, 2001]),
    st.sampled_from([1, 5, 64, 130]),
    st.sampled_from([1, 10, 128]),
    st.integers(0, 2),
    st.sampled_from(["spread", "nearly equal", "tied", "negative"]),
)
def test_screening_gives_the_lists_of_the_whole_product(seed, columns, rank, n, cap, shape):
    random = np.random.default_rng(seed)
    left = random.standard_normal((3, rank), np.float32) * np.float32([[1], [1e-6], [0]])
    right = random.standard_normal((columns, rank), np.float32)
    boost = random.choice([0.5, 1, 2], columns)
    match shape:
        case "spread":
            right *= random.lognormal(size=(columns, 1)) * (random.random((columns, 1)) < 0.9)
        case "nearly equal":  # by far less than the rounding loses
            right = right[:1] + right / 1000
        case "tied":
            right = right[random.integers(min(columns, 4), size=columns)]
        case "negative":
            left, right = np.abs(left), -np.abs(right)
    groups = random.integers(-1, 9, columns).astype(np.int32)
    limits = Limits(random.random(columns) < 0.9, csr(random.random((3, columns)) < 0.1), groups, cap)
    scores = Scores.of(left, right, boost)
    expected = top_n(scores, n, limits)
    with Memo().in_use():
        found = top_n(scores, n, limits)
    np.testing.assert_array_equal(found.columns, expected.columns)
    np.testing.assert_array_equal(found.scores, expected.scores)


def test_a_result_is_reused_only_in_its_memo_and_while_its_argument_lives():
    doubled = reused(lambda values: 2 * values)
    values = np.arange(3)
    memo = Memo()
    with memo.in_use():
        first = doubled(values)
        assert doubled(values) is first
        assert doubled(values.copy()) is not first
    assert doubled(values) is not first
    assert len(memo) == 1
    del values
    assert len(memo) == 0


def test_a_lone_row_does_not_pass_for_sorted():
    for indices in ([1, 4], [4, 1]):
        row = csr(from_arrays(np.float32(indices), np.int32(indices), np.array([0, 2]), 5))
        assert row.indices.tolist() == row.data.tolist() == [1, 4]


def test_blas_gets_its_threads_back_only_from_the_outermost_block():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = threads()
        with serial_blas():
            with serial_blas():
                pass
            assert threads() == {1}
        assert threads() == before
