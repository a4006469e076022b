import os
import shutil
import subprocess
import sys
import tomllib

import pandas as pd
import pytest

from tests.support.project import FIXED, RECMILL, SHOP, Project, shop_frames

GOOD = SHOP + FIXED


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
def test_a_mistake_is_exit_2_with_its_cause_and_the_lists_stay(project, old, new, message):
    project.shop().call("run")
    before = project.lists()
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
    tables, found = project.tables(), project.call("check", "--json").json
    assert (
        found["users"]["features_only"] == 2
        and 0.99 < found["items"]["join_rate"] < 1
        and "'I01' and 'i01'" in found["notes"][0]
    )
    assert "No problems" in project.call("check").out and project.tables() == tables and not project.state.exists()
    assert found["output_rows"]["recommendations"] == project.call("run", "--json").json["recommendations"]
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
    metrics = project.call("evaluate", "--protocol", protocol, "--json").json["metrics"]
    assert {row["protocol"] for row in metrics} == {protocol} and {"a", "b"} <= {row["model"] for row in metrics}
    assert project.sql("SELECT COUNT(*) FROM shop_metrics WHERE run_id = 2") == [(len(metrics),)]
    assert "shop_recommendations" not in project.tables()
    project.call("report", 2)


def test_explain(project):
    project.shop().sql("UPDATE items SET available = 0 WHERE item_id = 'i20'")
    project.call("run")
    rows = project.sql(
        "SELECT item_id, because_item_id FROM shop_recommendations WHERE user_id = 1001 ORDER BY position"
    )
    entries = project.call("explain", 1001, "--json").json["items"]
    assert [entry["item"].split()[0] for entry in entries] == [item for item, _ in rows]
    assert entries[0]["because"][0]["item"].split()[0] == rows[0][1] and entries[0]["shared_features"] == ["genre: g1"]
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
    assert "<script>" in (explained := project.call("explain", 1001).out) and "\x1b" not in explained
    page = project.call("report").out.strip()
    browser = shutil.which("chromium") or (pytest.fail if os.environ.get("CI") else pytest.skip)(
        "Chromium is not installed"
    )
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    quiet += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'browser'}"]
    dom = subprocess.run(
        [browser, "--headless", *quiet, "--dump-dom", f"file://{page}"], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>shop: run 1</title>" in dom and "&lt;script&gt;" in dom and "<script" not in dom
    assert dom.count("<img") == dom.count('src="data:image/svg') >= 5 and "Did features help svd?" in dom


@pytest.mark.parametrize("command", ["--help", "status", "rollback"])
def test_quick_commands_import_nothing_heavy(project, command):
    project.shop().call("run")
    project.call("run")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", RECMILL, command],
        cwd=project.folder,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"prefect", "numba", "numpy", "pandas", "pyarrow"}


def test_the_demo_fills_every_view_and_reuses_its_analysis(prefect, tmp_path):
    first, second = (
        subprocess.run([RECMILL, "demo", tmp_path], capture_output=True, text=True, check=True) for _ in range(2)
    )
    assert "generated" in first.stdout and "analysis computed" in first.stderr and "analysis reused" in second.stderr
    demo = Project(tmp_path)
    assert all(
        demo.sql(f"SELECT 1 FROM {view} LIMIT 1")
        for view in demo.tables()
        if view.startswith("shop_") and "__" not in view
    )
    assert {"history", "user_features", "item_features"} <= {
        row[0] for row in demo.sql("SELECT source FROM shop_recommendations")
    }


def test_init_joins_order_lines_and_leaves_out_what_is_personal(anywhere):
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
    assert config["users"]["features"] == {"taste": "category"} and config["items"]["features"] == {
        "genre": "category",
        "title": "text",
    }
    assert config["items"]["available"] == "available"
    assert "left alone" in anywhere.call("init", anywhere.url, expect=2).err
    anywhere.command("check", env=os.environ | {"SHOP_DATABASE": anywhere.url})
