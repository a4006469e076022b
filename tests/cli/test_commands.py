import os
import shutil
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from typer.testing import CliRunner

from recmill.cli.main import app
from tests.support.project import FIXED, RECMILL, SHOP, Project, shop_frames

GOOD = SHOP + FIXED


@pytest.fixture(scope="module")
def published(prefect, tmp_path_factory):
    """A shop after one run, and its lists. A test may change the config, but not the lists."""
    project = Project(tmp_path_factory.mktemp("published")).shop()
    project.call("run")
    return project, project.lists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("available =", "availble =", "Did you mean 'available'"),
        ("rank = 4", "rnak = 4", "Did you mean 'rank'"),
        ("hybrid_svd", "hybridsvd", "Did you mean 'hybrid_svd'"),
        ("rank = 4", "alpha = 1.0", "models.svd.alpha"),
        ("rank = 4", "rank = 100000", "4096"),
        ("rank = 4", "[output]\ntop_n = 5000", "output.top_n"),
        ("rank = 4", "rank = ", "not valid TOML"),
        ('user = "user_id"', "", "interactions.user: is required"),
        ('table = "events"', 'table = "event"', "Did you mean 'events'"),
        ('time = "at"', 'time = "att"', "Did you mean 'at'"),
        ('time = "at"', 'time = "item_id"', "time_format"),
        ('table = "events"', 'table = "${NOWHERE}"', "NOWHERE"),
        ('table = "events"', 'query = "SELECT * FROM events WHERE 0"', "empty"),
        ('id = "item_id"', 'id = "title"', "Only 0 ids"),
        ('available = "available"', 'available = "genre"', "'g0'"),
    ],
)
def test_a_mistake_is_exit_2_with_its_cause_and_the_lists_stay(published, old, new, message):
    project, before = published
    for command in ("check", "run"):
        assert message in project.configure(GOOD.replace(old, new)).call(command, expect=2).err
    assert project.lists() == before


def test_a_missing_config_or_database_file(project):
    assert "recmill init" in project.call("run", expect=2).err
    assert "no SQLite file" in project.configure(GOOD).call("run", expect=2).err
    assert not (project.folder / "shop.db").exists()


def test_the_smallest_config_on_the_smallest_data(project):
    project.load(events=pd.DataFrame({"u": [1, 1, 2, 2, 2], "i": list("ababc")}))
    project.configure('[interactions]\ntable = "events"\nuser = "u"\nitem = "i"').call("run")
    assert project.lists() == {1: ["c"]}
    project.sql("DELETE FROM events WHERE u = 2")
    project.call("run")
    assert project.lists() == {}
    project.call("report")


def test_check_reports_everything_at_once_and_writes_nothing(project):
    project.shop().add_events((1000, "I01", "2024-02-01"))
    tables = project.tables()
    findings = project.call("check", "--json").json
    assert findings["users"]["features_only"] == 2
    assert 0.99 < findings["items"]["join_rate"] < 1
    assert "'I01' and 'i01'" in findings["notes"][0]
    assert "No problems" in project.call("check").out
    assert project.tables() == tables
    assert not project.state.exists()
    assert findings["output_rows"]["recommendations"] == project.call("run", "--json").json["recommendations"]
    broken = (
        GOOD.replace('"at"', '"item_id"')
        .replace('"available"', '"genre"')
        .replace('genre = "category"', 'title = "number"')
    )
    problems = (
        project.configure(broken.replace("taste =", "tste =") + "alhpa = 0")
        .call("check", "--json", expect=2)
        .json["problems"]
    )
    assert len(problems) == 5


@pytest.mark.parametrize("protocol", ["temporal", "holdout", "cold_items", "cold_users", "ratings"])
def test_evaluate_publishes_only_metrics(project, protocol):
    frames = shop_frames()
    project.load(**frames | {"events": frames["events"].assign(stars=lambda events: 2 + events.index % 4)})
    rated = SHOP.replace('time = "at"', 'time = "at"\nvalue = "stars"\nfeedback = "ratings"')
    project.configure(rated + '[models.a]\nkind = "cmf"\nrank = [2, 4]\n[models.b]\nkind = "offsets"\nrank = 4')
    assert "did features help?" in project.call("evaluate", "--protocol", protocol).out
    assert project.sql("SELECT DISTINCT protocol FROM shop_metrics") == [(protocol,)]
    assert {("a",), ("b",)} <= set(project.sql("SELECT model FROM shop_metrics"))
    assert "shop_recommendations" not in project.tables()
    project.call("report", 1)


def test_evaluate_prints_every_stored_metric_as_json(published):
    project, _ = published
    summary = project.configure(GOOD).call("evaluate", "--protocol", "holdout", "--json").json
    stored = project.sql(f"SELECT model, protocol, metric FROM shop_metrics WHERE run_id = {summary['run_id']}")
    assert stored
    assert sorted((row["model"], row["protocol"], row["metric"]) for row in summary["metrics"]) == sorted(stored)


