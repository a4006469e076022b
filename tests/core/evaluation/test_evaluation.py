import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, ndcg_score

from recmill.core import CMF, Dataset, Ease, HybridSVD, InputError, Offsets, Popular, Workspace
from recmill.core.data.splits import cut_at, splits
from recmill.core.evaluation import metrics
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.comparison import compare
from recmill.core.evaluation.trials import Trials
from recmill.core.linalg.matrices import csr
from recmill.core.models.registry import expand
from recmill.core.selection.selector import ModelSelector
from recmill.core.settings import Evaluation, ListOptions
from tests.support.project import shop_frames


def shop(change=lambda events: events, shuffle=False, users=400, **more):
    frames = shop_frames(users, 120)
    if shuffle:
        frames["items"]["genre"] = np.random.default_rng(0).permutation(frames["items"].genre)
    described = {"items": frames["items"], "item_features": {"genre": "category"}}
    described |= {} if shuffle else {"users": frames["users"], "user_features": {"taste": "category"}}
    events = frames["events"].assign(
        stars=lambda frame: 3 + 2 * (frame.user_id % 4 == frame.item_id.str[1:].astype(int) % 4) - frame.index % 2
    )
    return Dataset.from_frames(change(events), time="at", **described, **more)


def test_metrics_by_hand():
    lists = np.array([[5, 1, 2], [0, -1, -1], [-1, -1, -1], [3, 4, 0]])
    truth = csr(np.array([[0, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0]]))
    hit, relevant, third = metrics.hits(lists, truth), np.array([4, 1, 2, 1]), 1 / np.log2(3)
    expected = {
        "mrr": [1 / 2, 1, 0, 0],
        "hit_rate": [1, 1, 0, 0],
        "precision": [2 / 3, 1 / 3, 0, 0],
        "recall": [1 / 2, 1, 0, 0],
        "map": [(1 / 2 + 2 / 3) / 3, 1, 0, 0],
        "ndcg": [(third + 0.5) / (1.5 + third), 1, 0, 0],
    }
    for metric, values in expected.items():
        assert metrics.ranking_metric(metric, hit, relevant) == pytest.approx(values)
        each_alone = np.mean(
            [metrics.ranking_metric(metric, lists[:1] == item, np.ones(1, int)) for item in (1, 2, 3, 4)]
        )
        assert metrics.ranking_metric(metric, hit, relevant, one_truth=True)[0] == pytest.approx(each_alone)
    assert metrics.coverage(lists[:2], 8) == 0.5
    assert metrics.novelty(lists[1:3], np.array([1, 0, 0, 0, 0, 0]), 7).tolist() == [2, 0]


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_metrics_match_scikit_learn(seed, k):
    random = np.random.default_rng(seed)
    truth, scores = random.random((4, 12)) < 0.3, random.random((4, 12))
    truth[:, 0] = True
    hit, relevant = metrics.hits(np.argsort(-scores), csr(truth)), truth.sum(axis=1)
    assert metrics.ranking_metric("ndcg", hit[:, :k], relevant).mean() == pytest.approx(ndcg_score(truth, scores, k=k))
    assert metrics.ranking_metric("map", hit, relevant)[0] == pytest.approx(
        average_precision_score(truth[0], scores[0])
    )
    ratings, tied = random.integers(1, 6, (4, 12)), random.integers(0, 4, (4, 12)).astype(float)
    assert metrics.rating_ndcg(csr(ratings), tied.ravel(), k).mean() == pytest.approx(
        ndcg_score(2**ratings - 1, tied, k=k)
    )


def test_intervals_are_students_and_a_repeated_user_counts_once():
    values = np.random.default_rng(0).random(25)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert metrics.estimate(values, np.arange(25)).interval == pytest.approx(expected)
    assert metrics.estimate(np.tile(values, 3), np.tile(np.arange(25), 3)).interval == pytest.approx(expected)


