"""Reading recmill.toml as plain values."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from .errors import InputError

DEFAULT_STATE_DIR = ".recmill"
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Pass --config, or write one with `recmill init URL`."
        ) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from None


def expanded(value: Any, key: str = "") -> Any:
    """With ${NAME} taken from the environment, except in SQL."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise InputError(f"`{key}` uses ${{{found[1]}}}, which is not set. Export it before running recmill.")
        return os.environ[found[1]]

    if isinstance(value, dict):
        return {name: expanded(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, key) for item in value]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) and key != "query" else value
