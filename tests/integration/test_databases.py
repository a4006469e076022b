"""One suite over SQLite, PostgreSQL and MariaDB, and the other sources."""

import json
import os
import sqlite3
import uuid
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing.times import microseconds
from recmill.sql.dialects import connect
from recmill.sql.source import reading
from recmill.tasks.runtime.config import Config
from tests.support.project import FIXED, SHOP, Project, shop_frames
from tests.support.servers import PASSWORD

VIEWS = {
    "recommendations": "user_id, position, item_id, score, source, because_item_id, run_id",
    "similar_items": "item_id, position, similar_item_id, score, run_id",
    "audiences": "item_id, position, user_id, score, run_id",
    "popular": "position, item_id, score, run_id",
    "recommendation_history": "user_id, position, item_id, score, source, because_item_id, run_id, as_of",
    "runs": (
        "run_id, kind, as_of, status, is_live, model, started_at, finished_at, error, events, dropped, "
        "stage_seconds, settings"
    ),
    "metrics": "run_id, model, protocol, cohort, metric, k, value, ci_low, ci_high",
}
PLAIN = '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\n'


@pytest.fixture(scope="module")
def on_sqlite(prefect, tmp_path_factory):
    """The usual shop after one run. No test changes it."""
    project = Project(tmp_path_factory.mktemp("on_sqlite")).shop()
    project.call("run")
    return project


def insert(project, table, rows):
    with project.engine.begin() as connection:
        connection.execute(sa.text(f"INSERT INTO {table} VALUES (:a, :b)"), [{"a": a, "b": b} for a, b in rows])


def ingested(project):
    """The data that a run would read."""
    config = Config.load(project.config)
    horizon = Horizon(microseconds(datetime.now(UTC)))
    return reading.ingest(config.source(), config.run_store().database, config.sources, horizon).data


def test_every_view(anywhere):
    anywhere.shop(FIXED.replace("rank = 4", "rank = [1, 4]"))
    anywhere.sql("UPDATE items SET available = 0 WHERE item_id = 'i00'")
    anywhere.call("run")
    for view, columns in VIEWS.items():
        rows = anywhere.sql(f"SELECT {columns} FROM shop_{view}")
        assert {row[columns.split(", ").index("run_id")] for row in rows} == {1}
        assert "i00" not in {row[1 if view == "popular" else 2] for row in rows}
    lists = anywhere.lists()
    seen = set(anywhere.sql("SELECT user_id, item_id FROM events"))
    assert len(lists) == 120
    assert {len(items) for items in lists.values()} == {10}
    assert not seen & {(user, item) for user, items in lists.items() for item in items}
    assert (
        set(anywhere.sql("SELECT user_id, because_item_id FROM shop_recommendations WHERE because_item_id IS NOT NULL"))
        <= seen
    )
    assert anywhere.sql("SELECT DISTINCT source FROM shop_recommendations WHERE user_id = 1119") == [("user_features",)]
    assert set(anywhere.lists("audiences")) == {"i38", "i39"}
    assert len(anywhere.lists("similar_items")) == 39
    assert anywhere.sql("SELECT status, model FROM shop_runs WHERE is_live") == [("published", "svd")]


