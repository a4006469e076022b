from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recmill.core import CMF, Dataset, Ease, HybridSVD, Popular
from recmill.core.errors import DivergedError
from recmill.core.linalg.matrices import csr
from recmill.core.linalg.ridge import Ridge
from recmill.core.ranking.scores import Scores
from recmill.core.ranking.top_n import Limits, top_n
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rule_tables import build_rules
from recmill.core.recommend.sources import ITEM_FEATURES
from recmill.core.settings import ListOptions
from tests.support.project import shop_frames


@given(
    st.integers(0, 10**6),
    st.integers(1, 120),
    st.integers(1, 300),
    st.integers(1, 20),
    st.integers(0, 3),
    st.booleans(),
    st.booleans(),
)
def test_top_n_equals_sorting_everything(seed, rows, columns, n, cap, sparse_left, sparse_right):
    random = np.random.default_rng(seed)
    # Small whole numbers are exact in float32, and tie often.
    left, right = (random.integers(-3, 4, (count, 5)).astype(np.float32) for count in (rows, columns))
    right *= random.choice([1, 1, 8], (columns, 1))
    boost, groups = random.choice([0.5, 1, 2], columns), random.integers(-1, 4, columns).astype(np.int32)
    allowed, excluded = random.random(columns) < 0.8, random.random((rows, columns)) < 0.2
    scores = Scores.of(csr(left) if sparse_left else left, csr(right) if sparse_right else right, boost)
    found = top_n(scores, n, Limits(allowed, csr(excluded), groups, cap))
    for row, values in enumerate(left @ right.T):
        values, expected = np.where(values > 0, values * boost, values), []
        for column in np.argsort(-values, kind="stable"):
            has_room = not cap or groups[column] < 0 or (groups[expected] == groups[column]).sum() < cap
            if sparse_left and sparse_right and not values[column]:
                continue
            if allowed[column] and not excluded[row, column] and has_room and len(expected) < n:
                expected.append(column)
        assert found.columns[row].tolist() == expected + [-1] * (n - len(expected))
        assert found.scores[row, : len(expected)].tolist() == values[expected].tolist()


def test_nan_factors_are_never_ranked():
    with pytest.raises(DivergedError):
        top_n(Scores.of(np.full((2, 2), np.nan), np.ones((3, 2))), 1, Limits(np.ones(3, bool), csr((2, 3))))


pairs = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 11)), max_size=40)
MODELS = [HybridSVD(rank=2), CMF(rank=2, regularization=0.1), Ease(), Popular()]


@given(
    pairs,
    pairs,
    pairs,
    st.sets(st.integers(1, 11)),
    st.sampled_from(MODELS),
    st.integers(1, 6),
    st.integers(0, 2),
    st.integers(0, 2),
)
def test_lists_obey_every_rule_and_are_as_long_as_they_can_be(
    log, excluded, permitted, unavailable, model, n, cap, slots
):
    log, permitted = [(0, 0), *log], {(segment % 2, item) for segment, item in permitted}
    items = pd.DataFrame(
        {"item_id": range(12), "brand": np.arange(12) % 3, "stock": [item not in unavailable for item in range(12)]}
    )
    users = pd.DataFrame({"user_id": range(7), "kind": [0, 1, 0, 1, 0, 1, None]})
    described = {
        "items": items,
        "item_features": {"brand": "category"},
        "item_available": "stock",
        "users": users,
        "user_features": {"kind": "category"},
    }
    data = Dataset.from_frames(pd.DataFrame(log, columns=["user_id", "item_id"]), **described)

    def columns(rows):
        return [pa.array(column) for column in zip(*rows, strict=True)]

    tables = {"boosts": columns([(3, 5.0), (4, 0.1)]), "score_users": [pa.array([0, 1, 2, 3, 4, 6])]}
    tables |= {"exclude": columns(excluded)} if excluded else {}
    tables |= {"variety": [pa.array(items.item_id), pa.array(items.brand)]} if cap else {}
    tables |= (
        {"user_segments": columns([(user, user % 2) for user in range(6)]), "segment_items": columns(permitted)}
        if permitted
        else {}
    )
    recommender = Recommender.of(data, ListOptions(top_n=n, new_item_slots=slots, audiences="all"), model.fit(data))
    recommender = replace(recommender, rules=build_rules(data, tables, cap))

    def may_get(user, item):
        segments = {user % 2} if user < 6 else {segment for segment, _ in permitted}
        allowed = not permitted or all((segment, item) in permitted for segment in segments)
        return allowed and user != 5 and item not in unavailable and (user, item) not in {*log, *excluded}

    found = recommender.recommendations(recommender.users, reasons=True)
    assert found.rows.tolist() == [0, 1, 2, 3, 4, 6]
    for user, row, because in zip(found.rows, found.columns, found.because, strict=True):
        listed, eligible = row[row >= 0], np.array([item for item in range(12) if may_get(user, item)], int)
        assert set(listed) <= set(eligible)
        assert len(set(listed)) == len(listed)
        assert (row[: len(listed)] >= 0).all()
        assert len(listed) == min(n, np.minimum(np.bincount(eligible % 3), cap or 12).sum())
        assert np.bincount(listed % 3).max(initial=0) <= (cap or n)
        assert all((user, item) in log for item in because[because >= 0])
    audiences = recommender.audiences(recommender.scope.audience_items)
    for item, row in zip(audiences.rows, audiences.columns, strict=True):
        assert set(row[row >= 0]) <= {user for user in range(7) if may_get(user, item)}
        assert (row >= 0).sum() == min(n, sum(may_get(user, item) for user in range(7)))


