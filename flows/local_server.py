"""A Prefect server on loopback, for users who run none. Start it before importing Prefect, which reads its address."""

import http.client
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError, RecmillError

_START_SECONDS = 300


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[Callable[[], str]]:
    """Yields at once a function that waits until the server is up, and returns its address.

    With a `port` it has the scheduler and the UI. If PREFECT_API_URL is set, that server is used instead.
    """
    if address := os.environ.get("PREFECT_API_URL"):
        yield lambda: address.removesuffix("/api")
        return
    # A home of our own keeps us away from the database and profiles of any other Prefect on this machine.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.setdefault("PREFECT_HOME", str(cache / "recmill" / "prefect")))
    try:
        home.mkdir(parents=True, exist_ok=True)
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        raise InputError(
            f"Cannot start Prefect's server: {error}. Set PREFECT_HOME to a writable folder, or pass another --port."
        ) from None
    bound = listener.getsockname()[1]
    os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{bound}/api"
    os.environ["no_proxy"] = ",".join(
        filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
    )
    settings = {"PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false", "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
    command = [
        sys.executable,
        "-P",
        "-m",
        f"{__package__}.server_process",
        str(listener.fileno()),
        "lasting" if port else "temporary",
    ]
    with listener, (home / "server.log").open("a") as log:
        server = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | settings,
            pass_fds=[listener.fileno()], start_new_session=True,
        )  # fmt: skip

    def wait() -> str:
        probe = http.client.HTTPConnection("127.0.0.1", bound, timeout=_START_SECONDS)
        try:
            probe.request("GET", "/api/health")  # queues on the socket until the server takes it
            probe.getresponse().read()
        except (OSError, http.client.HTTPException):
            raise RecmillError(f"Prefect's server did not start. See {home / 'server.log'}.") from None
        finally:
            probe.close()
        return f"http://127.0.0.1:{bound}"

    try:
        yield wait
    finally:
        del os.environ["PREFECT_API_URL"]
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=20)
        server.kill()
