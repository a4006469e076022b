"""What `init` proposes for databases as people build them."""

import tomllib
from datetime import UTC, datetime

import duckdb
import pandas as pd
import pytest

from recmill.core import InputError
from recmill.core.data.event_log import Horizon
from recmill.sql.dialects.connect import open_database
from recmill.sql.introspect.proposal import propose
from recmill.sql.output.schema import LISTS
from recmill.sql.source.reading import ingest, missing_columns
from recmill.tasks.runtime.config import Config
from tests.support.project import Project, shop_frames

HOSTILE = "cancelled'); DROP TABLE orders; -- ${HOME} 100% :as_of \"x\" '''"


def proposed(folder, url):
    """The text, and the data that a run would read with it."""
    text = propose(open_database(url, folder), "shop", url, None)
    (folder / "recmill.toml").write_text(text, encoding="utf-8")
    config = Config.load(folder / "recmill.toml")
    assert missing_columns(config.source(), config.sources, datetime.now(UTC)) == []
    return text, ingest(config.source(), config.run_store().database, config.sources, Horizon(2 * 10**15))


def as_files(folder, **frames):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return "duckdb://"


def real_shop():
    frames = shop_frames()
    events = frames["events"]
    status = [["paid", "shipped", None, "Cancelled", HOSTILE][n % 5] for n in events.index]
    return {
        "orders": pd.DataFrame(
            {"id": events.index, "customer_id": events.user_id, "placed_at": events["at"], "status": status, "total": 9}
        ),
        "order_lines": pd.DataFrame({"order_id": events.index, "sku": events.item_id, "qty": 2, "unit_price": 1.5}),
        "products": pd.DataFrame(
            {
                "sku": frames["items"].item_id,
                "genre": frames["items"].genre,
                "stock": [0, 3, 7, 12] * 10,
                "discontinued": [n == 1 for n in range(40)],
            }
        ),
        "customers": frames["users"].assign(marketing_opt_in=[True, False] * 60),
    }


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mysql", "files"])
def test_a_real_shop(request, tmp_path, kind):
    frames = real_shop()
    if kind == "files":
        url = as_files(tmp_path, **frames)
    else:
        server = None if kind == "sqlite" else request.getfixturevalue(kind).new_database()
        url = Project(tmp_path, server).load(**frames).url
    text, read = proposed(tmp_path, url)
    config, data = tomllib.loads(text), read.data
    assert data.event_count == (~frames["orders"].status.isin(["Cancelled", HOSTILE])).sum()
    assert config["interactions"]["basket"] == "order_id"
    assert config["interactions"]["amount"] == "amount"
    assert data.items.eligible.sum() == 29
    assert data.users.eligible.sum() == 60
    assert config["items"]["features"] == {"genre": "category"}
    assert config["users"]["features"] == {"taste": "category"}
    assert "Cancelled" in text.partition("# Unsure of:")[2]


def test_a_status_that_most_events_have_is_only_questioned(tmp_path):
    events = shop_frames()["events"]
    loans = events.assign(status=["out" if n % 9 == 0 else "returned" for n in events.index])
    text, read = proposed(tmp_path, as_files(tmp_path, loans=loans))
    assert read.data.event_count == len(loans)
    assert "Whether every status should count" in text


def test_every_user_schema_and_no_extension(tmp_path, postgresql):
    project = Project(tmp_path, postgresql.new_database())
    project.sql("CREATE SCHEMA sales", "CREATE SCHEMA goods", "CREATE TABLE stats (userid int, itemid int)")
    project.sql("INSERT INTO stats SELECT n % 20, n % 30 FROM generate_series(1, 999) n")
    project.sql("ALTER EXTENSION plpgsql ADD TABLE stats")
    frames = shop_frames()
    frames["events"].to_sql("events", project.engine, schema="sales", index=False)
    frames["items"].to_sql("items", project.engine, schema="goods", index=False)
    text, _ = proposed(tmp_path, project.url)
    assert tomllib.loads(text)["interactions"]["table"] == "sales.events"
    assert tomllib.loads(text)["items"]["table"] == "goods.items"
    assert "stats" not in text


