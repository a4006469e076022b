"""A state folder belongs to one output, and its models open in Python."""

import itertools
import os

import pytest

from recmill.core import Dataset, InputError, load
from recmill.core.folders import folder_at
from tests.support.buckets import SECRET
from tests.support.project import FIXED, SHOP, USER, Project, named_shop, shop_frames


def test_two_outputs_with_one_name_keep_their_own_models(project):
    configs = {
        "live": SHOP + FIXED + "[output]\nkeep = 1",
        "staging": SHOP + FIXED.replace("4", "3") + "[output]\nkeep = 1",
    }
    project.shop()
    for command in ("run", "refresh"):
        for output, body in configs.items():
            project.configure(body, f'output_database = "sqlite:///{output}.db"').call(command)
    with pytest.raises(InputError, match="Several pipelines"):
        load(project.config)


@pytest.mark.parametrize(
    "address", ["ftp://host/recmill", "s3://", "s3://key:hush@bucket/recmill", "s3://bucket/recmill?secret_key=hush"]
)
def test_a_url_that_is_no_plain_bucket_is_refused(project, address):
    project.shop().configure(SHOP + FIXED, f'state_dir = "{address}"')
    error = project.call("run", expect=2).err
    assert "state_dir" in error
    assert "hush" not in error


def test_each_command_works_from_an_empty_disk_with_state_in_a_bucket(postgresql, s3, tmp_path, prefect):
    bucket, url = s3.new(), postgresql.new_database()
    hosts = (Project(tmp_path / str(number), url) for number in itertools.count())
    body = SHOP.replace('time = "at"', 'time = "at"\ncursor = "at"') + FIXED

    def call(*command):
        host = next(hosts).configure(body, f'state_dir = "s3://{bucket}/state/"')
        result = host.call(*command)
        assert list(host.folder.iterdir()) == [host.config]
        return result

    shop = named_shop(next(hosts))
    call("run", "--as-of", "2024-04-01")
    first_lists = shop.lists()
    call("run")
    assert shop.lists() != first_lists
    bought = shop.lists()[USER][0]
    shop.add_events((USER, bought, "2024-04-11"))
    assert call("refresh", "--json").json["details"]["event_rows_read"] < 10
    assert bought not in shop.lists()[USER]
    assert shop.lists()[USER][0] in call("explain", USER).out
    assert call("report").out.strip() == f"s3://{bucket}/state/shop/reports/run-3.html"
    assert len(load(f"s3://{bucket}/state").recommend_for([bought], n=3)) == 3
    call("rollback")
    assert shop.lists() == first_lists
    assert USER.encode() in b"".join(s3.contents(bucket).values())

    call("forget", USER)
    for _ in range(2):
        files = b"".join(s3.contents(bucket).values())
        assert USER.encode() not in files
        call("refresh")
    assert len(shop.lists()) == 119
    records = [shop.sql(f"SELECT * FROM {table}") for table in shop.tables() if table.startswith("shop__")]
    assert SECRET.encode() not in files + str(records).encode()


@pytest.mark.skipif("RECMILL_WEED" in os.environ, reason="SeaweedFS makes a missing bucket")
def test_a_missing_bucket_is_named_and_nothing_is_published(project, s3):
    project.shop().configure(SHOP + FIXED, 'state_dir = "s3://absent/state"')
    assert "Cannot use s3://absent/state" in project.call("run", expect=1).err
    assert "shop_recommendations" not in project.tables()


def test_a_write_to_a_bucket_that_fails_leaves_the_old_file(s3):
    bucket = s3.new()
    folder = folder_at(f"s3://{bucket}/a folder")
    with folder.writing("file") as file:
        file.write(b"old")
    with pytest.raises(KeyboardInterrupt), folder.writing("file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert s3.contents(bucket) == {"a folder/file": b"old"}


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


def test_the_live_model_follows_refreshes_and_rollbacks(project):
    def lists_of_a_visitor():
        """As loaded, and as published for the user with the same history."""
        return list(load(project.config).recommend_for(["i01", "i06"]).item_id), project.lists()[1119]

    with pytest.raises(InputError, match="No live model"):
        load(project.shop().config)
    project.add_events((1119, "i01", "2024-01-05"), (1119, "i06", "2024-01-06"))
    project.call("run", "--as-of", "2024-03-25")
    first, published = lists_of_a_visitor()
    assert first == published

    project.call("run")
    project.sql(f"UPDATE items SET available = 0 WHERE item_id = '{first[0]}'")
    project.call("refresh")
    second, published = lists_of_a_visitor()
    assert second == published
    assert second[:-1] != first[1:]

    project.call("rollback")
    project.call("run")  # which is held, and applies retention
    restored, published = lists_of_a_visitor()
    assert restored[:-1] == published == first[1:]
    project.call("rollback", "1", "--exact")
    assert lists_of_a_visitor() == (first, first)
    for folder in (project.state, project.state.parent):
        assert list(load(folder).recommend_for(["i01", "i06"]).item_id) == first
