"""Ctrl-C during a DuckDB query that would never end."""

import signal
import subprocess
import sys

# Events are read on another thread, which Python does not interrupt. The query itself says when it is under way.
PROGRAM = """
import signal, sys
from contextlib import contextmanager
from pathlib import Path
from recmill.core.data.event_log import Horizon
from recmill.core.settings import Clock
from recmill.sql.dialects.connect import open_database
from recmill.sql.dialects.duck import Duck
from recmill.sql.source.reading import ingest
from recmill.sql.source.settings import Described, Interactions, RuleSources, Sources

class Announcing(Duck):
    @contextmanager
    def snapshot(self, zone):
        with super().snapshot(zone) as connection:
            connection.create_function("announce", lambda: print(flush=True) or 0, [], "BIGINT", side_effects=True)
            yield connection

signal.signal(signal.SIGINT, signal.default_int_handler)
query = "SELECT sum(hash(range)) AS u, 1 AS i FROM range(1e15::BIGINT) WHERE range >= (SELECT announce())"
sources = Sources(Interactions(query=query, user="u", item="i"), Described(), Described(), RuleSources(), Clock())
source = Announcing(open_database("duckdb://", Path()).url, Path())
try:
    ingest(source, source, sources, Horizon(0))
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_ctrl_c_stops_a_duckdb_query(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
