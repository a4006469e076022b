"""The long versions of the tests' drills. A drill raises if any guarantee breaks."""

import tempfile

from recmill.flows.local_server import prefect_server
from tests.support import drills, servers
from tests.support.project import Project

from .pipeline import fresh_project
from .timing import show


def drill() -> None:
    rows = []
    with prefect_server() as wait:
        wait()
        for database in ("sqlite", "postgresql"):
            with fresh_project(database) as project:
                reads, slowest = drills.reader_during_publications(project, 200)
            with fresh_project(database) as project:
                early = drills.killed_runs(project, 30)
            rows.append(
                {
                    "database": database,
                    "reads in 200 switches": reads,
                    "slowest s": slowest,
                    "of 30 kills, before the switch": early,
                }
            )
        for long_outage in (False, True):
            with tempfile.TemporaryDirectory() as folder, servers.Postgres(durable=True) as server:
                drills.server_stopped_mid_write(Project(folder, server.new_database()), server, long_outage)
    show("Drills passed, with a short and a long outage of PostgreSQL", rows)


PARTS = {"drills": drill}
