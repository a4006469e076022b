"""Baskets, the guests who have them, and products with several variants."""

import numpy as np
import pandas as pd
import pytest

from recmill.core import Dataset, Neighbours
from recmill.core.data.baskets import Baskets
from recmill.core.data.splits import splits
from recmill.core.settings import Evaluation
from tests.support.site import site_frames


def orders(user):
    rows = [
        (user, "tea", 1),
        (None, "tea", 2),
        (None, "mug", 2),
        (None, "beer", 3),
        (None, "beer", 4),
        (None, "x", None),
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "order_id"], dtype=object)


@pytest.mark.parametrize("user", [7, "ann", b"\xff"])
def test_guests_are_learned_from_and_get_no_list(user):
    data = Dataset.from_frames(orders(user), basket="order_id")
    lists = Neighbours().fit(data).recommend()
    assert lists[["user_id", "item_id", "source"]].values.tolist() == [
        [user, "mug", "history"],
        [user, "beer", "popular"],
    ]
    assert data.dropped == {"no user": 1, "guest (learned from, given no list)": 4}


def test_guests_are_never_tested_on():
    data = Dataset.from_frames(site_frames()["events"], time="at", basket="order_id")
    for protocol in ("temporal", "holdout", "cold_users"):
        tested = [
            cases.rows
            for split in splits(data, Evaluation(protocol=protocol))
            for cohort, cases in split.cases.items()
            if cohort != "cold_item"
        ]
        assert data.users.guests.any()
        assert not data.users.guests[np.concatenate(tested)].any()


def baskets(rows, **columns):
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "key"])
    data = Dataset.from_frames(events, **columns)
    return sorted(
        "".join(data.items.ids.take(row.nonzero()[0]).to_pylist()) for row in Baskets.of(data).items.toarray()
    )


def test_a_basket_is_one_users():
    assert baskets([(1, "a", 5), (1, "b", 5), (2, "c", 5), (1, "d", 6), (1, "e", None)], basket="key") == [
        "ab",
        "c",
        "d",
    ]


def test_without_baskets_events_close_in_time_are_together():
    times = ["2024-01-01 10:00", "2024-01-01 10:20", "2024-01-01 10:45", "2024-01-01 15:00"]
    rows = [(1, item, time) for item, time in zip("abcd", times, strict=True)]
    assert baskets([*rows, (2, "e", times[3])], time="key") == ["abc", "d", "e"]
    assert baskets([(1, "a", "2024-01-01"), (1, "b", "2024-01-04"), (1, "c", "2024-06-01")], time="key") == ["ab", "c"]


def leads(parents, ids=(1, 2, 3, 4), like=None):
    items = pd.DataFrame({"item_id": ids, "parent": parents})
    events = pd.DataFrame({"user_id": 1, "item_id": ids})
    return Dataset.from_frames(events, items=items, item_variant_of="parent", like=like)


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        (["A", " a", "", None], [0, 0, 2, 3]),
        ([None, 1, 1, None], [0, 0, 0, 3]),  # the parent is a row of the table
        ([0, 1, 0, 0], [0, 0, 2, 3]),
        ([4, 8, 9, None], [0, 1, 2, 3]),  # parent 4 and item 4 are unrelated
    ],
)
def test_products(parents, expected):
    assert leads(parents).items.leads.tolist() == expected


def test_a_product_keeps_its_lead_when_that_leaves_the_catalogue():
    before = leads(["a", "a", "b", "b"])
    assert leads(["a", "b", "b", "a"], ids=(2, 3, 4, 5), like=before).items.leads.tolist() == [0, 0, 2, 2, 0]


def test_variants_share_what_is_learned_and_the_best_available_one_is_shown():
    rows = [(1, "shirt-s"), (1, "tie-red"), (2, "shirt-m"), (3, "tie-blue"), (4, "tie-blue"), (5, "tie-green")]
    rows += [(user, "tie-green") for user in (6, 7)] + [(user, "hat") for user in range(10, 20)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id"])
    items = events[["item_id"]].drop_duplicates()
    items = items.assign(parent=items.item_id.str.split("-").str[0], in_stock=items.item_id != "tie-green")
    data = Dataset.from_frames(events, items=items, item_variant_of="parent", item_available="in_stock")
    lists = Neighbours().fit(data).recommend(users=[2])
    assert lists[["item_id", "source"]].values.tolist() == [["tie-blue", "history"], ["hat", "popular"]]
