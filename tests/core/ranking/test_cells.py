"""Some cells of a product equal those cells of the whole."""

import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from recmill.core.linalg.matrices import csr
from recmill.core.ranking.scores import Scores
from recmill.core.ranking.top_n import Limits, first_of

FORMS = {"dense": np.asarray, "by row": csr, "by column": sp.csc_array}


@given(st.integers(0, 10**6), st.sampled_from(["dense", "by row"]), st.sampled_from(list(FORMS)))
def test_cells_in_every_layout(seed, left_form, right_form):
    random = np.random.default_rng(seed)
    left, right = (random.integers(-1, 3, (count, 7)).astype(np.float32) for count in (9, 13))
    columns = np.array([random.permutation(13)[:5] for _ in range(4)], np.int32)
    columns[1, 3:] = columns[2] = -1
    found = Scores.of(FORMS[left_form](left), FORMS[right_form](right)).at(slice(3, 7), columns)
    expected = np.take_along_axis((left @ right.T)[3:7], columns, axis=1) * (columns >= 0)
    np.testing.assert_array_equal(found, expected)


def test_a_score_of_zero_or_of_rounding_error_falls_through_to_the_next_tier():
    personal = Scores.of(np.float32([[1, 1e-8]]), np.float32([[1, 0], [0, 1], [0, -1], [0.01, 0]]))
    popular = Scores.same_for_all(1, np.array([0, 1, 2, 0]))
    lists, tiers = first_of([personal, popular], 4, Limits(np.ones(4, bool), csr((1, 4))), positive_only=True)
    assert lists.columns.tolist() == [[0, 3, 2, 1]]
    assert tiers.tolist() == [[0, 0, 1, 1]]
