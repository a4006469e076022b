"""What the learned ranker learns, and what it must not."""

import numpy as np
import pandas as pd
import pytest

from recmill.core import Dataset, InputError, Neighbours, Ranker, Workspace
from recmill.core.data.splits import WARM
from recmill.core.models.ranker import ranker as ranker_module
from recmill.core.models.ranker.lessons import cuts
from recmill.core.recommend.recommender import Recommender
from recmill.core.settings import ListOptions
from tests.support import patterns

RANKER = Ranker(rank=8)


def hit_rate(model, events, n=1, **columns):
    past, last = patterns.without_last(events)
    lists = model.fit(Dataset.from_frames(past, **columns)).recommend(n)
    return (lists.item_id == last[lists.user_id].to_numpy()).sum() / len(last)


def test_it_learns_order():
    assert hit_rate(RANKER, patterns.series(), order="step") > 0.95
    assert hit_rate(Neighbours(), patterns.series(), order="step") < 0.7


def test_it_learns_when_a_staple_is_due():
    past, last = patterns.without_last(patterns.cycles())
    data = Dataset.from_frames(past, order="step")
    recommender = Recommender.of(data, ListOptions(repeat_items=True), RANKER.but(repeat_items=True).fit(data))
    firsts = recommender.recommendations(np.arange(len(last))).columns[:, 0]
    assert (data.items.ids.take(firsts).to_numpy() == last).mean() > 0.95


def test_new_items_compete_through_their_features():
    """Each day brings an item of each genre, and users take the day's item of their own genre."""
    random = np.random.default_rng(0)
    rows = [(user, 4 * day + user % 4, day) for user in range(800) for day in range(40) if random.random() < 0.3]
    items = pd.DataFrame({"item_id": range(164), "genre": [f"g{item % 4}" for item in range(164)]})
    data = Dataset.from_frames(patterns.log(rows), time="at", items=items, item_features={"genre": "category"})
    firsts = RANKER.fit(data).recommend(1)
    assert (firsts.item_id == 160 + firsts.user_id % 4).mean() > 0.9
    assert set(firsts.source[firsts.item_id >= 160]) == {"item_features"}


@pytest.mark.parametrize("protocol", ["temporal", "next_item"])
def test_no_label_reaches_a_scorer_or_an_input(protocol, monkeypatch):
    """Two logs differ only in what is hidden. Every candidate and every input of the lesson must be the same."""
    events = patterns.series(length=20)
    other = events.copy()
    is_hidden = other.step == other.step.max()
    other.loc[is_hidden, "item_id"] = np.roll(other.item_id[is_hidden], 1)
    lessons = []
    examples_from = ranker_module.examples_from

    def recording(cases, scores_of, limits_of, seed):
        everyone = np.arange(600)
        evidence = scores_of(everyone).describe(everyone)
        candidates = evidence.candidates(20, limits_of(everyone))
        lessons.append((cases.truth, candidates, evidence.inputs(candidates, slice(0, 600))))
        return examples_from(cases, scores_of, limits_of, seed)

    monkeypatch.setattr(ranker_module, "examples_from", recording)
    firsts = []
    for log in (events, other):
        lessons.clear()
        RANKER.but(labels=protocol).fit(Dataset.from_frames(log, time="at"))
        firsts.append(lessons[0])
    (truth, candidates, inputs), (other_truth, other_candidates, other_inputs) = firsts
    assert not np.array_equal(truth.indices, other_truth.indices)
    np.testing.assert_array_equal(candidates, other_candidates)
    np.testing.assert_array_equal(inputs, other_inputs)


@pytest.mark.parametrize("protocol", ["temporal", "next_item", "holdout"])
def test_labels_that_are_noise_cannot_be_predicted(protocol):
    """A scorer that had seen them would put them first."""
    data = Dataset.from_frames(patterns.noise(length=20), time="at")
    workspace = Workspace()
    fitted = RANKER.but(labels=protocol).fit(data, workspace)
    split = next(cuts(data, protocol, False, workspace))
    cases = split.cases[WARM]
    scorers = RANKER.scorers(data, workspace)
    before_cut = fitted.settings._with_scorers_only(split.train, scorers, workspace)
    evidence = before_cut.evidence(cases.rows)
    is_unseen = split.train.seen[cases.rows].toarray() == 0
    is_true = cases.truth.toarray() > 0
    columns = np.tile(np.arange(80, dtype=np.int32), (len(cases.rows), 1))
    for name, plane in zip(
        evidence.names, evidence.inputs(columns, slice(0, len(columns))).swapaxes(0, 1), strict=True
    ):
        # Scorers are not quite blind: an item that is hidden from a history has one user fewer.
        assert plane[is_true].mean() - plane[is_unseen].mean() <= 0.25 * plane[is_unseen].std() + 1e-4, name


def test_shuffling_ids_changes_no_metric_beyond_noise():
    """Half of the steps follow a ring whose ids rise by one. A model that read ids would lose that."""
    random = np.random.default_rng(0)
    moves = np.where(random.random((1500, 8)) < 0.5, 1, random.integers(200, size=(1500, 8)))
    walks = moves.cumsum(axis=1) % 200
    events = patterns.log([(user, item, step) for user, walk in enumerate(walks) for step, item in enumerate(walk)])
    shuffled = events.assign(
        user_id=random.permutation(1500)[events.user_id], item_id=random.permutation(200)[events.item_id]
    )
    plain, mixed = (hit_rate(RANKER, log, n=5, order="step") for log in (events, shuffled))
    assert plain > 0.4
    assert mixed == pytest.approx(plain, abs=0.02)


def test_a_ranker_that_learned_order_refuses_data_without_it():
    events = patterns.series(users=50)
    data = Dataset.from_frames(events, order="step")
    with pytest.raises(InputError, match="`order`"):
        RANKER.fit(data).on(Dataset.from_frames(events, like=data))
