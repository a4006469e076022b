"""The scorers of lists other than the recommendations, each on a planted pattern."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recmill.core import Dataset, HybridSVD
from recmill.core.linalg.matrices import dense
from recmill.core.models.shelves import charts
from recmill.core.models.shelves.list_models import ListModels
from recmill.core.models.shelves.repeats import Repeats
from recmill.core.models.shelves.together import fit_together
from recmill.core.ranking.top_n import Limits, top_n
from recmill.core.recommend.recommender import Recommender
from recmill.core.settings import ListOptions
from tests.support import patterns

DAY = 86_400 * 10**6


def test_companions_follow_what_goes_together_now():
    """Each item has a partner for 250 days, and another for the last 100. Plain counts name the first."""
    random = np.random.default_rng(0)
    rows = []
    for order in range(30_000):
        day, item = random.integers(350), random.integers(200)
        rows += [(order, item, day), (order, 200 + (item + (day >= 250)) % 200, day)]
    events = patterns.log(rows)
    links = dense(fit_together(Dataset.from_frames(events.assign(order=events.user_id), time="at", basket="order")))
    assert (links[:200].argmax(axis=1) == 200 + (np.arange(200) + 1) % 200).mean() > 0.95


def test_a_staple_is_offered_when_it_is_due_and_not_just_after_it_was_bought():
    past, last = patterns.without_last(patterns.cycles())
    data = Dataset.from_frames(past, time="at")
    scores = Repeats.fit(data).scores(data, np.arange(len(last)))
    lists = top_n(scores, 5, Limits(data.items.eligible, data.barred(True))).columns
    assert (data.items.ids.take(lists[:, 0]).to_numpy() == last).mean() > 0.95
    assert (lists[:, 3:] == -1).all()


def steady(extra=(), days=100):
    """Item i sells at a steady rate that falls with i."""
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, 201)
    items = random.choice(200, 40_000, p=shares / shares.sum())
    rows = [*zip(range(40_000), items, random.uniform(0, days, 40_000), strict=True), *extra]
    return Dataset.from_frames(patterns.log(rows), time="at")


def test_only_a_real_rise_scores_above_one():
    risers = [(50_000 + user, 150, 97) for user in range(25)]
    (scores,) = charts.Risers(charts.Counting(steady(risers), None)).scores(np.arange(1))
    assert np.flatnonzero(scores > 1).tolist() == [150]


def test_a_thin_group_leans_on_everyone_and_a_large_one_does_not():
    data = steady([(50_000 + user, 150, 99) for user in range(302)])
    groups = np.append(np.full(40_000, -1), [0] * 300 + [1] * 2)
    scores = charts.BestSellers(charts.Counting(data, None, groups, 2)).scores(np.arange(2))
    assert scores.argmax(axis=1).tolist() == [150, 0]


def test_new_arrivals_go_by_sales_for_their_time_on_sale():
    slow = [(50_000 + user, 300, 80 + user / 2) for user in range(40)]
    quick = [(60_000 + user, 301, 99) for user in range(15)]
    (scores,) = charts.NewArrivals(charts.Counting(steady(slow + quick), None), 30 * DAY).scores(np.arange(1))
    assert np.flatnonzero(scores).tolist() == [200, 201]
    assert scores[201] > scores[200]


def similar_items(data, is_automatic, rank):
    fitted = HybridSVD(rank=rank, alpha=0.0).fit(data)
    models = ListModels.fit(fitted, ["similar"], is_automatic)
    recommender = replace(Recommender.of(data, ListOptions(), fitted), list_models=models)
    return recommender.similar_items(np.arange(len(data.items)), 5).columns


@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_small_markets_items_are_similar_to_each_other(is_automatic):
    small = patterns.noise(users=25, items=12, length=3)
    small = small.assign(user_id=small.user_id + 5000, item_id=small.item_id + 80)
    data = Dataset.from_frames(pd.concat([patterns.noise(users=3000), small]))
    assert (similar_items(data, is_automatic, rank=8)[80:, :3] >= 80).all()


def test_a_fresh_articles_similar_items_are_fresh():
    """Five articles come each day and are read for two, by readers who keep to a topic."""
    random = np.random.default_rng(0)
    days = random.uniform(0, 60, 30_000)
    users = random.integers(1000, size=30_000)
    articles = 5 * (days - random.integers(2, size=30_000)).clip(0).astype(int) + users % 5
    data = Dataset.from_frames(patterns.log(list(zip(users, articles, days, strict=True))), time="at")
    newest = np.arange(295, 300)
    similar = similar_items(data, True, rank=16)[newest]
    assert (similar % 5 == newest[:, None] % 5).mean() > 0.9
    assert similar.min() >= 225  # from the last quarter of the days
    assert np.median(similar_items(data, False, rank=16)[newest]) < 225
