"""A state folder belongs to one output, and its models open in Python."""

import pytest

from recmill.core import Dataset, InputError, load
from tests.support.project import FIXED, SHOP, shop_frames


def test_two_outputs_with_one_name_keep_their_own_models(project):
    configs = {
        "live": SHOP + FIXED + "[output]\nkeep = 1",
        "staging": SHOP + FIXED.replace("4", "3") + "[output]\nkeep = 1",
    }
    project.shop()
    for command in ("run", "refresh"):
        for output, body in configs.items():
            project.configure(body, f'output_database = "sqlite:///{output}.db"').call(command)


def test_a_url_is_not_taken_for_a_folder(project):
    project.shop().configure(SHOP + FIXED, 'state_dir = "s3://bucket/recmill"')
    assert "state_dir" in project.call("run", expect=2).err
    assert not (project.folder / "s3:").exists()


def test_load_opens_the_model_that_published(project):
    project.shop().call("run")
    model = load(next(project.state.glob("models/*")))
    frames = shop_frames()
    sides = {"items": frames["items"], "item_features": {"genre": "category"}}
    sides |= {"users": frames["users"], "user_features": {"taste": "category"}}
    lists = model.on(Dataset.from_frames(frames["events"], time="at", **sides, like=model.data)).recommend()
    assert lists.groupby("user_id").item_id.agg(list).to_dict() == project.lists()
    with pytest.raises(InputError, match="not a model"):
        load(next(project.state.glob("editions/*")))
