"""The cursor that `init` proposes, and what `check` says of its index."""

import tomllib
import uuid

import duckdb
import pandas as pd
import pytest

from recmill.sql.dialects.connect import open_database
from recmill.sql.introspect.cursor_index import index_advice
from recmill.sql.introspect.proposal import propose
from recmill.tasks.commands.check import _cursor_notes
from recmill.tasks.runtime.config import Config
from tests.support.project import FIXED, SHOP, Project, shop_frames

SERIAL = {
    "sqlite": "INTEGER PRIMARY KEY",
    "postgresql": "bigserial PRIMARY KEY",
    "mysql": "bigint AUTO_INCREMENT PRIMARY KEY",
}
EVENT_COLUMNS = "user_id integer, item_id varchar(9), at timestamp"
EVENTS = shop_frames(users=40)["events"]
LOADED = pd.Timestamp("2024-06-01") + pd.to_timedelta(EVENTS.index // 20, unit="h")


def proposed(project):
    """The [interactions] section."""
    text = propose(open_database(project.url, project.folder), "shop", project.url, None)
    project.config.write_text(text, encoding="utf-8")
    return tomllib.loads(text)["interactions"]


def with_key(project, definition, events=EVENTS, options=""):
    project.sql(f"CREATE TABLE events ({EVENT_COLUMNS}, {definition}) {options}")
    return project.load("append", events=events)


def with_cursor(project, cursor, source='table = "events"', top=""):
    return project.configure(SHOP.replace('table = "events"', f'{source}\ncursor = "{cursor}"') + FIXED, top)


def advice(project, cursor, **source):
    config = Config.load(with_cursor(project, cursor, **source).config)
    return index_advice(config.source(), config.sources)


def test_a_serial_key_is_proposed_with_its_price_and_needs_no_index(anywhere):
    project = with_key(anywhere, f"id {SERIAL[anywhere.kind]}")
    assert proposed(project)["cursor"] == "id"
    assert "Edits and deletions then wait for the next training" in project.config.read_text()
    assert advice(project, "ID") is None


@pytest.mark.parametrize(("increment", "cursor"), [(1, "id"), (-1, None)])
def test_an_identity_must_count_up(postgresql, tmp_path, increment, cursor):
    identity = f"id int GENERATED ALWAYS AS IDENTITY (INCREMENT {increment}), PRIMARY KEY (at, id)"
    assert proposed(with_key(Project(tmp_path, postgresql.new_database()), identity)).get("cursor") == cursor


def test_a_key_that_the_application_fills_is_not_proposed(anywhere):
    project = with_key(anywhere, "id bigint PRIMARY KEY", EVENTS.assign(id=EVENTS.index))
    assert "cursor" not in proposed(project)


@pytest.mark.parametrize(
    ("name", "sql_type", "values", "options"),
    [
        ("id", "TEXT", [str(uuid.uuid5(uuid.NAMESPACE_OID, str(row))) for row in EVENTS.index], ""),
        ("id", "INTEGER", EVENTS.index * 2654435761 % 2**32, ""),
        ("receipt", "INTEGER", EVENTS.index, ""),
        ("id", "INTEGER", EVENTS.index, "WITHOUT ROWID"),
    ],
    ids=["uuid", "hash", "natural", "no rowid"],
)
def test_nor_is_a_key_of_sqlites_that_may_not_rise(tmp_path, name, sql_type, values, options):
    project = with_key(Project(tmp_path), f"{name} {sql_type} PRIMARY KEY", EVENTS.assign(**{name: values}), options)
    assert "cursor" not in proposed(project)


def test_a_load_time_is_the_cursor_and_not_the_events_time(anywhere):
    events = EVENTS.assign(_loaded_at=LOADED)[["_loaded_at", *EVENTS]]
    section = proposed(anywhere.load(events=events))
    assert section["cursor"] == "_loaded_at"
    assert section["time"] == "at"


@pytest.mark.parametrize(
    "events",
    [
        EVENTS,
        EVENTS.rename(columns={"at": "loaded_at"}),
        EVENTS.assign(page_loaded_at=LOADED, updated_at=LOADED, load_time=EVENTS.index),
        EVENTS.assign(loaded_at=LOADED.where(EVENTS.index > 0)),
        EVENTS.assign(loaded_at=LOADED.strftime("%d %b %Y %H:%M")),
    ],
    ids=["none", "the only time", "other meanings", "missing values", "unsortable"],
)
def test_other_times_are_not_proposed(tmp_path, events):
    assert "cursor" not in proposed(Project(tmp_path).load(events=events))


def test_a_table_of_duckdb_gets_one_and_a_file_does_not(tmp_path):
    def text_for(url):
        return propose(open_database(url, tmp_path), "shop", url, None)

    events = EVENTS.assign(_loaded_at=LOADED)
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.from_df(events).create("events")
    assert 'cursor = "_loaded_at"' in text_for("duckdb:///shop.duckdb")
    events.to_parquet(tmp_path / "events.parquet")
    assert "cursor" not in tomllib.loads(text_for("duckdb://"))["interactions"]


@pytest.mark.parametrize("lines_have_a_key", [True, False])
def test_a_join_takes_the_key_of_the_lines_and_never_of_the_orders(anywhere, lines_have_a_key):
    serial = f"id {SERIAL[anywhere.kind]},"
    anywhere.sql(
        f"CREATE TABLE orders ({serial} user_id integer, at timestamp, status varchar(9))",
        f"CREATE TABLE order_lines ({serial if lines_have_a_key else ''} order_id integer, item_id varchar(9))",
    )
    orders = EVENTS[["user_id", "at"]].assign(status=["paid" if row % 9 else "cancelled" for row in EVENTS.index])
    anywhere.load("append", orders=orders, order_lines=EVENTS[["item_id"]].assign(order_id=EVENTS.index + 1))
    section = proposed(anywhere)
    assert "WHERE" in section["query"]
    assert section.get("cursor") == ("id" if lines_have_a_key else None)
    config = Config.load(anywhere.config)
    assert bool(index_advice(config.source(), config.sources)) == lines_have_a_key  # which finds the column, too


@pytest.mark.parametrize("values", [EVENTS.index, LOADED.astype(str)], ids=["integers", "text"])
def test_the_advised_statement_makes_the_index_that_was_missing(anywhere, values):
    project = anywhere.load(events=EVENTS.assign(batch=values))
    statement = advice(project, "batch").rpartition(": ")[2]
    assert statement.startswith("CREATE INDEX")
    project.sql(statement)
    assert advice(project, "batch") is None


def test_an_index_must_begin_with_the_cursor_and_cover_every_row(anywhere):
    project = with_key(anywhere, "batch integer", EVENTS.assign(batch=EVENTS.index))
    project.sql("CREATE INDEX second ON events (user_id, batch)")
    if project.kind != "mysql":
        project.sql("CREATE INDEX partly ON events (batch) WHERE user_id > 1100")
    if project.kind == "postgresql":
        project.sql("CREATE INDEX hashed ON events USING hash (batch)")
    assert "CREATE INDEX" in advice(project, "batch")
    project.sql("CREATE UNIQUE INDEX leads ON events (batch, user_id)")
    assert advice(project, "batch") is None


def test_of_a_view_or_a_query_it_cannot_tell(anywhere):
    project = with_key(anywhere, f"id {SERIAL[anywhere.kind]}")
    project.sql("CREATE VIEW recent AS SELECT * FROM events")
    assert "come from a view" in advice(project, "id", source='table = "recent"')
    assert "come from a query" in advice(project, "id", source='query = "SELECT * FROM events"')


def test_a_view_has_no_serial_key_but_may_have_a_load_time(anywhere):
    anywhere.sql(f"CREATE TABLE raw (id {SERIAL[anywhere.kind]}, u integer, i varchar(9), t timestamp, l timestamp)")
    anywhere.load("append", raw=EVENTS.set_axis(["u", "i", "t"], axis=1).assign(l=LOADED))
    anywhere.sql("CREATE VIEW events AS SELECT id, u AS user_id, i AS item_id, t AS at, l AS loaded_at FROM raw")
    section = proposed(anywhere)
    assert section["table"] == "events"
    assert section["cursor"] == "loaded_at"


def test_check_gives_it_as_a_note_and_exits_0(project):
    project.shop().load(events=EVENTS.assign(batch=EVENTS.index))
    statement = 'CREATE INDEX "events_batch_idx" ON "events" ("batch");'
    (note,) = with_cursor(project, "batch").call("check", "--json").json["notes"]
    assert note.endswith(statement)
    assert f"Note: {note}" in project.call("check").out
    assert "no column 'bach'" in with_cursor(project, "bach").call("check", expect=2).err


def test_check_says_that_a_cluster_has_no_use_for_it(tmp_path):
    config = Config.load(with_cursor(Project(tmp_path), "batch", top='cluster = "local"').config)
    (note,) = _cursor_notes(config, config.source())
    assert "the cursor is not used" in note