IDS = {
    "bigint": ("BIGINT", [2**53 + 1, 2**53, -1]),
    "text": ("VARCHAR(20)", ["007", "7", 'a"\\,\n🙂']),
    "case": ("VARCHAR(20)", ["a", "A", "a "]),
    "uuid": ("UUID", [str(uuid.UUID(int=n << 70 | 1 << 63 | 4 << 76)) for n in (1, 2, 3)]),
    "numeric": ("NUMERIC(12, 0)", [10, 200, 3000]),
    "binary": ("VARBINARY(16)", [b"\x00\xff", b"\x01", b"\\x"]),
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_keep_their_values_and_their_type(anywhere, kind):
    declared, (a, b, c) = IDS[kind]
    declared = {"postgresql": "bytea", "sqlite": "BLOB"}.get(anywhere.kind, declared) if kind == "binary" else declared
    if kind == "uuid" and anywhere.kind == "mysql" and os.environ.get("RECMILL_MYSQLD"):
        declared = "CHAR(36)"  # only MariaDB has a UUID type
    anywhere.sql(f"CREATE TABLE events (user_id {declared}, item_id {declared})")
    insert(anywhere, "events", [(a, a), (a, b), (b, b), (b, c), (c, c), (None, a)])
    anywhere.configure(PLAIN + FIXED).call("run")
    same = str if kind == "uuid" else lambda value: value
    assert {same(user): set(map(same, items)) for user, items in anywhere.lists().items()} == {
        a: {c},
        b: {a},
        c: {a, b},
    }

    def type_of(table):
        return str(sa.inspect(anywhere.engine).get_columns(table)[0]["type"]).split(" COLLATE")[0]

    assert type_of("shop_recommendations") == type_of("events")
    with anywhere.engine.connect() as connection:
        assert (
            connection.scalar(sa.text("SELECT COUNT(*) FROM shop_recommendations WHERE user_id = :user"), {"user": a})
            == 1
        )
    insert(anywhere, "events", [(c, a)])
    anywhere.call("refresh")
    anywhere.call("forget", a.hex() if kind == "binary" else a)
    assert {same(user): set(map(same, items)) for user, items in anywhere.lists().items()} == {b: {a}, c: {b}}


def test_the_catalogues_type_wins_and_may_not_change(anywhere):
    anywhere.sql(
        "CREATE TABLE events (user_id VARCHAR(9), item_id INTEGER)",
        "CREATE TABLE items (item_id VARCHAR(9), x INTEGER)",
        "CREATE TABLE users (user_id INTEGER, x INTEGER)",
    )
    insert(anywhere, "events", [("1", 7), ("1", 8), ("2", 7), ("002", 8)])
    insert(anywhere, "items", [("7", 0), ("8", 0)])
    insert(anywhere, "users", [(1, 0), (2, 0)])
    users = '[users]\ntable = "users"\nid = "user_id"\n'
    run = (
        anywhere.configure(PLAIN + users + '[items]\ntable = "items"\nid = "item_id"\n' + FIXED)
        .call("run", "--json")
        .json
    )
    assert anywhere.lists() == {2: ["8"]}
    assert any("does not fit" in reason for reason in run["dropped"])
    assert "new `name`" in anywhere.configure(PLAIN + users + FIXED).call("run", expect=2).err
    assert anywhere.lists() == {2: ["8"]}


def test_awkward_names_and_queries(anywhere):
    quote = anywhere.engine.dialect.identifier_preparer.quote_identifier
    names = ["User Id", 'a"b', "select"]
    events = shop_frames()["events"]
    anywhere.load(order=events.set_axis(names, axis=1))
    columns = "user = 'user id'\nitem = 'a\"b'\ntime = 'select'\n"
    anywhere.configure(f'[interactions]\ntable = "order"\n{columns}{FIXED}')
    assert ingested(anywhere).event_count == len(events)
    query = f"SELECT * FROM {quote('order')} WHERE {quote('select')} < :as_of AND ':as_of 5%' LIKE ':a%' -- :as_of\n;"
    anywhere.configure(
        f"[interactions]\nquery = {json.dumps(query)}\n{columns}{FIXED}", 'output_database = "sqlite:///out.db"'
    )
    run = anywhere.call("run", "--as-of", "2024-02-01", "--json").json
    assert run["events"] == (events["at"] < "2024-02-01").sum()
    assert not run["dropped"]
    assert Project(anywhere.folder, f"sqlite:///{anywhere.folder}/out.db").sql("PRAGMA journal_mode") == [("wal",)]


def test_the_users_own_sqlite_file_keeps_its_journal_mode(on_sqlite):
    assert on_sqlite.sql("PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize("name", ["shop_recommendations", "shop_runs", "shop__state"])
def test_a_table_of_the_users_is_never_touched(anywhere, name):
    anywhere.shop().sql(f"CREATE TABLE {name} (mine INTEGER)", f"INSERT INTO {name} VALUES (1)")
    before = anywhere.tables()
    assert name in anywhere.call("run", expect=2).err
    assert anywhere.tables() == before
    assert anywhere.sql(f"SELECT * FROM {name}") == [(1,)]


def test_one_snapshot_while_rows_arrive(anywhere, monkeypatch):
    anywhere.shop()
    if anywhere.kind == "sqlite":
        with sqlite3.connect(anywhere.folder / "shop.db") as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    assemble = reading.assemble

    def after_an_insert(*arguments):
        anywhere.add_events((1000, "late", "2024-03-01"))
        return assemble(*arguments)

    monkeypatch.setattr(reading, "assemble", after_an_insert)
    events_read = ingested(anywhere).event_count
    assert events_read == anywhere.sql("SELECT COUNT(*) FROM events")[0][0] - 1


def test_a_query_cannot_write(anywhere):
    anywhere.shop().configure(
        PLAIN.replace(
            'table = "events"',
            'query = "SELECT * FROM events) src; DELETE FROM events; SELECT * FROM (SELECT * FROM events"',
        )
    )
    anywhere.call("run", expect=2)
    assert anywhere.sql("SELECT COUNT(*) FROM events")[0][0] > 0


def test_the_same_data_gives_the_same_lists_from_every_source(
    on_sqlite, project, postgresql, mysql, tmp_path, monkeypatch
):
    expected = on_sqlite.lists()
    for server in (postgresql, mysql):
        other = Project(tmp_path / str(server.port), server.new_database()).shop()
        other.call("run")
        assert other.lists() == expected
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        for name, frame in shop_frames().items():
            connection.from_df(frame).create(name)
            frame.to_parquet(tmp_path / f"{name}.parquet")
    files = (
        SHOP.replace('table = "events"', "query = \"SELECT * FROM 'events.parquet' e WHERE e.at < :as_of\"")
        .replace('"items"', '"items.parquet"')
        .replace('"users"', '"users.parquet"')
    )
    monkeypatch.delitem(connect._KINDS, "postgresql")  # so that it takes the path of any other SQLAlchemy database
    sources = [("duckdb:///shop.duckdb", SHOP), ("duckdb://", files), (postgresql.new_database(), SHOP)]
    Project(tmp_path, sources[-1][0]).shop()
    for number, (url, body) in enumerate(sources):
        project.config.write_text(
            f'name = "shop"\ndatabase = "{url}"\noutput_database = "sqlite:///out{number}.db"\n{body}{FIXED}'
        )
        project.call("run")
        assert Project(tmp_path, f"sqlite:///{tmp_path}/out{number}.db").lists() == expected


@pytest.mark.parametrize(
    "saving",
    [
        {},
        {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"sep": "\t", "date_format": "%d/%m/%Y %H:%M"},
    ],
)
def test_csv_files_as_spreadsheets_save_them(on_sqlite, project, saving):
    for name, frame in shop_frames().items():
        frame.to_csv(project.folder / f"{name}.csv", index=False, **saving)
    body = (
        SHOP.replace('"events"', '"events.csv"').replace('"items"', '"items.csv"').replace('"users"', '"users.csv"')
        + FIXED
    )
    top = 'name = "shop"\ndatabase = "duckdb://"\noutput_database = "sqlite:///out.db"\n'
    if "date_format" in saving:
        project.config.write_text(top + body)
        assert "time_format" in project.call("run", expect=2).err
        top += 'time_format = "%d/%m/%Y %H:%M"\n'
    project.config.write_text(top + body)
    project.call("run")
    lists = Project(project.folder, f"sqlite:///{project.folder}/out.db").lists()
    assert {int(user): items for user, items in lists.items()} == on_sqlite.lists()


def test_postgresql_types_schemas_and_least_rights(prefect, postgresql, tmp_path):
    owner = Project(tmp_path, postgresql.new_database())
    owner.sql(
        'CREATE SCHEMA "Sales"',
        "CREATE SCHEMA recs",
        "CREATE TYPE mood AS ENUM ('calm', 'loud')",
        f"CREATE ROLE limited LOGIN PASSWORD '{PASSWORD}'",
        "CREATE ROLE app",
        'CREATE TABLE "Sales".e AS SELECT n % 9 AS u, n % 7 AS i, (1.5 * n)::numeric AS v, timestamptz '
        "'2024-01-01' + n * interval '1 day' AS t FROM generate_series(1, 30) n",
        "CREATE TABLE \"Sales\".i AS SELECT n AS i, ARRAY[n, 1]::real[] AS e, ARRAY['a' || n % 2] AS "
        "tags, (ARRAY['calm', 'loud'])[1 + n % 2]::mood AS m, jsonb_build_array(n, 2) AS j, date "
        "'2023-01-01' + n AS d, n > 0 AS ok FROM generate_series(0, 7) n",
        'GRANT USAGE ON SCHEMA "Sales" TO limited',
        'GRANT SELECT ON ALL TABLES IN SCHEMA "Sales" TO limited',
        "GRANT USAGE ON SCHEMA recs TO limited, app",
    )
    body = (
        '[interactions]\ntable = "Sales.e"\nuser = "u"\nitem = "i"\nvalue = "v"\ntime = "t"\n[items]\ntable '
        '= "Sales.i"\nid = "i"\navailable = "ok"\ncreated = "d"\n'
    )
    body += 'features = { e = "vector", j = "vector", tags = "tags", m = "category", d = "number" }\n'
    limited = Project(tmp_path, owner.url.replace("owner", "limited")).configure(body + FIXED, 'output_schema = "recs"')
    assert "create and write" in limited.call("check", expect=2).err
    assert "permission denied" in limited.call("run", expect=2).err
    owner.sql("GRANT CREATE ON SCHEMA recs TO limited")
    assert limited.call("check", "--json").json["items"]["features"] == {"e": 2, "j": 2, "tags": 2, "m": 2, "d": 7}
    limited.call("run")
    owner.sql("GRANT SELECT ON recs.shop_recommendations TO app")
    for command in ("run", "refresh", "rollback"):
        limited.call(command)
    assert owner.sql("SET ROLE app", "SELECT COUNT(DISTINCT user_id) FROM recs.shop_recommendations") == [(9,)]


@pytest.mark.parametrize("server", ["postgresql", "mysql"])
@pytest.mark.real_prefect
def test_the_password_appears_nowhere(request, prefect, tmp_path, server):
    project = Project(tmp_path, request.getfixturevalue(server).new_database()).shop()
    project.config.unlink()
    results = [project.call("init", project.url)]
    assert PASSWORD not in project.config.read_text()
    project.configure(SHOP + FIXED)
    results += [project.call(*command) for command in (["run", "--json"], ["report"], ["status", "--json"], ["check"])]
    results.append(
        project.configure(SHOP.replace('table = "events"', 'query = "SELECT nonsense"')).call("run", expect=2)
    )
    for broken in (
        project.url.replace(PASSWORD, f"{PASSWORD}x"),
        project.url.replace(PASSWORD, f"x@{PASSWORD}"),
        project.url.replace("://", ":"),
    ):
        project.config.write_text(f'name = "shop"\ndatabase = "{broken}"\n{SHOP}')
        results += [project.call(command, expect=2) for command in ("run", "status")]
    files = [
        path
        for folder in (project.state, Path(os.environ["PREFECT_HOME"]))
        for path in folder.rglob("*")
        if path.is_file()
    ]
    assert PASSWORD not in f"{results} {project.sql('SELECT * FROM shop_runs')}"
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


def test_business_rules_from_sql(anywhere):
    anywhere.shop().call("run")
    before = anywhere.lists()
    anywhere.load(bans=pd.DataFrame({"user_id": [1001], "item_id": before[1001][:1]}))
    rules = """
[rules]
exclude = { table = "bans" }
score_users = { query = "SELECT user_id FROM users WHERE user_id <> 1002" }
boosts = { query = "SELECT 'i37' AS item_id, 1000 AS boost" }
variety = { table = "items", group = "genre", at_most = 3 }
user_segments = { table = "users", segment = "taste" }
[rules.segment_items]
query = "SELECT DISTINCT taste AS segment, item_id FROM users, items WHERE taste <> 't0' OR genre <> 'g0'"
"""
    anywhere.configure(SHOP + FIXED + rules).call("refresh")
    after = anywhere.lists()
    assert before[1001][0] not in after[1001]
    assert 1002 not in after
    assert after[1117][0] == "i37"
    genres = {user: [int(item[1:]) % 4 for item in items] for user, items in after.items()}
    assert all(max(map(listed.count, listed)) <= 3 for listed in genres.values())
    assert all(0 not in listed for user, listed in genres.items() if user % 4 == 0)
    assert all(int(item[1:]) % 4 for (item,) in anywhere.sql("SELECT item_id FROM shop_popular"))
    assert "rules.exclude" in anywhere.call("explain", 1001, "--item", before[1001][0]).out


def test_forgetting_the_owner_of_every_exclusion_does_not_stop_runs(project):
    project.shop(FIXED + '[rules]\nexclude = { table = "bans" }\n')
    project.load(bans=pd.DataFrame({"user_id": 1001, "item_id": [f"i{n:02}" for n in range(25)]}))
    project.call("run")
    project.call("forget", 1001)
    project.call("run")
    assert 1001 not in project.lists()


@pytest.mark.parametrize(
    ("anywhere", "declared", "shown"),
    [("postgresql", "NUMERIC(10, 2)", "42.00"), ("postgresql", "CHAR(5)", "42   "), ("mysql", "NUMERIC(10, 2)", "42")],
    indirect=["anywhere"],
)
def test_a_user_forgotten_as_the_view_shows_them_stays_away(anywhere, declared, shown):
    anywhere.sql(f"CREATE TABLE events (user_id {declared}, item_id INTEGER)")
    insert(anywhere, "events", [("42", 1), ("7.5", 1), ("7.5", 2), ("8", 3)])
    anywhere.configure(PLAIN + FIXED).call("run")
    anywhere.call("forget", shown)
    assert {float(user) for user in anywhere.lists()} == {7.5, 8}
    anywhere.call("run", "--force")
    assert {float(user) for user in anywhere.lists()} == {7.5, 8}
