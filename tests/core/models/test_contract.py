"""What every kind of model must do."""

import pickle
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from recmill.core import Dataset, InputError, PureSVD, load, storage
from recmill.core.api.fitted_model import with_public_methods
from recmill.core.data.assemble import Placement
from recmill.core.data.spill import SpilledStore
from recmill.core.linalg.matrices import csr
from recmill.core.models.base import Model
from recmill.core.models.fitted import Fitted
from recmill.core.models.registry import KINDS, parse_model
from tests.core.distributed.apart import Apart
from tests.support.project import shop_frames

RATED = {"feedback": "ratings", "rank": 4, "regularization": 1.0}
LIKED = {"feedback": "implicit", "rank": 4, "regularization": 3.0}
MODELS = {
    "hybrid_svd": {"rank": 4, "beta": 0.3},
    "hybrid_svd paper": {"rank": 4, "cold_start": "paper"},
    "hybrid_svd timed": {"rank": 4, "trend": 0.3, "fade_days": 30.0, "attribute_events": 1.0},
    "ease graded": {"regularization": 20.0, "transform": "graded", "fade_days": 50.0},
    "pure_svd": {"rank": 4},
    "cmf": LIKED,
    "cmf ridge": LIKED | {"cold_start": "ridge"},
    "cmf ratings": RATED | {"side_rank": 1, "main_rank": 1, "rated_weight": 0.3},
    "cmf sigmoid": LIKED | {"sigmoid": True, "user_weight": 5.0, "item_weight": 5.0},
    "offsets": LIKED,
    "offsets ratings": RATED | {"attribute_rank": 2, "free_rank": 1},
    "ease": {"regularization": 20.0},
    "neighbours": {},
    "sequence": {"gap_days": 30.0, "half_life": 6.0},
    "ranker": {"rank": 4},
    "ranker linear": {"rank": 4, "linear": True, "labels": "holdout", "low_ratings": 10.0},
    "audience_ranker": {},
    "newcomer_ranker": {},
    "popular": {},
    "sim": {},
    "lce": {"rank": 4, "regularization": 0.1},
    "fm": {"rank": 4},
    "sgd": {"rank": 4},
    "random": {},
}
NOT_PERSONAL = ("popular", "random", "audience_ranker", "newcomer_ranker")
NO_FOLD_IN = ("lce", "fm", "sgd", *NOT_PERSONAL)


def dataset(frames=None, **more):
    frames = frames or shop_frames()
    events = frames["events"]
    own_taste = events.user_id % 4 == events.item_id.str[1:].astype(int) % 4
    described = {"items": frames["items"], "item_features": {"genre": "category"}, "item_available": "available"}
    described |= {"users": frames["users"], "user_features": {"taste": "category"}}
    return Dataset.from_frames(
        events.assign(stars=np.where(own_taste, 5, 2)),
        time="at",
        value="stars",
        feedback="ratings",
        **described,
        **more,
    )


@pytest.fixture(params=MODELS)
def model(request):
    return parse_model({"kind": request.param.split()[0], **MODELS[request.param]}, "test")


def fit(model, data):
    return with_public_methods(model.fit(data))


def lists(frame):
    return frame.groupby("user_id").item_id.apply(list).to_dict()


def test_every_kind_is_here():
    assert {name.split()[0] for name in MODELS} == set(KINDS)


def test_lists_are_full_unseen_available_and_in_order(model):
    frames = shop_frames()
    frames["items"].loc[:2, "available"] = 0
    fitted = fit(model, dataset(frames))
    found = fitted.recommend(7)
    assert found.position.tolist() == list(range(1, 8)) * 120
    assert found.merge(frames["events"]).empty
    assert not found.duplicated(["user_id", "item_id"]).any()
    assert np.isfinite(found.score).all()
    assert (found.groupby(["user_id", "source"]).score.diff().dropna() <= 0).all()
    similar = fitted.similar_items(5)
    assert len(similar) == 185
    assert (similar.item_id != similar.similar_item_id).all()
    assert not {*found.item_id, *similar.similar_item_id} & {"i00", "i01", "i02"}
    assert fitted.audiences(3).item_id.tolist() == ["i38"] * 3 + ["i39"] * 3


