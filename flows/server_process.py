"""Prefect's server in a process of its own: `python -m recmill.flows.server_process HOME SOCKET temporary|lasting`.

It serves on an inherited socket, and stops when its standard input closes, so it cannot outlive a killed parent.
"""

import asyncio
import gc
import os
import socket
import sqlite3
import sys
import traceback
from pathlib import Path
from threading import Event, Thread

from .records import Records

_PRUNE_SECONDS = 3600


def _use(database: Path) -> None:
    """Prefect reads this when it is first imported."""
    os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{database}"


def _create_tables(database: Path) -> None:
    _use(database)
    from prefect.server.database import provide_database_interface

    async def create() -> None:
        interface = provide_database_interface()
        await interface.create_db()
        await (await interface.engine()).dispose()

    asyncio.run(create())


def keep_pruned(records: Records, database: Path, stopping: Event) -> None:
    """At once, and then every hour. Prefect's own vacuum of flow runs does not run in a temporary server."""
    while True:
        try:
            records.prune(database)
        except sqlite3.Error, OSError:
            traceback.print_exc()  # into the log; the next turn tries again
        if stopping.wait(_PRUNE_SECONDS):
            return


def main() -> None:
    gc.disable()  # start-up makes millions of objects and no garbage
    home, descriptor, lifetime = sys.argv[1:]
    records = Records(Path(home))
    database = records.open(_create_tables)
    _use(database)
    stopping = Event()
    pruner = Thread(target=keep_pruned, args=(records, database, stopping), daemon=True)
    pruner.start()

    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=lifetime == "temporary")
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=3))
    gc.freeze()
    gc.enable()

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    Thread(target=stop_with_parent, daemon=True).start()
    server.run([socket.socket(fileno=int(descriptor))])
    stopping.set()
    pruner.join()
    os._exit(0)  # tearing down the interpreter takes longer than all of the shutdown before it


if __name__ == "__main__":
    main()
