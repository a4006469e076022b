"""`status` is red whenever an operator should look, and a run's record says what happened."""

from datetime import UTC, datetime, timedelta

import pytest

from recmill.core.selection import training
from recmill.sql.output import retention
from recmill.sql.source import reading
from recmill.tasks import measure
from tests.support import drills
from tests.support.interposing import during, raiser
from tests.support.project import FIXED, SHOP


def backdate(project, column, run_id, **span):
    time = datetime.now(UTC) - timedelta(**span)
    project.sql(f"UPDATE shop__runs SET {column} = '{time:%Y-%m-%d %H:%M:%S.%f}' WHERE run_id = {run_id}")


def problems(project):
    result = project.call("status", "--json", expect=None)
    assert result.code == (1 if result.json["problems"] else 0)
    return " ".join(result.json["problems"])


def test_stale_lists_and_a_stale_training_behind_fresh_refreshes(project):
    assert "Nothing has run" in problems(project.shop())
    project.call("run")
    backdate(project, "finished_at", 1, days=3)
    assert "live run is stale" in problems(project)
    project.call("refresh")
    assert not problems(project)
    assert not problems(project.configure(f'{SHOP}{FIXED}[schedule]\nrun = "0 2 * * 0"'))
    assert "No training has finished" in problems(project.configure(f'{SHOP}{FIXED}[schedule]\nrun = "0 2 * * *"'))
    backdate(project, "finished_at", 1, days=60)
    assert "live training is stale" in problems(project.configure(SHOP + FIXED))


def test_a_run_is_on_record_before_it_reads_and_red_once_it_hangs(project, monkeypatch):
    project.shop().call("run")
    seen = []

    def look_twice():
        seen.append(problems(project))
        backdate(project, "started_at", 2, minutes=30)
        seen.append(problems(project))

    during(monkeypatch, reading, "reading", look_twice)
    during(monkeypatch, training, "data_key", lambda: seen.append(problems(project)))
    project.call("run")
    assert ["reading its sources" in problem for problem in seen] == [False, True, False]


def test_a_dropped_view_is_red_until_a_refresh_restores_it(project):
    project.shop().call("run")
    project.sql("DROP VIEW shop_popular")
    assert "shop_popular" in problems(project)
    project.call("refresh")
    assert not problems(project)


@pytest.mark.parametrize(("owner", "name"), [(measure, "acting_users"), (retention, "expire")])
def test_a_failure_after_the_switch_is_a_warning(project, monkeypatch, owner, name):
    project.shop(FIXED + "[output]\nkeep = 1").call("run")
    during(monkeypatch, owner, name, raiser(OverflowError("too large")))
    told = project.call("run").out
    assert "Run 2 is published" in told
    assert "too large" in told
    assert not problems(project)
    assert drills.stored_rows(project) == (2400 if name == "expire" else 1200)


def test_a_bad_source_url_and_lack_of_memory_are_recorded(project, monkeypatch):
    project.shop().config.write_text(f'name = "shop"\ndatabase = "nonsense"\noutput_database = "{project.url}"\n{SHOP}')
    project.call("run", expect=2)
    during(monkeypatch, training, "train", raiser(MemoryError()))
    assert "ran out of memory in train" in project.configure(SHOP + FIXED).call("run", expect=1).err
    assert project.sql("SELECT status FROM shop_runs") == [("failed",), ("failed",)]
