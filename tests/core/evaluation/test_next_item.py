"""The protocol that hides each user's last step."""

import pytest

from recmill.core import Dataset, InputError
from recmill.core.data.splits import WARM, protocol_for, splits
from recmill.core.settings import Evaluation
from tests.support import patterns

ROWS = [(1, "a", 1), (1, "b", 2), (1, "c", 3), (1, "d", 3), (2, "a", 9), (3, "b", 4), (3, "b", 5)]
PLAN = Evaluation(protocol="next_item", folds=2)


def pairs(matrix, users):
    return {(int(users[row]) + 1, "abcd"[item]) for row, item in zip(*matrix.nonzero(), strict=True)}


def test_whole_steps_are_hidden_from_the_last_back_and_a_first_step_stays():
    last, before = splits(Dataset.from_frames(patterns.log(ROWS), order="step"), PLAN)
    assert pairs(last.train.seen, range(3)) == {(1, "a"), (1, "b"), (2, "a"), (3, "b")}
    assert pairs(last.cases[WARM].truth, last.cases[WARM].rows) == {(1, "c"), (1, "d")}
    assert pairs(before.cases[WARM].truth, before.cases[WARM].rows) == {(1, "b")}


def test_with_repeats_an_item_may_follow_itself():
    cases = splits(Dataset.from_frames(patterns.log(ROWS), time="at"), PLAN, repeats=True)[0].cases[WARM]
    assert (3, "b") in pairs(cases.truth, cases.rows)


def test_it_is_the_default_for_an_order_with_no_clock_and_needs_one():
    assert protocol_for(Dataset.from_frames(patterns.log(ROWS), order="step"), Evaluation()) == "next_item"
    with pytest.raises(InputError, match="`order`"):
        splits(Dataset.from_frames(patterns.log(ROWS)), PLAN)
