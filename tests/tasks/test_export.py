"""The export holds what the views hold, whatever happens to them or to it."""

import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recmill.tasks.runtime.export import exporting, files
from tests.support.interposing import during
from tests.support.project import FIXED, SHOP, USER, Project, named_shop, shop_frames

EXPORT = '[export]\nto = "out"\n'
MORE = """
[lists.aisle]
kind = "for_you"
per = "genre"
top_n = 2
[experiment]
name = "spring"
arms = { recmill = 0.5, popular = 0.5 }
control = "popular"
"""


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(exporting, "RETRY_SECONDS", [0, 0])


def consumed(read):
    """As a consumer would, given a way to read a file's bytes."""
    latest = json.loads(read("latest.json"))
    views = {}
    for name, view in latest["views"].items():
        content = read(view["file"])
        if latest["format"] == "jsonl":
            views[name] = [json.loads(line) for line in content.splitlines()]
        else:
            views[name] = pq.read_table(io.BytesIO(content)).to_pylist()
        assert len(views[name]) == view["rows"]
        assert {row.get("run_id", latest["run_id"]) for row in views[name]} <= {latest["run_id"]}
    return views


def on_disk(project):
    return lambda name: (project.folder / "out" / name).read_bytes()


def exported_runs(project):
    return sorted(path.name for path in (project.folder / "out").glob("run=*"))


def assert_equals_views(project, views):
    for name, rows in views.items():
        columns = [column for column in (rows[0] if rows else ["1"]) if column not in ("score", "since")]
        shown = project.sql(f"SELECT {', '.join(columns)} FROM shop_{name}")
        assert sorted((tuple(row[column] for column in columns) for row in rows), key=str) == sorted(shown, key=str)
    scores = sorted(row["score"] for row in views["recommendations"])
    assert scores == pytest.approx(
        sorted(score for (score,) in project.sql("SELECT score FROM shop_recommendations")), 1e-5
    )


def test_every_view_is_exported_with_the_same_types_from_every_database(anywhere):
    anywhere.shop(FIXED + MORE + EXPORT).call("run")
    views = consumed(on_disk(anywhere))
    assert views.keys() == {
        "recommendations",
        "similar_items",
        "audiences",
        "popular",
        "segment_popular",
        "aisle",
        "arms",
    }
    assert_equals_views(anywhere, views)
    assert views["arms"][0]["since"].utcoffset().total_seconds() == 0
    (file,) = anywhere.folder.glob("out/run=1/recommendations-*.parquet")
    assert pq.read_schema(file).types[:4] == [pa.int64(), pa.int32(), pa.string(), pa.float32()]


def test_a_bucket_follows_refresh_rollback_and_forget(project, s3):
    bucket = s3.new()
    named_shop(project, FIXED + f'[export]\nto = "s3://{bucket}"\nformat = "jsonl"')
    project.call("run", "--as-of", "2024-04-01")
    for command in (["run"], ["refresh"], ["rollback"], ["forget", USER]):
        assert USER.encode() in b"".join(s3.contents(bucket).values())
        project.call(*command)
        assert_equals_views(project, consumed(s3.contents(bucket).get))
        project.call("status")
    assert USER.encode() not in b"".join(s3.contents(bucket).values())


def test_old_sets_expire_and_the_users_own_files_stay(project):
    project.shop(FIXED + "[output]\nkeep = 1\n" + EXPORT).call("run")
    (project.folder / "out" / "run=1" / "notes.txt").write_text("mine")
    for command in ("refresh", "refresh", "run"):
        project.call(command)
    assert exported_runs(project) == ["run=1", "run=3", "run=4"]
    assert [path.name for path in project.folder.glob("out/run=1/*")] == ["notes.txt"]