LEARNERS = [
    HybridSVD(rank=4, beta=0.3, trend=0.5, fade_days=9.0),
    CMF(rank=4),
    Offsets(rank=4),
    Ease(),
    Popular(recent_days=5.0),
]


def assert_same_model(model, first, second):
    first, second = model.fit(first.train), model.fit(second.train)
    np.testing.assert_array_equal(first.item_factors, second.item_factors)
    pd.testing.assert_frame_equal(first.recommend(), second.recommend())


@pytest.mark.parametrize("model", LEARNERS, ids=lambda model: model.kind)
def test_nothing_after_the_cut_reaches_the_model(model):
    cut = pd.Timestamp("2024-03-20")

    def scrambled(events):
        late = events["at"] >= cut
        return events.assign(
            item_id=events.item_id.mask(late, "i119"),
            user_id=events.user_id.mask(late, 1399),
            stars=events.stars.mask(late, 999),
        )

    assert_same_model(
        model,
        *(
            cut_at(data, cut.value // 1000, 2**62, False)
            for data in (shop(value="stars"), shop(scrambled, value="stars"))
        ),
    )


@pytest.mark.parametrize("model", LEARNERS, ids=lambda model: model.kind)
def test_nothing_of_the_held_out_items_reaches_the_model(model):
    plan, data = Evaluation(protocol="cold_items", folds=1), shop()
    (split,) = splits(data, plan)
    held = data.items.ids.filter(data.item_has_events & ~split.train.item_has_events).to_pylist()
    (other,) = splits(
        shop(
            lambda events: events.assign(user_id=events.user_id.mask(events.item_id.isin(held), 1001)),
            drop_placeholders=False,
        ),
        plan,
    )
    assert len(held) > 20
    assert_same_model(model, split, other)


@pytest.mark.parametrize("protocol", ["temporal", "holdout", "cold_users", "cold_items", "ratings"])
def test_no_protocol_trains_on_its_truth(protocol):
    made = splits(shop(value="stars", feedback="ratings"), Evaluation(protocol=protocol, folds=5))
    assert len(made) == 5
    for split in made:
        for cohort, cases in split.cases.items():
            seen = split.train.seen.T if cohort == "cold_item" and protocol != "ratings" else split.train.seen
            known = csr(seen)[cases.rows]
            assert not known.multiply(cases.truth).nnz
            assert cohort == "warm" or not known.nnz or (protocol, cohort) == ("ratings", "cold_item")
    if protocol == "holdout":
        tested = np.concatenate([split.cases["warm"].rows for split in made])
        assert len(set(tested)) == len(tested) == sum(split.cases["warm"].truth.nnz for split in made)


def searched(data, grids, ablate=True, **plan):
    trials = Trials(data, Evaluation(**plan), ListOptions(), Workspace())
    comparison = compare(
        trials, {name: [Candidate(model) for model in expand(grid, name)] for name, grid in grids.items()}, ablate
    )
    return trials, comparison, {(m.model, m.cohort, m.metric, m.k): m for m in comparison.measurements}


def test_a_rank_grid_is_one_fit_and_an_alpha_grid_one_analysis():
    grid = {
        "kind": "hybrid_svd",
        "rank": [1, 4, 30],
        "alpha": [0.3, 0.8],
        "trend": [0.0, 1.0],
        "factorization": "cholesky",
    }
    trials = Trials(shop(), Evaluation(protocol="holdout", folds=2), ListOptions(), Workspace())
    trials.run(candidates := [Candidate(model) for model in expand(grid, "svd")])
    assert trials.fit_count == 2 * 2
    assert len(trials.workspace.similarities()) == 1
    assert trials.best(candidates, "warm").model.rank == 4


def test_the_report_uses_other_users_than_the_choice():
    trials, comparison, figures = searched(
        shop(),
        {"svd": {"kind": "hybrid_svd", "rank": [1, 4]}, "luck": {"kind": "random"}},
        protocol="holdout",
        k=[10, 3],
    )
    choosing, reporting = (
        trials.sample(comparison.choice["warm"].candidate, "warm", ("ndcg", 10), report) for report in (False, True)
    )
    assert comparison.choice["warm"].name == "svd"
    assert not set(choosing.units) & set(reporting.units)
    ndcg = figures["svd", "warm", "ndcg", 10]
    assert ndcg.ci_low < ndcg.value == pytest.approx(reporting.values.mean())
    assert ndcg.value < ndcg.ci_high
    assert figures["luck", "warm", "ndcg_vs_best", 10].ci_high < 0 < figures["svd", "warm", "lift", 10].ci_low - 1
    assert {metric for _, _, metric, k in figures if k == 3} == {*metrics.RANKING_METRICS, "coverage", "novelty"}


def test_real_features_help_and_shuffled_ones_do_not():
    grids = {"svd": {"kind": "hybrid_svd", "rank": 4, "alpha": 0.9}}
    assert searched(shop(), grids, protocol="cold_items")[2]["svd", "cold_item", "ndcg_vs_no_features", 10].ci_low > 0
    assert (
        searched(shop(shuffle=True), grids, protocol="holdout")[2]["svd", "warm", "ndcg_vs_no_features", 10].value < 0
    )


def test_the_ratings_protocol():
    data = shop(value="stars", feedback="ratings")
    trials, comparison, figures = searched(
        data, {"m": {"kind": "offsets", "rank": 4, "regularization": 2.0}}, protocol="ratings", folds=1
    )
    assert {cohort for _, cohort, metric, _ in figures if metric == "rmse"} == {
        "warm",
        "cold_user",
        "cold_item",
        "both_cold",
    }
    cases = trials.splits[0].cases["both_cold"]
    rows, items = cases.truth.nonzero()
    errors = (
        comparison.choice["warm"].candidate.model.fit(trials.splits[0].train).predict_at(cases.rows[rows], items)
        - cases.truth.data
    )
    assert figures["m", "both_cold", "rmse", None].value == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert figures["m", "cold_user", "rmse_vs_no_features", None].ci_high < 0
    with pytest.raises(InputError, match="predicts no ratings"):
        searched(data, {"m": {"kind": "ease"}}, protocol="ratings")


def test_random_search_is_seeded():
    grid = {"kind": "cmf", "rank": list(range(1, 200)), "regularization": list(range(1, 200))}
    assert expand(grid, "m", 5, seed=1) == expand(grid, "m", 5, seed=1) != expand(grid, "m", 5, seed=2)
    with pytest.raises(InputError, match="39,601 settings"):
        expand(grid, "m")


def selector(data, **options):
    return ModelSelector(data, {}, Evaluation(folds=1), ListOptions(**options), Workspace())


def test_the_automatic_choice_is_repeatable_beats_popularity_and_is_dropped_when_it_stops_working():
    comparison = selector(shop()).search()
    assert comparison == selector(shop(lambda events: events[::-1])).search()
    assert comparison.lift.ci_low > 1
    assert comparison.choice["cold_user"].name != "popular" != comparison.choice["cold_item"].name
    assert selector(shop()).recheck(comparison).choice == comparison.choice
    noise = shop(lambda events: events.assign(item_id=np.random.default_rng(0).permutation(events.item_id)))
    assert selector(noise).recheck(comparison) is None


def test_with_repeats_the_choice_matches_your_own_most_frequent_items():
    def habits(events):
        again = events.sample(3 * len(events), replace=True, weights=np.arange(len(events)) % 5, random_state=0)
        return pd.concat([events, again.assign(at=np.random.default_rng(0).choice(events["at"], len(again)))])

    data = shop(habits)
    warm = selector(data, repeat_items=True).search().choice["warm"].candidate
    trials = Trials(data, Evaluation(protocol="holdout", seed=9), ListOptions(repeat_items=True), Workspace())
    most_frequent = Candidate(Popular(repeats=1000.0))
    trials.run([warm, most_frequent])
    assert trials.validation_score(most_frequent, "warm").value > 0.5
    assert trials.validation_score(warm, "warm", most_frequent).interval[1] > 0
