"""What 0.1.0 stored opens whole: its tables on each database, its state folder, and its saved models."""

import pandas as pd
import pytest

from recmill.core import load
from tests.support.released import RELEASE, restore, views

# The kinds that 0.1.0 had; later kinds have no file here.
KINDS = ["hybrid_svd", "pure_svd", "cmf", "offsets", "ease", "popular", "sim", "lce", "fm", "sgd", "random"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_recommends_what_it_did(kind):
    expected = pd.read_csv(RELEASE / "models" / f"{kind}.csv")
    lists = load(RELEASE / "models" / f"{kind}.npz").recommend(n=3)
    assert list(lists.user_id) == list(expected.user_id)
    assert list(lists.score) == pytest.approx(list(expected.score), abs=1e-4)
    assert (lists.item_id == expected.item_id).mean() > 0.95  # equal scores may swap on another processor


def test_a_released_pipeline_refreshes_rolls_back_forgets_and_runs(anywhere):
    restore(anywhere)
    before = views(anywhere)
    assert anywhere.call("status", "--json", expect=None).json["live"]["run_id"] == 5
    assert views(anywhere) == before

    bought = anywhere.lists()[1004][0]
    anywhere.add_events((1004, bought, "2024-04-14 12:00"))
    anywhere.call("refresh", "--as-of", "2024-04-15")
    assert bought not in anywhere.lists()[1004]
    assert len(anywhere.lists()) == 39

    anywhere.call("rollback")
    assert bought in anywhere.lists()[1004]
    anywhere.call("forget", 1005)
    anywhere.call("refresh", "--as-of", "2024-04-15")
    assert bought not in anywhere.lists()[1004]

    anywhere.call("rollback", "--release")
    assert anywhere.call("run", "--as-of", "2024-04-16", "--json").json["status"] == "published"
    assert set(anywhere.lists()) == set(range(1000, 1040)) - {1003, 1005}
    assert anywhere.sql("SELECT COUNT(*) FROM shop_recommendation_history WHERE run_id = 2")[0][0] > 0
    anywhere.call("report", 4)


def test_a_released_model_ignores_a_feature_put_ahead_of_its_own(project):
    restore(project).call("refresh", "--as-of", "2024-04-15")
    before = project.lists()
    project.config.write_text(project.config.read_text().replace("{ taste =", '{ user_id = "category", taste ='))
    project.call("refresh", "--as-of", "2024-04-15")
    assert project.lists() == before
