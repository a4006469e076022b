"""Prefect's server in a process of its own: `python -m recmill.flows.server_process SOCKET temporary|lasting`.

It serves on an inherited socket, and stops when its standard input closes, so it cannot outlive a killed parent.
"""

import asyncio
import gc
import os
import socket
import sys
from importlib.metadata import version
from pathlib import Path
from threading import Thread

from filelock import FileLock


async def _migrate() -> None:
    from prefect.server.database import provide_database_interface

    database = provide_database_interface()
    await database.create_db()
    await (await database.engine()).dispose()


def main() -> None:
    gc.disable()  # start-up makes millions of objects and no garbage
    listener, temporary = socket.socket(fileno=int(sys.argv[1])), sys.argv[2] == "temporary"
    home = Path(os.environ["PREFECT_HOME"])
    database, migrated = home / "prefect.db", home / "recmill-migrated"
    # Two first starts at once would both migrate Prefect's database.
    with FileLock(home / "recmill-migrating.lock"):
        if not (database.exists() and migrated.exists() and migrated.read_text() == version("prefect")):
            asyncio.run(_migrate())
            migrated.write_text(version("prefect"))

    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(
        uvicorn.Config(create_app(ephemeral=temporary), log_level="error", timeout_graceful_shutdown=3)
    )
    gc.freeze()
    gc.enable()

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    Thread(target=stop_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0)  # tearing down the interpreter takes longer than all of the shutdown before it


if __name__ == "__main__":
    main()