def test_a_failed_export_leaves_the_last_set_shows_in_status_and_is_made_up_for(project, monkeypatch):
    project.shop(FIXED + EXPORT).call("run", "--as-of", "2024-04-01")
    before = consumed(on_disk(project))
    failures = [OSError("No space left on device")] * 4
    write = files._write_parquet

    def failing(file, schema, batches):
        if "similar_item_id" in schema.names and failures:
            raise failures.pop()
        return write(file, schema, batches)

    monkeypatch.setattr(files, "_write_parquet", failing)
    run = project.call("run", "--json").json
    assert run["status"] == "published"
    assert "No space left" in run["details"]["notes"][-1]
    assert consumed(on_disk(project)) == before
    assert "No space left" in project.call("status", expect=1).out

    project.call("export")  # which fails once more, and is retried
    assert not failures
    assert_equals_views(project, consumed(on_disk(project)))
    assert len(list(project.folder.glob("out/run=2/*"))) == 5
    project.call("status")


def test_status_notices_an_export_that_never_began(project):
    project.shop().call("run")
    assert "does not hold the live run" in project.configure(SHOP + FIXED + EXPORT).call("status", expect=1).out


def test_a_consumer_never_sees_a_mixed_set(project):
    project.shop(FIXED + EXPORT).call("run", "--as-of", "2024-04-01")
    done = Event()

    def consume():
        runs = set()
        while not done.wait(0.01):
            with suppress(FileNotFoundError):  # `forget` removes the sets before it
                runs.add(consumed(on_disk(project))["popular"][0]["run_id"])
        return runs

    with ThreadPoolExecutor() as threads:
        consumer = threads.submit(consume)
        try:
            for command in (["run"], ["refresh"], ["forget", "1003"], ["rollback"], ["refresh"]):
                project.call(*command)
        finally:
            done.set()
    assert len(consumer.result()) >= 3


def test_a_user_who_is_forgotten_during_an_export_is_left_in_no_file(project, monkeypatch):
    named_shop(project, FIXED + EXPORT + 'format = "jsonl"')
    laptop = Project(project.folder / "laptop", project.url).configure(SHOP + FIXED)
    said = []
    during(monkeypatch, files, "write_manifest", lambda: said.append(laptop.call("forget", USER, expect=1).out))
    project.call("run")
    assert "The export in" in said[0]
    assert not any(USER in path.read_text() for path in project.folder.glob("out/*/*"))
    assert "The export in" not in laptop.call("forget", USER, expect=1).out  # only the state folder is left


def test_forget_names_an_export_that_the_config_no_longer_has(project):
    named_shop(project, FIXED + EXPORT).call("run")
    project.configure(SHOP + FIXED)
    assert "out still holds the user" in project.call("forget", USER, expect=1).out
    project.call("forget", USER, "--lost-folders")


def test_another_pipelines_export_is_left_alone(project):
    project.shop(FIXED + EXPORT).call("run")
    before = consumed(on_disk(project))
    project.config.write_text(project.config.read_text().replace('name = "shop"', 'name = "other"'))
    assert "holds the export of 'shop'" in project.call("check", expect=2).err
    assert "holds the export of 'shop'" in project.call("run", "--json").json["details"]["notes"][-1]
    assert consumed(on_disk(project)) == before


def test_a_text_id_in_an_integer_column_of_sqlite_makes_all_ids_text(project):
    project.load(**shop_frames()).configure(SHOP + FIXED + EXPORT)
    project.add_events(("guest", "i01", "2024-04-01"))
    project.call("run")
    assert {"guest", "1000"} <= {row["user_id"] for row in consumed(on_disk(project))["recommendations"]}


def test_the_manuals_program_loads_it_into_duckdb(project):
    page = (Path(__file__).parents[2] / "docs" / "data-stack.md").read_text()
    (section,) = re.findall(r"```toml\n(\[export\].*?)```", page, re.DOTALL)
    (program,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    project.shop(FIXED + section).call("run")
    subprocess.run([sys.executable, "-c", program], cwd=project.folder, check=True)
    query = "SELECT user_id, position, item_id, source FROM {} ORDER BY 1, 2"
    with duckdb.connect(project.folder / "warehouse.duckdb") as warehouse:
        loaded = warehouse.sql(query.format("recommendations")).fetchall()
    assert loaded == project.sql(query.format("shop_recommendations"))
