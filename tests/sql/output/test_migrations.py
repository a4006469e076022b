"""From the tables of 0.1.0 to today's, with readers and their own views in place."""

import gc
import threading
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from recmill.sql.output import migrations
from recmill.tasks.runtime.config import Config
from tests.support import released
from tests.support.project import Project

_CHANGES = ("CREATE", "ALTER", "DROP", "INSERT", "UPDATE")


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes):
    """This thread dies before its next statement, once so many have changed something."""
    done = []

    def count(connection, cursor, statement, *_):
        if threading.current_thread() is not threading.main_thread():
            return
        if len(done) >= changes:
            raise Killed
        if statement.lstrip().startswith(_CHANGES):
            done.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", count)


@contextmanager
def reading_all_the_while(project, query):
    answers, stop = [], threading.Event()

    def read():
        while not stop.wait(0.02):
            try:
                answers.append(project.sql(query)[0][0])
            except Exception as error:
                answers.append(repr(error))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield answers
    finally:
        stop.set()
        reader.join()


def shape(project):
    inspector = sa.inspect(project.engine)
    tables = {}
    for name in (name for name in inspector.get_table_names() if name.startswith("shop__")):
        key = [] if project.kind == "sqlite" else inspector.get_pk_constraint(name)["constrained_columns"]
        columns = {column["name"] for column in inspector.get_columns(name)}
        tables[name] = columns, key, [index["column_names"] for index in inspector.get_indexes(name)]
    return tables, {name for name in inspector.get_view_names() if name.startswith("shop_")}


def test_a_migration_that_is_killed_again_and_again_ends_as_a_new_install_does(anywhere, request, tmp_path):
    released.restore(anywhere).sql("CREATE VIEW my_lists AS SELECT * FROM shop_recommendations")
    before = released.views(anywhere)
    store = Config.load(anywhere.config).run_store()
    kills = 0
    with reading_all_the_while(anywhere, "SELECT COUNT(*) FROM my_lists") as answers:
        # Each try gets a step further than the last, so the kills fall in ever later places.
        while True:
            try:
                with killed_after(kills + 1):
                    store.open(create=False)
                break
            except Killed:
                kills += 1
            gc.collect()  # which closes the connections, as the end of a process does
            assert released.views(anywhere) == before
    assert kills >= 3
    assert set(answers) == {39 * 3}
    assert released.views(anywhere) == before

    server = None if anywhere.kind == "sqlite" else request.getfixturevalue(anywhere.kind)
    new = Project(tmp_path / "new", server and server.new_database()).shop()
    new.call("run")
    assert shape(anywhere) == shape(new)


def test_check_reads_released_tables_and_changes_nothing(project):
    before = released.restore(project).tables()
    project.call("check")
    assert project.tables() == before


def test_ids_go_from_stored_errors(project):
    error = "[users] has id ''ann'' twice. Only 0 ids are in both the events (such as [''bo'']) and [users]"
    released.restore(project).sql(f"UPDATE shop__runs SET error = '{error}' WHERE run_id = 1")
    project.call("status", expect=None)
    expected = "[users] has id <ids> twice. Only 0 ids are in both the events (such as <ids>) and [users]"
    assert project.sql("SELECT error FROM shop_runs WHERE run_id = 1") == [(expected,)]


def test_a_table_of_the_users_under_a_new_name_stops_the_migration(project):
    released.restore(project).sql("CREATE TABLE shop_segment_popular (mine INTEGER)")
    assert "left alone" in project.call("refresh", expect=2).err


def test_migrations_run_in_order_and_a_newer_schema_is_refused(project, monkeypatch):
    project.shop().call("run")
    steps = []
    with monkeypatch.context() as future:
        later = [lambda _: steps.append("first"), lambda _: steps.append("second")]
        future.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, *later])
        project.call("status")
        project.call("status")
    assert steps == ["first", "second"]
    assert "newer recmill" in project.call("run", expect=2).err


def test_released_tables_that_postgresql_now_replicates(postgresql, prefect, tmp_path):
    project = released.restore(Project(tmp_path, postgresql.new_database()))
    project.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    for command in (["refresh"], ["run"], ["forget", 1005], ["rollback"]):
        project.call(*command)


@pytest.mark.parametrize("anywhere", ["postgresql", "mysql"], indirect=True)
def test_every_table_has_a_primary_key(anywhere):
    anywhere.shop().call("run")
    tables, _ = shape(anywhere)
    assert [name for name, (_, key, _) in tables.items() if not key] == []
