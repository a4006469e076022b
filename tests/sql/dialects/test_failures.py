"""What a database's failure is called, what it may quote, and how a read is stopped."""

import os
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from recmill.core.errors import InputError, RecmillError
from recmill.core.resources import ahead
from recmill.sql.dialects.connect import open_database, secrets, translating
from recmill.sql.dialects.database import TransientError
from recmill.sql.source.settings import Source
from tests.support.project import Project
from tests.support.servers import wait_for
from tests.support.sources import read, reader_of

# Each takes minutes, so that a test sees its end only if it is cut short.
SLOW = {
    "postgresql": "SELECT pg_sleep(150)::text AS a",
    "mysql": "SELECT 1 AS a FROM one WHERE SLEEP(150 * n) = 0",
    "sqlite": "WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 2e9) SELECT MAX(n) a FROM c",
    "duckdb": "SELECT MAX(hash(n)) AS a FROM range(100000000000) numbers (n)",
}
SLEEPERS = {
    "postgresql": "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
    "mysql": "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'",
}


@pytest.fixture
def on(request, tmp_path):
    def project(kind):
        made = Project(tmp_path, None if kind == "sqlite" else request.getfixturevalue(kind).new_database())
        made.sql("CREATE TABLE one (n INTEGER)", "INSERT INTO one VALUES (1)")
        return made

    return project


def alter_database(project, setting):
    project.sql(f"ALTER DATABASE {project.engine.url.database} SET {setting}")


def test_a_timeout_is_called_one_and_is_not_retried(on):
    project = on("postgresql")
    alter_database(project, "statement_timeout = '1s'")
    with pytest.raises(RecmillError, match="statement timeout.*time limit") as raised:
        read(project, "a", query=SLOW["postgresql"])
    assert type(raised.value) is RecmillError


@pytest.mark.parametrize(
    ("state", "kind", "words"),
    [
        ("40001", TransientError, "hot_standby_feedback"),
        ("55P03", TransientError, "holds a lock"),
        ("57P05", TransientError, "idle"),
        ("53100", RecmillError, "disk"),
        ("53200", RecmillError, "memory"),
        ("42501", InputError, "lacks a right"),
    ],
)
def test_a_failure_in_mid_read_is_judged_by_its_code_in_any_language(on, state, kind, words):
    project = on("postgresql")
    project.sql(
        f"CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE 'Fehler' USING ERRCODE = '{state}'; END$$"
    )
    with pytest.raises(RecmillError, match=words) as raised:
        read(project, "a", query="SELECT f() AS a")
    assert type(raised.value) is kind


@pytest.mark.parametrize(("kind", "ending"), [("postgresql", "SELECT pg_terminate_backend({})"), ("mysql", "KILL {}")])
def test_a_stalled_read_whose_session_is_ended_is_retried(on, kind, ending):
    project = on(kind)
    with ThreadPoolExecutor(1) as thread:
        stalled = thread.submit(read, project, "a", query=SLOW[kind])
        [(session,)] = wait_for(lambda: project.sql(SLEEPERS[kind]), "the read")
        project.sql(ending.format(session))
        assert isinstance(stalled.exception(), TransientError)


def test_snapshots_and_locks_outlive_the_idle_timeouts(on):
    project = on("postgresql")
    alter_database(project, "idle_session_timeout = '1s'")
    alter_database(project, "idle_in_transaction_session_timeout = '1s'")
    database = open_database(project.url, project.folder)
    with database.try_lock("a"), reader_of(project.url, project.folder) as reader:
        project.sql("SELECT pg_sleep(1.5)")
        assert reader.read("[source]", Source(table="one"), ["n"])[0].to_pylist() == [1]
        with database.try_lock("a") as was_free:
            assert not was_free


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("postgresql", "CAST(name AS integer)"),
        ("mysql", "EXP(n * 1000 + LENGTH('ann@example.org'))"),
        ("sqlite", "json_extract('{}', name)"),
    ],
)
def test_a_quoted_cell_is_shown_but_not_stored(on, kind, value):
    project = on(kind)
    project.sql("CREATE TABLE people (name TEXT, n INTEGER)", "INSERT INTO people VALUES ('ann@example.org', 1)")
    with pytest.raises(InputError, match="example.org") as raised:
        read(project, "a", query=f"SELECT {value} AS a FROM people")
    assert "example.org" not in raised.value.anonymous