def test_explain(project):
    project.shop().sql("UPDATE items SET available = 0 WHERE item_id = 'i20'")
    project.call("run")
    rows = project.sql(
        "SELECT item_id, because_item_id FROM shop_recommendations WHERE user_id = 1001 ORDER BY position"
    )
    entries = project.call("explain", 1001, "--json").json["items"]
    assert [entry["item"].split()[0] for entry in entries] == [item for item, _ in rows]
    assert entries[0]["because"][0]["item"].split()[0] == rows[0][1]
    assert entries[0]["shared_features"] == ["genre: g1"]
    assert "taste: t3" in project.call("explain", 1119).out
    assert "unavailable" in project.call("explain", 1001, "--item", "i20").out
    assert "already seen" in project.call("explain", 1001, "--item", rows[0][1]).out
    assert "no user" in project.call("explain", "nobody", expect=2).err
    project.configure(GOOD + "[output]\ntop_n = 30").call("run")
    seventeenth = project.lists()[1001][16]
    project.configure(GOOD).call("rollback")
    assert "number 17 " in project.call("explain", 1001, "--item", seventeenth).out


def test_the_report_in_a_browser_keeps_text_as_text(project, tmp_path):
    hostile = "<script>document.title='owned'</script><img src=x>'; DROP TABLE items; -- [/bold] \x1b[2J"
    frames = shop_frames()
    project.load(**frames | {"items": frames["items"].assign(title=hostile)}).configure(
        SHOP + FIXED.replace("4", "[2, 4]")
    ).call("run")
    explained = project.call("explain", 1001).out
    assert "<script>" in explained
    assert "\x1b" not in explained
    page = project.call("report").out.strip()
    browser = shutil.which("chromium")
    if not browser:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is not installed")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    quiet.append(f"--user-data-dir={tmp_path / 'browser'}")
    if os.geteuid() == 0:
        quiet.append("--no-sandbox")
    dom = subprocess.run(
        [browser, "--headless", *quiet, "--dump-dom", f"file://{page}"], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>shop: run 1</title>" in dom
    assert "&lt;script&gt;" in dom
    assert "<script" not in dom
    assert dom.count("<img") == dom.count('src="data:image/svg') >= 5
    assert "Did features help svd?" in dom


def test_quick_commands_import_nothing_heavy(project):
    project.shop().call("run")
    project.call("run")
    for command in ("--help", "status", "rollback"):
        arguments = [sys.executable, "-X", "importtime", RECMILL, command]
        result = subprocess.run(arguments, cwd=project.folder, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"prefect", "numba", "numpy", "pandas", "pyarrow"}, command


def run_demo(folder):
    result = CliRunner().invoke(app, ["demo", str(folder)], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_the_demo_fills_every_view_and_reuses_its_analysis(prefect, tmp_path):
    first = run_demo(tmp_path)
    assert "generated" in first.stdout
    assert "analysis computed" in first.stderr
    demo = Project(tmp_path)
    views = [name for name in demo.tables() if name.startswith("shop_") and "__" not in name]
    empty = [view for view in views if not demo.sql(f"SELECT 1 FROM {view} LIMIT 1")]
    assert empty == ["shop_segment_popular"]  # the shop has no segments
    sources = {source for (source,) in demo.sql("SELECT source FROM shop_recommendations")}
    assert {"history", "user_features"} <= sources
    assert "shop_bought_together" in views

    # The second run need not search.
    demo.config.write_text(demo.config.read_text() + '[models.m]\nkind = "hybrid_svd"\nsimilarity = "cosine"\n')
    assert "analysis reused" in run_demo(tmp_path).stderr


def test_init_joins_order_lines_and_leaves_out_what_is_personal(anywhere, monkeypatch):
    frames = shop_frames()
    events, people = frames["events"], frames["users"].rename(columns={"user_id": "id"})
    secrets = {
        "email": people.id.astype(str) + "@example.org",
        "contact": "+44 20 7946 " + people.id.astype(str),
        "password_hash": people.id % 3,
    }
    anywhere.load(
        orders=pd.DataFrame({"id": events.index, "customer_id": events.user_id, "placed_at": events["at"]}),
        order_lines=pd.DataFrame({"order_id": events.index, "sku": events.item_id, "qty": 1 + events.index % 3}),
        products=frames["items"].rename(columns={"item_id": "sku"}).assign(barcode=range(5000, 5040)),
        customers=people.assign(first_name=["Ann", "Bo"] * 60, **secrets),
    )
    anywhere.call("init", anywhere.url, "--name", "shop")
    config = tomllib.loads(anywhere.config.read_text())
    assert {key: config["interactions"][key] for key in ("user", "item", "time", "value")} == {
        "user": "customer_id",
        "item": "sku",
        "time": "placed_at",
        "value": "qty",
    }
    assert config["users"]["features"] == {"taste": "category"}
    assert config["items"]["features"] == {
        "genre": "category",
        "title": "text",
    }
    assert config["items"]["available"] == "available"
    assert "left alone" in anywhere.call("init", anywhere.url, expect=2).err
    monkeypatch.setenv("SHOP_DATABASE", anywhere.url)
    anywhere.call("check")