def shop(events=None):
    frames = shop_frames()
    events = frames["events"] if events is None else pd.concat([frames["events"], events])
    return Dataset.from_frames(
        events,
        time="at",
        items=frames["items"],
        item_features={"genre": "category"},
        users=frames["users"],
        user_features={"taste": "category"},
    )


def test_slots_are_reserved_for_new_items():
    data = shop()
    found = Recommender.of(data, ListOptions(top_n=3, new_item_slots=1), HybridSVD(rank=4).fit(data)).recommendations(
        np.arange(118)
    )
    assert ((found.sources == ITEM_FEATURES).sum(axis=1) >= 1).all()
    assert (np.diff(found.scores) <= 0).all()


def test_the_reason_is_the_history_item_that_adds_most():
    data = shop()
    for model, effects in (
        (HybridSVD(rank=4), lambda m: m.right @ m.item_factors.T),
        (Ease(), lambda m: m.item_factors.T),
    ):
        fitted = model.fit(data)
        found = Recommender.of(data, ListOptions(top_n=2), fitted).recommendations(np.arange(50), reasons=True)
        shares = data.liked[:50].toarray()[:, :, None] * effects(fitted)[:, found.columns].transpose(1, 0, 2)
        assert np.array_equal(found.because, shares.argmax(axis=1))


def test_trend_fading_attributes_and_repeats():
    late = pd.Timestamp("2024-04-10")
    rush = [(1000 + 4 * n, "i36", late) for n in range(12)]
    moved_on = [
        (1118, "i00", pd.Timestamp("2024-01-01")),
        (1118, "i04", pd.Timestamp("2024-01-01")),
        (1118, "i01", late),
    ]
    data = shop(
        pd.DataFrame(
            [*rush, *moved_on, (1119, "i00", late), *[(1001, "i30", late)] * 3], columns=["user_id", "item_id", "at"]
        )
    )

    def first(user, repeat_items=False, **settings):
        return int(HybridSVD(rank=4, **settings).fit(data).recommend(1, [user], repeat_items).item_id[0][1:])

    assert first(1104) != 36
    assert first(1104, trend=1.0) == 36
    assert first(1118) % 4 == 0
    assert first(1118, fade_days=5.0) % 4 == 1
    assert first(1119) % 4 == 0
    assert first(1119, attribute_events=5.0) % 4 == 3
    assert first(1001) != 30
    assert first(1001, repeat_items=True) == 30


def test_graded_ratings_are_learned_from_but_never_given_as_a_reason():
    data = Dataset.from_matrices(np.array([[5, 1, 0], [0, 3, 5], [4, 0, 2]]), feedback="ratings")
    fitted = Ease(transform="graded", regularization=1.0).fit(data)
    np.testing.assert_allclose(fitted.data.liked.toarray(), [[1, 0.2, 0], [0, 0.6, 1], [0.8, 0, 0.4]], atol=1e-6)
    found = Recommender.of(data, ListOptions(top_n=1), fitted).recommendations(np.arange(3), reasons=True)
    assert found.because[:2].ravel().tolist() == [0, 2]
    assert found.because[2, 0] != 2


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    interactions = (np.random.default_rng(0).random((50, 12)) < 0.3).astype(float)
    weights = Ease(regularization=3.0).fit(Dataset.from_matrices(interactions)).item_factors
    others = interactions[:, 1:]
    expected = np.linalg.solve(others.T @ others + 3 * np.eye(11), others.T @ interactions[:, 0])
    np.testing.assert_allclose(weights[0], [0, *expected], atol=1e-5)


@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (1700, 1600), (1600, 1700)])
def test_ridge_in_either_space_by_either_solver(shape):
    random = np.random.default_rng(0)
    design = (random.random(shape) < 5 / shape[1]).astype(np.float32)
    targets, queries = random.random((shape[0], 20), np.float32), design[:3]
    ridge, inverse = Ridge(csr(design), 2.0, 1e-5), np.linalg.inv(design @ design.T + 2 * np.eye(shape[0]))
    np.testing.assert_allclose(ridge.mixes(csr(queries)), inverse @ design @ queries.T, atol=1e-4)
    np.testing.assert_allclose(ridge.coefficients(targets), design.T @ inverse @ targets, atol=1e-3)