def test_tastes_are_learned(model):
    if model.kind in NOT_PERSONAL:
        pytest.skip("not personal")
    fitted = fit(model, dataset())
    top = fitted.recommend(2)
    right = top.user_id % 4 == top.item_id.str[1:].astype(int) % 4
    assert right.mean() > 0.8
    if model.kind not in ("sim", *NO_FOLD_IN):
        assert right[top.user_id >= 1118].all()
        assert set(top.source[top.user_id >= 1118]) == {"user_features"}
    if model.kind != "sgd":
        audiences = fitted.audiences(5)
        assert (audiences.user_id % 4 == audiences.item_id.str[1:].astype(int) % 4).mean() > 0.8
        assert (fitted.recommend(38).query("item_id == 'i39'").source == "item_features").any()


def test_short_lists_are_never_padded(model):
    events = pd.DataFrame(
        {"user_id": [1, 1, 2, 2, 2], "item_id": list("ababc"), "stars": [5, 4, 5, 1, 5], "at": "2024-01-01"}
    )
    data = Dataset.from_frames(events, value="stars", feedback="ratings", time="at")
    assert lists(fit(model, data).recommend(5)) == {1: ["c"]}
    assert fit(model, Dataset.from_frames(events[:2], value="stars", feedback="ratings", time="at")).recommend().empty


def test_row_order_threads_and_subsets_change_nothing(model, monkeypatch):
    fitted = fit(model, dataset())
    whole = fitted.recommend()
    two = fitted.recommend(users=[1007, 1119])
    pd.testing.assert_frame_equal(two, whole[whole.user_id.isin([1007, 1119])].reset_index(drop=True), rtol=2e-3)
    monkeypatch.setenv("RECMILL_THREADS", "1")
    shuffled = {name: frame.sample(frac=1, random_state=1) for name, frame in shop_frames().items()}
    rounding = 1e-3 if model.kind == "ranker" else 1e-5  # a network's training magnifies its scorers'
    pd.testing.assert_frame_equal(fit(model, dataset(shuffled)).recommend(), whole, rtol=rounding)


def test_saving_and_loading(model, tmp_path):
    fitted = fit(model, dataset())
    fitted.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.settings == model
    np.testing.assert_allclose(loaded.recommend().score, fitted.recommend().score, rtol=2e-3, atol=1e-4)
    pd.testing.assert_frame_equal(loaded.similar_items(), fitted.similar_items())


def test_a_new_user_with_a_known_history_gets_the_same_scores(model):
    if model.kind in NO_FOLD_IN:
        pytest.skip("no fold-in")
    frames = shop_frames()
    fitted = fit(model, dataset(frames))
    twins = {
        name: pd.concat([frames[name], frames[name].query("user_id == 1005").assign(user_id=1)])
        for name in ("events", "users")
    }
    twins["items"] = pd.concat([frames["items"], frames["items"][:1].assign(item_id="a00")])
    folded = fitted.on(dataset(frames | twins, like=fitted.data)).recommend(40, users=[1])
    np.testing.assert_allclose(
        folded.query("item_id != 'a00'").score[:5], fitted.recommend(5, users=[1005]).score, atol=1e-3
    )
    assert "a00" in set(folded.item_id)


@pytest.fixture
def partitioned(tmp_path):
    """`dataset()` on three workers."""
    data = dataset()
    empty = replace(data, events=data.events.take(slice(0, 0)))
    with closing(SpilledStore(Apart(), tmp_path)) as store:
        store.append(data.events)
        as_they_are = Placement(*(np.arange(count, dtype=np.int32) for count in data.shape), None, None)
        yield store.dataset(empty, as_they_are, np.bincount(data.events.user, minlength=len(data.users)))