def test_every_schema_of_a_duckdb_file(tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.register("frame", shop_frames()["events"])
        connection.execute("CREATE SCHEMA sales; CREATE TABLE sales.events AS FROM frame")
    text, _ = proposed(tmp_path, "duckdb:///shop.duckdb")
    assert tomllib.loads(text)["interactions"]["table"] == "sales.events"


def test_our_own_tables_are_passed_over(tmp_path):
    events = shop_frames()["events"]
    ours = ["old__state", "old__anything", "old_runs", *(f"old_{view}" for view in LISTS)]
    project = Project(tmp_path).load(old_orders=events, **dict.fromkeys(ours, events))
    text, _ = proposed(tmp_path, project.url)
    assert tomllib.loads(text)["interactions"]["table"] == "old_orders"
    assert [name for name in ours if f"{name}:" in text] == []


def test_every_table_is_used_or_named_with_the_reason(tmp_path):
    frames = shop_frames()
    ids = [*frames["items"].item_id] * 2
    tags = pd.DataFrame({"item_id": ids, "tag": [f"word{n % 30}" for n in range(80)], "a": 1, "b": 2, "c": 3})
    url = as_files(tmp_path, events=frames["events"], item_tags=tags, sizes=pd.DataFrame({"item_id": ids, "cm": 4}))
    (tmp_path / "items.csv").write_text("item_id,title\ni01,Mug\ni02,Mug, red\ni03,Pot\n")
    (tmp_path / "nothing.csv").write_text("a,b\n")
    text, _ = proposed(tmp_path, url)
    assert tomllib.loads(text)["items"]["tag_tables"] == [{"table": "item_tags.csv", "id": "item_id", "tag": "tag"}]
    assert "items.csv: Line 3 of items.csv has more fields" in text
    assert "nothing.csv: it is empty" in text
    assert "sizes.csv: item_id holds item ids, but no column looks like tags" in text


def test_with_no_events_each_table_is_named(tmp_path):
    (tmp_path / "orders.csv").write_text("user,item\n1,a\n2\n3,b\n")
    with pytest.raises(InputError, match=r"orders\.csv: Line 3"):
        proposed(tmp_path, "duckdb://")


def test_items_that_are_names(tmp_path):
    frames = shop_frames()
    meals = frames["events"].assign(item_id="Dish number " + frames["events"].item_id)
    menu = pd.DataFrame({"name": "Dish number " + frames["items"].item_id, "cuisine": frames["items"].genre})
    text, _ = proposed(tmp_path, as_files(tmp_path, meals=meals.rename(columns={"item_id": "dish"}), menu=menu))
    assert tomllib.loads(text)["interactions"]["item"] == "dish"
    assert tomllib.loads(text)["items"]["id"] == "name"


@pytest.mark.parametrize("keys", ["", "REFERENCES users(id)"])
def test_who_follows_whom(tmp_path, keys):
    project = Project(tmp_path)
    project.sql(
        "CREATE TABLE users (id INTEGER PRIMARY KEY, city TEXT, full_name TEXT)",
        f"CREATE TABLE follows (followed_id INTEGER {keys}, follower_id INTEGER {keys})",
    )
    people = pd.DataFrame({"id": range(40), "city": list("ab") * 20, "full_name": [f"A {n}" for n in range(40)]})
    follows = pd.DataFrame([(n, (n + step) % 40) for n in range(40) for step in (1, 2, 3)])
    project.load("append", users=people, follows=follows.set_axis(["followed_id", "follower_id"], axis=1))
    text, read = proposed(tmp_path, project.url)
    config = tomllib.loads(text)
    assert (config["interactions"]["user"], config["interactions"]["item"]) == ("follower_id", "followed_id")
    assert config["items"] == {"table": "users", "id": "id", "features": {"city": "category"}}
    assert read.data.users.are_items


def test_basket_and_amount_must_exist(tmp_path):
    project = Project(tmp_path).shop()
    project.config.write_text(project.config.read_text().replace('time = "at"', 'basket = "cart"\namount = "sum"'))
    config = Config.load(project.config)
    (problem,) = missing_columns(config.source(), config.sources, datetime.now(UTC))
    assert "no column 'cart'" in problem
    assert "no column 'sum'" in problem


@pytest.mark.parametrize("name", ["position", "event_seq", "StepNo"])
def test_a_sequence_with_no_clock(tmp_path, name):
    events = shop_frames()["events"].drop(columns="at")
    events[name] = events.groupby("user_id").cumcount() + 1
    text, read = proposed(tmp_path, as_files(tmp_path, events=events))
    expected = {"table": "events.csv", "user": "user_id", "item": "item_id", "order": name}
    assert tomllib.loads(text)["interactions"] == expected
    assert read.data.has_order


def test_a_place_on_a_page_is_no_order(tmp_path):
    events = shop_frames()["events"].drop(columns="at")
    text, _ = proposed(tmp_path, as_files(tmp_path, events=events.assign(position=events.index % 2)))
    assert "order" not in tomllib.loads(text)["interactions"]
