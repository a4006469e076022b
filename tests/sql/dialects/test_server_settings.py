"""Servers as others have set them up: encodings, collations, modes, zones and narrow rights."""

import random
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from recmill.core.errors import InputError
from recmill.sql.dialects.connect import open_database
from recmill.sql.dialects.id_types import IdType
from recmill.sql.source.settings import Source
from tests.support.project import FIXED, Project
from tests.support.servers import PASSWORD
from tests.support.sources import read, reader_of

PLAIN = '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\n' + FIXED


def events(project, users, declared="TEXT"):
    project.sql(f"CREATE TABLE events (user_id {declared}, item_id INTEGER)")
    rows = [{"user": user, "item": (at + step) % 4} for at, user in enumerate(users) for step in (0, 1)]
    with project.engine.begin() as connection:
        connection.execute(sa.text("INSERT INTO events VALUES (:user, :item)"), rows)


def encoded(postgresql, folder, encoding):
    """The URL that a user would write, and a project to look at the database with."""
    name = f"db_{random.getrandbits(48)}"
    postgresql.admin(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    return postgresql.url(name), Project(folder, f"{postgresql.url(name)}?client_encoding=utf8")


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_postgresql_in_another_encoding(prefect, postgresql, tmp_path, encoding):
    url, project = encoded(postgresql, tmp_path, encoding)
    events(project, ["zoë", "josé", "ann"])
    project.sql("""CREATE TABLE "préférés" AS SELECT n AS id, '["thé"]'::json AS "goût" FROM generate_series(0, 3) n""")
    items = '[items]\ntable = "préférés"\nid = "id"\nfeatures = { "goût" = "tags" }\n'
    user = Project(tmp_path, url).configure(PLAIN + items)
    user.call("run")
    assert set(project.lists()) == {"zoë", "josé", "ann"}
    user.configure(PLAIN.replace('"events"', '"中"')).call("run", expect=2)
    assert project.sql("SELECT status FROM shop_runs ORDER BY run_id")[-1] != ("running",)


def test_text_that_the_database_cannot_hold_is_recorded_with_escapes(postgresql, tmp_path):
    url, _ = encoded(postgresql, tmp_path, "LATIN1")
    with open_database(url, tmp_path).writing() as connection:
        assert connection.scalar(sa.select(sa.literal("é中\0"))) == r"é\u4e2d\x00"


@pytest.mark.parametrize(("encoding", "kept"), [("UTF8", {"中"}), ("LATIN1", set())])
def test_ids_that_postgresql_cannot_hold_are_counted_and_not_published(project, postgresql, encoding, kept):
    url, output = encoded(postgresql, project.folder, encoding)
    incompressible = "".join(map(chr, random.Random(0).sample(range(0x4E00, 0x9FFF), 1500)))
    events(project, ["ann", "zoë", "中", "nul\0", incompressible])
    run = project.configure(PLAIN, f'output_database = "{url}"').call("run", "--json").json
    assert set(output.lists()) == {"ann", "zoë", *kept}
    assert run["dropped"] == {"user whose id does not fit text (not published)": 3 - len(kept)}
    assert run["events"] == 10


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_column_grants_are_enough(request, tmp_path, kind):
    owner = Project(tmp_path, request.getfixturevalue(kind).new_database())
    login = f"narrow PASSWORD '{PASSWORD}'" if kind == "postgresql" else f"narrow IDENTIFIED BY '{PASSWORD}'"
    owner.sql(
        "CREATE TABLE people (id INTEGER, email TEXT)",
        "INSERT INTO people VALUES (1, 'a')",
        f"CREATE USER {login}",
        "GRANT SELECT (id) ON people TO narrow",
    )
    narrow = Project(tmp_path, owner.url.replace("owner", "narrow"))
    assert read(narrow, "id", table="people") == [1]
    with pytest.raises(InputError, match="Grant SELECT"):
        read(narrow, "email", table="people")


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_mysql_reads_the_same_instants_as_postgresql(postgresql, mysql, tmp_path, zone):
    as_of = datetime(2024, 6, 1, 12, tzinfo=UTC)
    times = [datetime(2024, 1, 1), datetime(2024, 6, 1, 11, 59), datetime(2024, 6, 1, 12, 1)]
    local = {"Asia/Tokyo": "2024-06-01 20:59", "America/New_York": "2024-06-01 07:59"}[zone]
    for server, instant, in_utc in (
        (postgresql, "timestamptz, wall timestamp", "SET TimeZone = 'UTC'"),
        (mysql, "TIMESTAMP NULL, wall DATETIME", "SET time_zone = '+00:00'"),
    ):
        project = Project(tmp_path, server.new_database())
        rows = ", ".join(f"('{time}', '{local}')" for time in times)
        project.sql(in_utc, f"CREATE TABLE log (t {instant})", f"INSERT INTO log VALUES {rows}")
        query = "SELECT t FROM log WHERE t < :as_of AND wall < :as_of"
        assert read(project, "t", query=query, as_of=as_of, zone=zone) == [t.replace(tzinfo=UTC) for t in times[:2]]


def test_mysql_follows_daylight_saving_where_it_knows_the_zone(mysql, tmp_path):
    project = Project(tmp_path, mysql.new_database())
    mysql.admin(  # Europe/London, for 2024 alone
        "INSERT INTO mysql.time_zone VALUES (1, 'N')",
        "INSERT INTO mysql.time_zone_name VALUES ('Europe/London', 1)",
        "INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, 0, 0, 'GMT'), (1, 1, 3600, 1, 'BST')",
        "INSERT INTO mysql.time_zone_transition VALUES (1, 1711846800, 1), (1, 1729990800, 0)",
    )
    project.sql(
        "SET time_zone = '+00:00'",
        "CREATE TABLE log (t TIMESTAMP NULL)",
        "INSERT INTO log VALUES ('2024-01-01 10:00'), ('2024-10-27 00:30'), ('2024-10-27 01:30')",
    )
    assert read(project, "h", query="SELECT HOUR(t) AS h FROM log", zone="Europe/London") == [10, 1, 1]
    # The last two are both 01:30 in London, and the as-of time lies between them.
    as_of = datetime(2024, 10, 27, 1, 15, tzinfo=UTC)
    assert len(read(project, "t", query="SELECT t FROM log WHERE t < :as_of", as_of=as_of, zone="Europe/London")) == 2
    instants = read(project, "t", table="log", zone="Europe/London")
    assert [instant.hour for instant in instants] == [10, 0, 1]


def test_a_zero_date_is_missing_and_changes_no_other(mysql, tmp_path):
    project = Project(tmp_path, mysql.new_database())
    project.sql(
        "SET sql_mode = '', time_zone = '+00:00'",
        "CREATE TABLE log (t TIMESTAMP(6) NULL, d DATETIME)",
        "INSERT INTO log VALUES ('2024-01-01 10:00:00.000001', '2024-01-01 10:00'), (0, '2024-00-00')",
    )
    assert read(project, "t", table="log", zone="Asia/Tokyo") == [datetime(2024, 1, 1, 10, 0, 0, 1, UTC), None]
    assert read(project, "d", table="log", zone="Asia/Tokyo") == [datetime(2024, 1, 1, 10), None]


def test_the_servers_sql_mode_holds_for_the_users_queries_only(prefect, mysql, tmp_path):
    url = mysql.new_database()
    project = Project(tmp_path, url)
    events(project, ["a", "b", "c\\"], "CHAR(4)")
    name = project.engine.url.database
    mysql.admin(
        "CREATE ROLE writer",
        f"GRANT ALL ON {name}.* TO writer",
        f"CREATE USER ansi IDENTIFIED BY '{PASSWORD}'",
        "GRANT writer TO ansi",
    )
    ansi = Project(tmp_path, url.replace("owner", "ansi"))
    is_mariadb = project.engine.dialect.is_mariadb
    mysql.admin(f"SET DEFAULT ROLE writer {'FOR' if is_mariadb else 'TO'} ansi")
    query = """query = '''SELECT "user_id", "item_id" FROM "events"'''"""
    mysql.admin("SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'")
    try:
        ansi.configure(PLAIN.replace('table = "events"', query)).call("check")
        ansi.call("run")
    finally:
        mysql.admin("SET GLOBAL sql_mode = DEFAULT")
    assert set(project.sql("SELECT user_id FROM shop__recommendations")) == {("a",), ("b",), ("c\\",)}


@pytest.mark.parametrize("source", [Source(table="items"), Source(query="SELECT * FROM items")], ids=["table", "query"])
@pytest.mark.parametrize("collation", ["utf8mb4_bin", "utf8mb4_general_ci", "utf8mb3_bin", "latin1_bin", "ascii_bin"])
def test_our_ids_join_the_catalogues_and_keep_their_case(mysql, tmp_path, collation, source):
    project = Project(tmp_path, mysql.new_database())
    project.sql(f"CREATE TABLE items (id VARCHAR(800) COLLATE {collation})", "INSERT INTO items VALUES ('a')")
    with reader_of(project.url, tmp_path) as reader:
        [(_, declared)] = reader.columns("[items]", source, ["id"])
        [ids] = reader.read("[items]", source, ["id"])
    database = open_database(project.url, tmp_path)
    ours = IdType.of(declared, ids, database, database).sql
    project.sql(f"CREATE TABLE lists (id {ours})", "INSERT INTO lists VALUES ('a'), ('A')")
    assert project.sql("SELECT lists.id FROM lists JOIN items ON items.id = lists.id") == [("a",)]