def assert_same_lists(fitted, expected):
    """Near-ties may swap places, so only the scores are compared."""
    for method in ("recommend", "similar_items", "audiences"):
        scores = getattr(expected, method)(5).score
        np.testing.assert_allclose(getattr(fitted, method)(5).score, scores, atol=5e-3 * scores.abs().max())


def test_partitioned_events_give_the_same_lists(model, partitioned):
    assert_same_lists(fit(model, partitioned), fit(model, dataset()))


@dataclass(frozen=True, eq=False)
class FittedShared(Fitted):
    IS_LATENT = False

    def fold_in(self, users, history):
        return history


class Shared(Model):
    """The least that a model can be: sparse item-to-item weights, with no thought for a cluster."""

    kind: str = "shared"

    def learn(self, data, workspace, previous):
        return FittedShared(self, data, csr(data.liked.T @ data.liked))


def test_a_model_that_knows_nothing_of_partitions_works_on_them(partitioned):
    assert_same_lists(fit(Shared(), partitioned), fit(Shared(), dataset()))


def test_a_model_that_wrongly_says_it_splits_fails(partitioned):
    class Careless(Shared):
        @property
        def splits_by_rows(self):
            return True

    with pytest.raises(AttributeError, match="liked"):
        Careless().fit(partitioned)


def test_a_forgotten_user_leaves_no_row_behind(model):
    fitted = model.fit(dataset())
    blanked = fitted.without_users([3])
    for name, rows in blanked.per_user_arrays().items():
        assert not rows[3].any()
        np.testing.assert_array_equal(rows[4:], getattr(fitted, name)[4:])
    arrays = {name: value for name, value in vars(fitted).items() if isinstance(value, np.ndarray)}
    by_user = {name for name, array in arrays.items() if len(array) == len(fitted.data.users)}
    assert by_user == set(fitted.per_user_arrays()), "mark these fields PER_USER"


def test_a_public_model_can_be_pickled_and_equals_its_loaded_self(tmp_path):
    fitted = PureSVD(rank=4).fit(dataset())
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fitted)).recommend(), fitted.recommend())
    fitted.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").settings == PureSVD(rank=4)


def test_only_factor_models_predict():
    with pytest.raises(InputError, match="factor model"):
        fit(Shared(), dataset()).predict([1001], ["i05"])


def test_data_laid_out_differently_is_refused():
    with pytest.raises(InputError, match="like="):
        PureSVD().fit(dataset()).on(dataset(shop_frames(items=30)))


def test_files_from_a_newer_version_or_with_pickles_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "FORMAT", storage.FORMAT + 1)
    storage.save(tmp_path / "new.npz", np.ones(2))
    monkeypatch.undo()
    np.savez(tmp_path / "pickled.npz", manifest=np.array([{}]))
    for name, message in (("new", "newer recmill"), ("pickled", "Cannot read")):
        with pytest.raises(InputError, match=message):
            load(tmp_path / f"{name}.npz")


def test_more_cells_than_an_int32_can_count():
    users = np.arange(70_000).repeat(2)
    items = np.where(np.arange(140_000) % 2, 39_999 - users % 5, users % 50)
    found = PureSVD(rank=4).fit(Dataset.from_matrices(sp.coo_array((np.ones(140_000), (users, items))))).recommend(3)
    assert len(found) == 210_000
    assert found.merge(pd.DataFrame({"user_id": users, "item_id": items})).empty


def test_the_library_imports_neither_prefect_nor_a_driver():
    program = """
import sys, numpy as np
from recmill.core import CMF, Dataset, HybridSVD, Offsets
HybridSVD().fit(Dataset.from_matrices(np.eye(4))).recommend()
assert not {"prefect", "sqlalchemy", "psycopg", "pymysql", "duckdb"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
