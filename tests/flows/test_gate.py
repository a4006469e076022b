"""What the gate refuses, and what it lets through."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np

from recmill.core.models.hybrid_svd import PureSVD
from tests.support.project import FIXED, SHOP

GRID = FIXED.replace("rank = 4", "rank = [2, 4]")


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
    assert anywhere.lists() == before and "refused" in anywhere.call("status", expect=1).out
    anywhere.call("run", "--force")
    assert live(anywhere) == 4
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


def test_the_gate_on_freshness_completeness_coverage_and_lift(project):
    project.shop(GRID, users=1200, items=200).call("run")
    project.configure(f"{SHOP}{GRID}[gate]\nmax_event_age_hours = 24")
    assert "freshness" in project.call("run", expect=3).err
    project.configure(SHOP + GRID).sql("UPDATE items SET available = item_id IN ('i01', 'i02', 'i03')")
    message = project.call("refresh", expect=3).err
    assert "completeness" in message and "coverage" in message
    project.sql("UPDATE items SET available = 1", "UPDATE events SET user_id = 1000 + rowid * 7919 % 1187")
    assert "lift" in project.call("run", expect=3).err
    assert live(project) == 1
