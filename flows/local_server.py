"""A Prefect server on loopback, for users who run none. Start it before importing Prefect, which reads its address."""

import http.client
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError, RecmillError
from .records import Records
from .user_settings import user_setting

_START_SECONDS = 300
_STOP_SECONDS = 10
# What a user may need in order to reach the UI through a proxy.
_UI_VARIABLES = ("PREFECT_UI_", "PREFECT_SERVER_UI_", "PREFECT_SERVER_CORS_", "PREFECT_SERVER_CSRF_")


class PrefectServerError(RecmillError):
    """Prefect's server failed, so the flow's own code could tell nobody."""


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[Callable[[], str]]:
    """Yields at once a function that waits for the server and returns its address, or raises if ours is dead.

    With a `port` it has the scheduler and the UI. If the user's Prefect settings name a server, that is used instead.
    """
    if address := user_setting("api.url"):
        yield lambda: address.removesuffix("/api")
        return
    home = _home()
    records = Records(home)
    try:
        records.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        log = records.log.open("a")
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        raise InputError(
            f"Cannot start Prefect's server: {error}. Set PREFECT_HOME to a writable folder, or pass another --port."
        ) from None
    bound = listener.getsockname()[1]
    _point_clients_at(bound, home)
    arguments = [str(home), str(listener.fileno()), "lasting" if port else "temporary"]
    with listener, log:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.server_process", *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=records.folder,  # away from the user's prefect.toml, pyproject.toml and .env
            env=_server_environment(records.folder, has_ui=bool(port)),
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    was_up = False

    def wait() -> str:
        nonlocal was_up
        was_up = was_up or _answers(bound)
        if not was_up or server.poll() is not None:
            failure = "has died" if was_up else "did not start"
            raise PrefectServerError(f"Prefect's server {failure}. See {records.log}.")
        return f"http://127.0.0.1:{bound}"

    try:
        yield wait
    finally:
        del os.environ["PREFECT_API_URL"]
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=_STOP_SECONDS if was_up else 0)  # one that was never up has nothing to save
        server.kill()
        server.wait()


def _answers(port: int) -> bool:
    with (
        suppress(OSError, http.client.HTTPException),
        closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_START_SECONDS)) as probe,
    ):
        probe.request("GET", "/api/health")  # queues on the socket until the server takes it
        probe.getresponse().read()
        return True
    return False


def _home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PREFECT_HOME") or cache / "recmill" / "prefect").expanduser().resolve()


def _point_clients_at(port: int, home: Path) -> None:
    os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{unproxied},127.0.0.1" if unproxied else "127.0.0.1"
    if not (Path.home() / ".prefect").exists():
        os.environ.setdefault("PREFECT_HOME", str(home))  # or importing Prefect would make that folder


def _server_environment(folder: Path, has_ui: bool) -> dict[str, str]:
    """Without the user's Prefect settings, which may name their database, their Redis or their profile."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_UI_VARIABLES) or not name.upper().startswith("PREFECT_")
    }
    if has_ui and (login := user_setting("server.api.auth_string")):
        environment["PREFECT_SERVER_API_AUTH_STRING"] = login
    return environment | {
        "PREFECT_HOME": str(folder),
        "PREFECT_API_URL": os.environ["PREFECT_API_URL"],
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
