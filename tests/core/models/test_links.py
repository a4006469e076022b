"""`neighbours` and `sequence`, against their formulas written out densely."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from recmill.core import Dataset, InputError, Neighbours, Sequence
from recmill.core.data.steps import Steps
from recmill.core.linalg.matrices import dense
from recmill.core.models.sequence import strongest_features

USERS, ITEMS = 40, 15


@pytest.fixture
def events():
    random = np.random.default_rng(0)
    columns = {"user_id": random.integers(USERS, size=400), "item_id": random.integers(ITEMS, size=400)}
    day = random.integers(12, size=400) ** 2
    return pd.DataFrame(columns | {"day": day, "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")})


def likes(events):
    return (pd.crosstab(events.user_id, events.item_id).to_numpy() > 0).astype(float)


def without_diagonal(matrix):
    return matrix - np.diag(np.diag(matrix))


def test_neighbours_equal_the_formula(events):
    liked = likes(events)
    counts = liked.sum(axis=0)
    normal = liked / np.sqrt(liked.sum(axis=1))[:, None] / np.sqrt(counts)
    expected = without_diagonal(counts[:, None] ** -0.3 * (normal.T @ normal) * counts**0.3)
    data = Dataset.from_frames(events)
    np.testing.assert_allclose(dense(Neighbours().fit(data).item_weights()), expected, rtol=1e-4)

    pruned = dense(Neighbours(neighbours=3).fit(data).item_weights())
    np.testing.assert_allclose(np.sort(pruned)[:, -3:], np.sort(expected)[:, -3:], rtol=1e-4)
    assert np.count_nonzero(pruned) == 3 * ITEMS


@pytest.mark.parametrize("gap_days", [None, 20.0])
def test_sequence_equals_the_formula(events, gap_days):
    follows = np.zeros((ITEMS, ITEMS))
    for _, own in events.groupby("user_id"):
        steps = [(day, np.unique(step.item_id)) for day, step in own.groupby("day")]
        for place, (day, sources) in enumerate(steps):
            for distance, (later_day, targets) in enumerate(steps[place + 1 : place + 4], start=1):
                weight = 1 / distance / (1 + (later_day - day) / (gap_days or np.inf))
                follows[np.ix_(sources, targets)] += weight / np.sqrt(len(sources) * len(targets))
    counts = likes(events).sum(axis=0)
    items = pd.DataFrame({"item_id": range(ITEMS), "genre": [f"g{item % 4}" for item in range(ITEMS)]})
    data = Dataset.from_frames(events, time="at", items=items, item_features={"genre": "category"})
    profiles = dense(strongest_features(data))
    by_item = without_diagonal(counts[:, None] ** -0.5 * follows)
    by_feature = (profiles.T @ counts)[:, None] ** -0.5 * (profiles.T @ follows)

    fitted = Sequence(reach=3, gap_days=gap_days).fit(data)
    np.testing.assert_allclose(dense(fitted.factors.T), np.vstack([by_item, by_feature]) * counts**-0.2, rtol=1e-4)


def test_a_step_is_one_users_events_at_one_moment():
    events = pd.DataFrame({"user_id": [1, 1, 1, 1, 2], "item_id": list("abcac"), "step": [5, 5, 9, 7, 5]})
    steps = Steps(Dataset.from_frames(events, order="step"))
    assert steps.counts.tolist() == [3, 1]
    assert dense(steps.baskets).tolist() == [[0, 0, 1], [1, 0, 0], [1, 1, 0], [0, 0, 1]]
    assert steps.pair_ages.tolist() == [1, 2, 0, 0]


def test_sequence_needs_an_order(events):
    with pytest.raises(InputError, match="`order`"):
        Sequence().fit(Dataset.from_frames(events))


def test_a_catalogue_whose_square_would_not_fit_in_memory():
    items = 400_000
    users = np.arange(items).repeat(2)
    pairs = sp.coo_array((np.ones(2 * items), (users, (users + np.tile([0, 1], items)) % items)))
    assert set(Neighbours().fit(Dataset.from_matrices(pairs)).recommend(2, users=[7]).item_id) == {6, 9}
