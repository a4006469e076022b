"""Databases that recmill knows only through SQLAlchemy."""

from datetime import UTC, datetime

import pytest
from sqlalchemy.dialects import mssql, oracle

from recmill.sql.dialects import generic
from recmill.sql.dialects.database import Relation
from recmill.sql.source.settings import Source
from tests.support.project import FIXED, Project
from tests.support.sources import read, reader_of


@pytest.fixture(scope="module")
def firebird(tmp_path_factory):
    """Its engine runs inside this process. It stores plain names in upper case, and has no LIMIT."""
    folder = tmp_path_factory.mktemp("firebird")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIREBIRD_LOCK", str(folder))
        from firebird.driver import create_database

        create_database(str(folder / "shop.fdb"), user="sysdba", charset="UTF8").close()
        project = Project(folder, f"firebird+firebird://sysdba@/{folder}/shop.fdb?charset=UTF8")
        project.sql(
            "CREATE TABLE events (user_id INTEGER, item_id VARCHAR(9), happened TIMESTAMP)",
            'CREATE TABLE "lower" ("lower" INTEGER, "Mixed Case" INTEGER, "ORDER" INTEGER)',
        )
        rows = [f"({n // 2}, 'i{(n + 1) // 2 % 4}', '2024-01-{1 + n:02}')" for n in range(8)]
        project.sql(*(f"INSERT INTO events VALUES {row}" for row in rows), 'INSERT INTO "lower" VALUES (1, 2, 3)')
        yield project


def test_a_run_on_firebird(prefect, firebird):
    events = '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "ITEM_ID"\ntime = "happened"\n'
    firebird.configure(events + FIXED, 'output_database = "sqlite:///out.db"').call("run")
    lists = Project(firebird.folder, f"sqlite:///{firebird.folder}/out.db").lists()
    assert set(lists[0]) == {"i2", "i3"}


def test_a_cursor_on_firebird(prefect, firebird):
    events = '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\ncursor = "happened"\n'
    firebird.configure(events + FIXED, 'output_database = "sqlite:///cursor.db"').call("run")
    assert firebird.call("refresh", "--json").json["details"]["event_rows_read"] == 1


def test_init_on_firebird(firebird, tmp_path):
    Project(tmp_path).call("init", firebird.url)
    assert 'table = "events"' in (tmp_path / "recmill.toml").read_text()


def test_names_in_every_case(firebird):
    assert [read(firebird, name, table="lower") for name in ("lower", "Mixed Case", "order")] == [[1], [2], [3]]


def test_a_sample_without_limit(firebird):
    with reader_of(firebird.url, firebird.folder) as reader:
        assert len(reader.read("[source]", Source(table="EVENTS"), ["user_id"], limit=3)[0]) == 3


def test_a_query_with_as_of_colons_and_percent_signs(firebird):
    query = "SELECT user_id FROM events WHERE happened < :as_of AND ':a 5%' LIKE ':a%'"
    assert read(firebird, "user_id", query=query, as_of=datetime(2024, 1, 4, tzinfo=UTC)) == [0, 0, 1]


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (mssql.dialect(), "SELECT TOP 5 src.[user_id] AS c0, src.[Mixed] AS c1 FROM t src"),
        (oracle.dialect(), 'SELECT src."USER_ID" AS c0, src."Mixed" AS c1 FROM t src FETCH FIRST 5 ROWS ONLY'),
    ],
    ids=["mssql", "oracle"],
)
def test_the_dialect_spells_names_and_the_limit(dialect, expected):
    select = generic.selection(dialect, Relation("t"), ["user_id", "Mixed"], 5)
    assert str(select.compile(dialect=dialect, compile_kwargs={"literal_binds": True})).split() == expected.split()


def test_oracle_gets_a_time_that_does_not_depend_on_its_date_format():
    assert generic.time_literal(oracle.dialect(), datetime(2024, 3, 4, tzinfo=UTC)).startswith("TO_DATE('2024-03-04 ")
