"""A forgotten user leaves no trace in what is stored, and everyone else's lists stay."""

import io

import numpy as np
import pandas as pd
import pytest

from recmill.core import Dataset, HybridSVD, storage
from recmill.core.models.baselines.logistic import Sgd
from recmill.core.publishing.edition import first_edition
from recmill.core.publishing.forgetting import without
from recmill.core.publishing.forgotten import Forgotten
from recmill.core.publishing.overview import overview
from recmill.core.recommend.list_kinds import LISTS, USER
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.tables import as_table
from recmill.core.selection.training import without_events
from recmill.core.settings import ListOptions
from tests.support.project import shop_frames

POSITION = 7
USER_ID = "user-1007"
TRACES = [USER_ID, "Ada Quill", "falconry"]  # the id, the label, and a category that no one else has
FORGOTTEN = Forgotten("salt").including([USER_ID])


def recommender_of(model):
    frames = shop_frames(40, 20)
    events = frames["events"].assign(user_id=lambda table: "user-" + table.user_id.astype(str))
    users = frames["users"].assign(user_id=lambda table: "user-" + table.user_id.astype(str), name="Someone")
    users.loc[POSITION, ["user_id", "name", "taste"]] = TRACES
    data = Dataset.from_frames(
        events,
        items=frames["items"],
        item_features={"genre": "category"},
        users=users,
        user_features={"taste": "category"},
        user_label="name",
        user_similarity=pd.DataFrame(zip(users.user_id[1:], users.user_id[:-1], strict=True)),
    )
    return Recommender.of(data, ListOptions(audiences="all"), model.fit(data))


@pytest.fixture(scope="module")
def recommender():
    return recommender_of(HybridSVD(rank=4))


@pytest.fixture(scope="module")
def edition(recommender):
    return first_edition(recommender)


def traces_in(content):
    with np.load(io.BytesIO(storage.as_bytes(content))) as arrays:
        stored = b"".join(array.tobytes() for array in arrays.values())
    return [trace for trace in TRACES if trace.encode() in stored]


def test_no_text_of_theirs_is_stored(recommender, edition):
    for content in (without_events(recommender), edition):
        assert traces_in(content) == TRACES
        assert traces_in(without(content, FORGOTTEN)) == []


def test_their_features_links_and_fingerprint_are_blank(edition):
    blanked = without(edition, FORGOTTEN)
    users = blanked.frame.users
    assert users.features.matrix[[POSITION]].nnz == 0
    assert users.links[[POSITION]].nnz == 0
    assert users.links[:, [POSITION]].nnz == 0
    assert not users.eligible[POSITION]
    assert blanked.user_prints[POSITION] == 0


def test_everyone_else_keeps_their_position_features_and_fingerprint(edition):
    blanked = without(edition, FORGOTTEN)
    others = np.delete(np.arange(len(edition.frame.users)), POSITION)
    before = edition.frame.users.take(others)
    after = blanked.frame.users.take(others)
    assert after.ids == before.ids
    assert (after.features.matrix != before.features.matrix).nnz == 0
    assert (after.links != before.links).nnz == 0
    np.testing.assert_array_equal(blanked.user_prints[others], edition.user_prints[others])


@pytest.mark.parametrize("kind", LISTS.values(), ids=list(LISTS))
def test_lists_lose_only_their_rows_and_close_up(edition, kind):
    blanked = without(edition, FORGOTTEN)
    expected = as_table(kind, edition.lists[kind.name], edition.ids).to_pandas()
    if USER in kind.id_columns:
        assert USER_ID in set(expected.user_id)
        expected = expected[expected.user_id != USER_ID].reset_index(drop=True)
        expected["position"] = 1 + expected.groupby(kind.owner.name).cumcount().astype(np.int32)
    pd.testing.assert_frame_equal(as_table(kind, blanked.lists[kind.name], blanked.ids).to_pandas(), expected)


def test_a_model_that_stores_user_factors_loses_only_theirs():
    stored = without_events(recommender_of(Sgd(rank=3, iterations=2)))
    expected = stored.warm.users.copy()
    assert expected[POSITION].any()
    expected[POSITION] = 0
    np.testing.assert_array_equal(without(stored, FORGOTTEN).warm.users, expected)


def test_an_overview_loses_only_their_sample(recommender, edition):
    whole = overview(recommender.data, edition)
    first, *others = whole["samples"]
    assert without(whole, Forgotten().including([first["user"]])) == whole | {"samples": others}


def test_what_never_held_them_is_not_copied(recommender, edition):
    stranger = Forgotten().including(["stranger"])
    for content in (recommender, edition, overview(recommender.data, edition)):
        assert without(content, stranger) is content
