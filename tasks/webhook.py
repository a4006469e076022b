"""Telling `gate.webhook` of a refusal or a failure."""

import json
import urllib.request
from datetime import datetime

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
        "text": f"recmill {config.name}: {kind} {run_id} {status}. {error}",
    }
    body = json.dumps(event).encode()
    try:
        request = urllib.request.Request(webhook.get_secret_value(), body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=10).close()
    except (OSError, ValueError) as failure:
        return f"The webhook could not be called ({type(failure).__name__})."
    return None
