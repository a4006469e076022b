"""The user's Prefect settings, read from where Prefect reads them.

Prefect could tell us, but importing it takes seconds in which our server could be starting, and fixes its address.
"""

import os
import tomllib
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from ..core.errors import InputError


def user_setting(key: str) -> str | None:
    """The value of a key such as `api.url`. An empty value hides those of later sources, as in Prefect."""
    value = _first(_own_values(key))
    if value is None:
        value = _active_profile().get(_variable(key))
    return str(value) if value else None


def _own_values(key: str) -> Iterator[Any]:
    """From each source that outranks the profile, highest first."""
    yield _in_any_case(os.environ, _variable(key))
    yield _in_any_case(dotenv_values(".env"), _variable(key))
    yield _nested(_toml(Path("prefect.toml")), key)
    yield _nested(_toml(Path("pyproject.toml")), f"tool.prefect.{key}")


def _active_profile() -> Mapping[str, Any]:
    profiles = _toml(_profiles_path())
    name = os.environ.get("PREFECT_PROFILE") or profiles.get("active")
    return profiles.get("profiles", {}).get(name, {})


def _profiles_path() -> Path:
    if path := _first(_own_values("profiles_path")):
        return Path(path)
    if home := os.environ.get("PREFECT_HOME"):
        return Path(home) / "profiles.toml"
    if (usual := Path.home() / ".prefect" / "profiles.toml").exists():
        return usual
    package: Any = find_spec("prefect")
    return Path(package.origin).parent / "settings" / "profiles.toml"


def _variable(key: str) -> str:
    return f"PREFECT_{key.replace('.', '_').upper()}"


def _first(values: Iterator[Any]) -> Any:
    return next((value for value in values if value is not None), None)


def _in_any_case(variables: Mapping[str, str | None], name: str) -> str | None:
    return _first(value for given, value in variables.items() if given.upper() == name)


def _nested(table: Any, key: str) -> Any:
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table


def _toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"Prefect reads settings from {path}, which is not TOML: {error}. Correct it.") from None