def test_a_wrong_name_is_stored_as_it_is(on):
    with pytest.raises(InputError) as raised:
        read(on("sqlite"), "a", query="SELECT nonsense AS a")
    assert "no such column: nonsense" in raised.value.anonymous


class Stopped(BaseException):
    """As KeyboardInterrupt is, and what Prefect makes of SIGTERM."""


@contextmanager
def stopped_by(number, when):
    """The block must end by the signal, which comes once `when` holds."""

    def stop(*_):
        raise Stopped

    def send():
        wait_for(when, "the read")
        os.kill(os.getpid(), number)

    earlier = signal.signal(number, stop)
    try:
        with ThreadPoolExecutor(1) as thread, pytest.raises(Stopped):
            thread.submit(send)
            yield
    finally:
        signal.signal(number, earlier)


@pytest.mark.parametrize("kind", SLOW)
def test_a_signal_cancels_a_read_on_a_helper_thread(on, tmp_path, kind):
    project = None if kind == "duckdb" else on(kind)
    begun = threading.Event()
    finished = threading.Event()

    def batches(reader):
        begun.set()
        rows = list(reader.batches("[source]", Source(query=SLOW[kind]), ["a"]))
        if any(len(batch) for batch in rows):
            finished.set()
        yield from rows

    def is_under_way():
        return project.sql(SLEEPERS[kind]) if kind in SLEEPERS else begun.is_set()

    with stopped_by(signal.SIGTERM, is_under_way), reader_of(project.url if project else "duckdb://", tmp_path) as r:
        list(ahead(ahead(batches(r))))
    assert not finished.is_set()


@pytest.mark.parametrize("kind", SLEEPERS)
def test_ctrl_c_cancels_a_read_on_the_main_thread(on, kind):
    project = on(kind)
    with stopped_by(signal.SIGINT, lambda: project.sql(SLEEPERS[kind])):
        read(project, "a", query=SLOW[kind])
    wait_for(lambda: not project.sql(SLEEPERS[kind]), "the server to drop the query")


def test_a_read_waits_for_a_locked_sqlite_file_in_short_steps(on, monkeypatch):
    """Python handles signals between them."""
    project = on("sqlite")
    attempts = []
    connect = sqlite3.connect

    class Counting(sqlite3.Connection):
        def execute(self, sql, *parameters):
            attempts.append(sql)
            return super().execute(sql, *parameters)

    with closing(connect(project.folder / "shop.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(sqlite3, "connect", lambda *given, **named: connect(*given, **named, factory=Counting))
        with stopped_by(signal.SIGINT, lambda: attempts.count("PRAGMA journal_mode") > 1):
            read(project, "n", table="one")


@pytest.mark.parametrize(
    "key",
    [
        *("access_token", "credentials_base64", "ssl_key_password", "sslpassword", "PWD", "client_secret", "apiKey"),
        *("aws_secret_access_key", "private_key", "private_key_file_pwd", "motherduck_token", "passphrase"),
    ],
)
def test_an_option_is_secret_by_the_kind_of_its_key(key):
    assert set(secrets(sa.make_url(f"x://host/name?{key}=a%2Fb"))) == {"a/b", "a%2Fb"}


def test_other_options_are_not_secret():
    options = "sslkey=a&ssl_key=b&passfile=c&credentials_path=d&private_key_file=e&sslmode=f&keepalives=1"
    assert secrets(sa.make_url(f"x://user@host/name?{options}")) == []


def test_a_password_inside_a_connection_string_is_secret_by_itself():
    assert "hunter2" in secrets(sa.make_url("mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2%3B"))


def test_a_password_that_is_not_valid_text_is_still_secret():
    assert "caf\udce9" in secrets(sa.make_url("x://me:caf\udce9@host/name"))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me@/name?host=127.0.0.1&port=x",
        "{postgresql}?nonsense=1",
        "{postgresql}?sslmode=nonsense",
        "{postgresql}?connect_timeout=x",
        "{mysql}&nonsense=1",
        "{mysql}&connect_timeout=x",
        "{mysql}&charset=nonsense",
        "nonsense://",
        "mssql+nonsense://",
    ],
)
def test_a_bad_url_is_one_line_about_the_input(postgresql, mysql, tmp_path, url):
    url = url.format(postgresql=postgresql.admin_url(), mysql=mysql.admin_url())
    database = open_database(url, tmp_path)
    with pytest.raises(InputError, match=r"^.*URL.*$"), translating(database, "list the tables"):
        database.table_names()
