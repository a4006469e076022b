"""What the gate refuses, and what it lets through."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np

from recmill.core.models.hybrid_svd import PureSVD
from tests.support.project import FIXED, SHOP
from tests.support.released import restore

GRID = FIXED.replace("rank = 4", "rank = [2, 4]")
SCRAMBLE = "UPDATE events SET user_id = 1000 + rowid * 7919 % 1187"


def live(project):
    return project.sql("SELECT DISTINCT run_id FROM shop_recommendations")[0][0]


def test_the_gate_refuses_a_lost_load_tells_the_webhook_and_yields_to_force(anywhere):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        anywhere.shop(f'{FIXED}[gate]\nwebhook = "http://127.0.0.1:{server.server_port}/"').call("run")
        before = anywhere.lists()
        anywhere.sql("DELETE FROM events WHERE user_id > 1011")
        for command in ("run", "refresh"):
            assert "volume" in anywhere.call(command, expect=3).err
        server.shutdown()
    assert [(post["kind"], post["status"]) for post in posts] == [("run", "refused"), ("refresh", "refused")]
    assert anywhere.lists() == before
    assert "refused" in anywhere.call("status", expect=1).out
    anywhere.call("run", "--force")
    assert live(anywhere) == 4
    anywhere.call("refresh")
    anywhere.call("status")


def test_force_never_publishes_empty_or_non_finite_lists(project, monkeypatch):
    project.shop().call("run")
    project.sql("UPDATE items SET available = 0")
    assert "cannot override" in project.call("run", "--force", expect=3).err
    project.sql("UPDATE items SET available = 1", "DELETE FROM events WHERE user_id = 1000")
    learn = PureSVD.learn
    monkeypatch.setattr(
        PureSVD, "learn", lambda *arguments: replace(fitted := learn(*arguments), factors=fitted.factors * np.nan)
    )
    assert "diverged" in project.call("run", "--force", expect=3).err
    assert live(project) == 1


def test_freshness_completeness_and_coverage(project):
    project.shop().call("run")
    project.configure(f"{SHOP}{FIXED}[gate]\nmax_event_age_hours = 24")
    assert "freshness:" in project.call("run", expect=3).err
    project.configure(f"{SHOP}{FIXED}[gate]\nmin_rows = 0")
    project.sql("UPDATE items SET available = item_id IN ('i01', 'i02', 'i03')")
    message = project.call("refresh", expect=3).err
    assert " completeness:" in message
    assert "coverage:" in message


def test_the_lift_is_compared_with_the_last_training_that_measured_it(project):
    project.shop(GRID, users=1200, items=200).call("run")
    project.configure(SHOP + FIXED).call("run")
    project.call("refresh")
    project.sql(SCRAMBLE)
    assert "histories:" in project.call("refresh", expect=3).err
    assert "lift:" in project.configure(SHOP + GRID).call("run", expect=3).err


def test_a_changed_config_is_no_loss_and_hides_none(project):
    rules = '[rules]\nscore_users = { query = "SELECT user_id FROM users WHERE user_id < %d" }\n'
    project.shop().call("run")
    project.configure(SHOP + FIXED + rules % 1070).call("refresh")
    project.configure(SHOP + FIXED + rules % 1010 + "[output]\ntop_n = 1").call("run")
    project.sql("DELETE FROM items WHERE item_id > 'i09'")
    project.configure(SHOP.replace('label = "title"', "") + FIXED)
    assert "rows in [items]: 10 now, 40 in recent" in project.call("run", expect=3).err


def test_a_rollback_takes_back_what_was_forced(project):
    project.shop().call("run")
    project.sql("CREATE TABLE whole AS SELECT * FROM events", "DELETE FROM events WHERE rowid % 2 = 0")
    project.call("run", "--force")
    project.call("rollback")
    assert "volume:" in project.call("refresh", expect=3).err
    project.sql("DELETE FROM events", "INSERT INTO events SELECT * FROM whole")
    project.call("refresh")


def test_forgetting_a_user_with_half_the_events_is_no_loss(project):
    project.shop().sql("INSERT INTO events SELECT 7, item_id, at FROM events")
    project.call("run")
    project.call("forget", 7)
    project.call("refresh")


def test_a_run_by_the_first_release_still_guards(project):
    restore(project)
    project.sql("UPDATE items SET available = rowid % 8 = 0")
    assert "available items:" in project.call("run", "--as-of", "2024-04-16", expect=3).err


def test_disjoint_segments_must_ask_for_no_popular_view(project):
    segments = """[rules]
user_segments = { query = "SELECT user_id, substr(taste, 2) AS segment FROM users" }
segment_items = { query = "SELECT item_id, substr(genre, 2) AS segment FROM items" }
"""
    message = project.shop(FIXED + segments).call("run", "--force", expect=3).err
    assert "`[output] popular = 0`, read shop_segment_popular" in message
    project.configure(f"{SHOP}{FIXED}{segments}[output]\npopular = 0").call("run")
