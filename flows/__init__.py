"""Prefect flows: the order of the stages, and nothing else. Prefect reads these settings when it is first imported."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, RecmillError, RefusedError

if TYPE_CHECKING:
    from .pipelines import refresh, run

__all__ = ["InputError", "RecmillError", "RefusedError", "refresh", "run"]

os.environ["DO_NOT_TRACK"] = "1"
for _name, _value in {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    """The flows are imported on first use, so that our server can start before Prefect reads its address."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(".pipelines", __name__), name)
