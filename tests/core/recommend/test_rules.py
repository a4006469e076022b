"""Segments, audiences, reasons and the limit on lists."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from recmill.core import Dataset, Ease, HybridSVD, InputError, Popular
from recmill.core.data.splits import splits
from recmill.core.linalg.matrices import csr
from recmill.core.ranking.permitted import Permitted
from recmill.core.ranking.scores import Scores
from recmill.core.ranking.top_n import Limits, top_n
from recmill.core.recommend.explanation import explain
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rule_tables import build_rules
from recmill.core.recommend.rules import Rules
from recmill.core.recommend.scope import require_list_memory
from recmill.core.settings import Evaluation, ListOptions
from tests.support.project import FIXED, SHOP, shop_frames


def columns(rows):
    return [pa.array(column) for column in zip(*rows, strict=True)]


def recommender_of(data, model=None, tables=None, cap=0, **options):
    plain = Recommender.of(data, ListOptions(**options), (model or HybridSVD(rank=4)).fit(data))
    return replace(plain, rules=build_rules(data, tables or {}, cap))


def listed(lists):
    return [row[row >= 0].tolist() for row in lists.columns]


def random_data(users=30, items=12):
    return Dataset.from_matrices((np.random.default_rng(0).random((users, items)) < 0.4).astype(float))


@pytest.mark.parametrize("sparse_left", [False, True])
@pytest.mark.parametrize("sparse_right", [False, True])
def test_large_and_small_segments_rank_as_if_the_other_cells_were_excluded(sparse_left, sparse_right):
    random = np.random.default_rng(0)
    left, right = (random.integers(-3, 4, (count, 5)).astype(np.float32) for count in (900, 500))
    members = random.random((40, 500)) < 0.6
    kinds = random.permutation(np.append(np.zeros(600, int), random.integers(1, 40, 300)))
    permitted = Permitted(kinds, csr(sp.eye_array(40)), csr(members))
    assert len(list(permitted.large_kinds(110_000))) == 1
    scores = Scores.of(csr(left) if sparse_left else left, csr(right) if sparse_right else right)
    excluded = random.random((900, 500)) < 0.1
    limits = Limits(random.random(500) < 0.9, csr(excluded), random.integers(-1, 4, 500).astype(np.int32), 2)
    actual = top_n(scores, 8, replace(limits, permitted=permitted))
    expected = top_n(scores, 8, replace(limits, excluded=csr(excluded | ~members[kinds])))
    np.testing.assert_array_equal(actual.columns, expected.columns)
    np.testing.assert_array_equal(actual.scores, expected.scores)


def test_segments_take_memory_only_for_their_rows():
    tables = {
        "user_segments": columns([(0, 0)]),
        "segment_items": columns([(segment, segment % 500) for segment in range(2000)]),
    }
    allowed = build_rules(random_data(items=500), tables, 0).allowed
    assert allowed.shape == (2001, 500)
    assert allowed.nnz == 2000


@settings(max_examples=30)
@given(
    st.sets(st.tuples(st.integers(0, 3), st.integers(0, 11)), min_size=1, max_size=40),
    st.sampled_from([HybridSVD(rank=3), Ease()]),
)
def test_similar_items_are_the_best_of_those_allowed_wherever_the_item_is(stock, model):
    data, items = random_data(), np.arange(12)[::-1]
    tables = {"user_segments": columns([(0, 0)]), "segment_items": columns(stock)}
    actual = listed(recommender_of(data, model, tables).similar_items(items, 3))
    unruled = listed(recommender_of(data, model).similar_items(items, 11))
    for item, similar, ranking in zip(items, actual, unruled, strict=True):
        segments = {segment for segment, held in stock if held == item} or {segment for segment, _ in stock}
        assert similar == [other for other in ranking if all((s, other) in stock for s in segments)][:3]


MARKETS = {
    "user_segments": columns([(0, "UK"), (1, "fr"), (2, " "), (3, "mars")]),
    "segment_items": columns([("uk ", 0), ("uk", 1), ("uk", 2), ("fr", 3), ("fr", 4)]),
}


def test_each_spelling_of_a_segment_has_a_popular_list_under_the_rules():
    more = {"boosts": columns([(2, 100.0), (1, 10.0), (4, 100.0)]), "variety": columns([(1, "a"), (2, "a")])}
    recommender = recommender_of(random_data(), tables=MARKETS | more, cap=1)
    lists = recommender.segment_popular()
    names = recommender.rules.segment_names.take(lists.rows).to_pylist()
    expected = {"UK": [2, 0], "uk": [2, 0], "uk ": [2, 0], "fr": [4, 3], "mars": []}
    assert dict(zip(names, listed(lists), strict=True)) == expected


def test_without_segments_there_are_no_segment_lists():
    assert listed(recommender_of(random_data()).segment_popular()) == []


def test_a_popular_length_of_zero_empties_only_the_list_for_all():
    tables = {"user_segments": columns([(0, "a")]), "segment_items": columns([("a", 1)])}
    recommender = recommender_of(random_data(), tables=tables, popular=0)
    assert listed(recommender.popular()) == [[]]
    assert listed(recommender.segment_popular()) == [[1]]


def test_a_rule_that_quotes_a_user_marks_the_id():
    tables = MARKETS | {"user_segments": columns([(17, "uk"), (17, "fr")])}
    with pytest.raises(InputError, match="17") as caught:
        build_rules(random_data(), tables, 0)
    assert "17" not in caught.value.anonymous


def shop_with(users):
    frames = shop_frames()
    described = {} if users is None else {"users": frames["users"][:users]}
    return Dataset.from_frames(
        frames["events"], time="at", items=frames["items"], item_features={"genre": "category"}, **described
    )


@pytest.mark.parametrize(("rows", "reachable"), [(None, 118), (30, 30), (0, 0)])
def test_audiences_hold_only_the_rows_of_users(rows, reachable):
    recommender = recommender_of(shop_with(rows), audiences="all", audience=200)
    audiences = listed(recommender.audiences(recommender.scope.audience_items))
    assert {user for audience in audiences for user in audience} == set(range(reachable))
    assert recommender.scope.audience_users.tolist() == list(range(reachable))
    assert len(recommender.users) == 118
    counts = [note.split()[0] for note in recommender.scope.notes()]
    assert counts == ([] if rows is None else [str(118 - rows)])


def test_evaluation_asks_audiences_only_for_the_rows_of_users():
    (split,) = splits(shop_with(30), Evaluation(protocol="cold_items", folds=1))
    assert split.cases["cold_item"].truth.indices.max() < 30


def test_the_reason_is_the_strongest_available_item():
    frames = shop_frames()

    def recommender(unavailable):
        items = frames["items"].assign(available=~frames["items"].item_id.isin(unavailable))
        return recommender_of(Dataset.from_frames(frames["events"], items=items, item_available="available"))

    strongest, second, *_ = (cause["item"] for cause in explain(recommender([]), "1000")["items"][0]["because"])
    without = recommender([strongest])
    because = without.recommendations(np.array([0]), reasons=True).because
    assert without.data.items.name(because[0, 0]) == second
    assert explain(without, "1000")["items"][0]["because"][0]["item"] == second


def test_the_limit_on_lists_is_for_all_of_a_runs_together(monkeypatch):
    monkeypatch.setenv("RECMILL_MEMORY_GB", str(13 * 35_000 / 2**30))
    data = random_data(users=30, items=12)
    require_list_memory(data, Rules(), ListOptions(top_n=1000, similar_items=0))
    with pytest.raises(InputError, match="43,000 list places"):
        require_list_memory(data, Rules(), ListOptions(top_n=1000))


def test_the_library_refuses_lists_whose_blocks_would_each_fit(monkeypatch):
    model = Popular().fit(Dataset.from_frames(pd.DataFrame({"user_id": range(400_000), "item_id": 1})))
    monkeypatch.setenv("RECMILL_MEMORY_GB", "0.04")
    with pytest.raises(InputError, match="4,000,000 list places"):
        model.recommend(10)


def test_check_counts_users_outside_users_and_refuses_too_many_places(project, monkeypatch):
    frames = shop_frames()
    project.load(**frames | {"users": frames["users"][:30]}).configure(SHOP + FIXED + "[output]\ntop_n = 1000")
    monkeypatch.setenv("RECMILL_MEMORY_GB", "0.001")
    result = project.call("check", expect=2)
    assert "88 users with lists are not in [users]" in result.out
    assert "list places" in result.out + result.err
