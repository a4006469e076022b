"""Telling `gate.webhook` how a run has ended."""

import json
from base64 import b64encode
from datetime import datetime
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from .config import Config


def call_webhook(config: Config, run_id: int, kind: str, as_of: datetime, status: str, error: str) -> str | None:
    """Returns a warning if it could not be called."""
    if not (webhook := config.gate.webhook):
        return None
    event = {
        "name": config.name,
        "run_id": run_id,
        "kind": kind,
        "status": status,
        "error": error,
        "as_of": as_of.isoformat(),
        "text": f"recmill {config.name}: {kind} {run_id} {status}. {error}".strip(),
    }
    # The URL is a secret, and most errors quote it. So none escapes, and only its kind is told.
    try:
        _post(webhook.get_secret_value(), json.dumps(event).encode())
    except HTTPError as refusal:
        return f"The webhook could not be called (HTTP {refusal.code}). Check gate.webhook."
    except Exception as failure:
        return f"The webhook could not be called ({type(failure).__name__}). Check gate.webhook."
    return None


def _post(url: str, body: bytes) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise URLError("not a web address")
    # urllib would look up `user:password@host` as a host's name.
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl(), body, {"Content-Type": "application/json"})
    if login:
        request.add_header("Authorization", f"Basic {b64encode(unquote_to_bytes(login)).decode()}")
    build_opener(_NoRedirects).open(request, timeout=10).close()


class _NoRedirects(HTTPRedirectHandler):
    """urllib follows a redirect with a GET, which would lose the event and pass for a success."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None
