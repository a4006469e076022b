"""Writing list rows."""

import threading

import pyarrow as pa
import pytest
import sqlalchemy as sa

from recmill.core.errors import RecmillError
from recmill.core.recommend.list_kinds import AUDIENCES
from recmill.sql.output.claim import Claim, LostClaimError
from recmill.sql.output.retention import remove_partial_writes
from recmill.sql.output.writer import ListWriter
from recmill.tasks.runtime.config import Config
from tests.support import released
from tests.support.project import FIXED, SHOP, Project
from tests.support.servers import PASSWORD


def test_a_shard_is_written_once_and_never_after_its_run(anywhere, monkeypatch):
    anywhere.shop().call("run")
    store = Config.load(anywhere.config).run_store()
    monkeypatch.setattr(type(store.database), "WRITE_ROWS", 3)
    state, run = store.state(), store.begin("run", store.live().as_of, "")
    types = state.id_types
    rows = pa.table({"item_id": ["i01"] * 8, "position": range(1, 9), "user_id": range(8), "score": [1.0] * 8})
    written = f"SELECT COUNT(*) FROM shop__audiences WHERE generation = {run}"
    shards = ListWriter(store, Claim.take(store.schema), run, run, "", types)._shards
    tries = [threading.Thread(target=shards.write, args=(AUDIENCES, 0, rows[:count])) for count in (6, 8, 8)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, tries))
    assert anywhere.sql(written) == [(8,)]
    remove_partial_writes(store, Claim.take(store.schema))
    with pytest.raises(RecmillError, match="took over"):
        shards.write(AUDIENCES, 0, rows)
    assert anywhere.sql(written) == [(0,)]


def test_a_voided_claim_can_neither_write_nor_switch(anywhere):
    anywhere.shop().call("run")
    store = Config.load(anywhere.config).run_store()
    state, run = store.state(), store.begin("refresh", store.live().as_of, "")
    writer = ListWriter(store, Claim.take(store.schema), run, 1, "", state.id_types)
    Claim.take(store.schema)
    with pytest.raises(LostClaimError):
        writer.retire(AUDIENCES, None)
    with pytest.raises(LostClaimError):
        writer.finish("published", None)
    assert anywhere.sql("SELECT run_id FROM shop_runs WHERE is_live") == [(1,)]


def test_retention_goes_on_where_one_delete_would_time_out(postgresql, prefect, tmp_path):
    project = Project(tmp_path, postgresql.new_database()).shop(FIXED + "[output]\nkeep = 1\ntop_n = 30", users=400)
    project.call("run")
    # It stands in for a timeout, without the clock: no statement may delete all 12,000 rows.
    project.sql(
        "CREATE FUNCTION too_slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "IF (SELECT count(*) FROM gone) > 10000 THEN RAISE query_canceled; END IF; RETURN NULL; END $$",
        "CREATE TRIGGER timeout AFTER DELETE ON shop__recommendations REFERENCING OLD TABLE AS gone "
        "FOR EACH STATEMENT EXECUTE FUNCTION too_slow()",
    )
    project.call("run")
    assert project.sql("SELECT DISTINCT generation FROM shop__recommendations") == [(2,)]


def test_mysql_views_follow_the_account_that_publishes(mysql, prefect, tmp_path):
    project = Project(tmp_path, mysql.new_database()).shop()
    database = project.engine.url.database
    for account, rights in (("leaver", f"ALL ON {database}.*"), ("heir", f"ALL ON {database}.*")):
        mysql.admin(f"CREATE USER {account}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
        mysql.admin(f"GRANT {rights} TO {account}@'127.0.0.1'")
    Project(tmp_path, project.url.replace("owner", "leaver")).configure(SHOP + FIXED).call("run")
    mysql.admin(f"CREATE USER app@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
    mysql.admin(f"GRANT SELECT ON {database}.shop_popular TO app@'127.0.0.1'", "DROP USER leaver@'127.0.0.1'")
    heir = Project(tmp_path, project.url.replace("owner", "heir")).configure(SHOP + FIXED)
    assert "restores the views" in heir.call("status", expect=1).out
    heir.call("refresh")
    heir.call("status")
    assert Project(tmp_path, project.url.replace("owner", "app")).sql("SELECT COUNT(*) FROM shop_popular") == [(10,)]


def test_mysql_indexes_the_longest_ids(mysql, prefect, tmp_path):
    project = Project(tmp_path, mysql.new_database()).shop()
    project.sql("ALTER TABLE users MODIFY user_id varchar(768)", "ALTER TABLE items MODIFY item_id varchar(768)")
    project.call("run")
    for table, owner in (("recommendations", "user_id"), ("similar_items", "item_id")):
        (index,) = sa.inspect(project.engine).get_indexes(f"shop__{table}")
        assert index["column_names"] == ["generation", owner]


def test_mysql_ids_take_up_the_catalogues_collation(mysql, prefect, tmp_path):
    project = released.restore(Project(tmp_path, mysql.new_database()))
    project.sql("ALTER TABLE items MODIFY item_id text COLLATE utf8mb4_bin")
    project.call("refresh")
    assert project.sql("SELECT COUNT(*) FROM shop_recommendations JOIN items USING (item_id)") == [(39 * 3,)]


def test_mysql_views_work_when_the_rights_come_from_a_role(mysql, prefect, tmp_path):
    project = Project(tmp_path, mysql.new_database()).shop()
    account = "by_role@'127.0.0.1'"
    preposition = "FOR" if "MariaDB" in project.sql("SELECT VERSION()")[0][0] else "TO"
    mysql.admin(
        "CREATE ROLE publishers",
        f"GRANT ALL ON {project.engine.url.database}.* TO publishers",
        f"CREATE USER {account} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT publishers TO {account}",
        f"SET DEFAULT ROLE publishers {preposition} {account}",
    )
    publisher = Project(tmp_path, project.url.replace("owner", "by_role")).configure(SHOP + FIXED)
    for command in ("run", "refresh", "status"):
        publisher.call(command)
    assert len(project.lists()) == 120


def test_mysql_ids_that_differ_only_in_trailing_spaces_keep_their_own_lists(mysql, prefect, tmp_path):
    project = Project(tmp_path, mysql.new_database())
    project.sql(
        "CREATE TABLE events (user_id varchar(9) COLLATE utf8mb4_bin, item_id integer)",
        "INSERT INTO events VALUES ('a', 1), ('a ', 2), ('b', 1), ('b', 2), ('c', 3)",
    )
    project.configure(f'[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\n{FIXED}').call("run")
    project.sql("INSERT INTO events VALUES ('a', 2)")
    project.call("refresh")
    project.call("forget", "a")
    assert set(project.lists()) == {"a ", "b", "c"}
