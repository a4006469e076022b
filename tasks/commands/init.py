"""`recmill init`: a first config for a user's own database."""

import os
import re
from pathlib import Path

from ...core.errors import InputError
from ...sql.dialects.connect import open_database, secrets
from ...sql.dialects.database import Database
from ...sql.introspect.proposal import propose

_FALLBACK_NAME = "recs"
_MAX_NAME_LENGTH = 30


def write_config(address: str, path: Path, name: str | None, schema: str | None) -> list[str]:
    """Returns what to tell the user."""
    if path.exists():
        raise InputError(f"{path} already exists, and was left alone. Remove it, or pass --config with another path.")
    database = open_database(address, Path.cwd())
    name = name or _default_name(database)
    notes = []
    if secrets(database.url):
        variable = f"{name.upper()}_DATABASE"
        address = "${" + variable + "}"
        notes.append(f"The URL holds a password, so it is not in the file. Export it as {variable} first.")
    elif database.file_name and not Path(database.file_name).is_absolute():
        # It was typed from the current folder, and will be read from the config's.
        address = f"{database.url.drivername}:///{os.path.relpath(database.file_name, path.parent)}"
    text = propose(database, name, address, schema)
    path.write_text(text, encoding="utf-8")
    return [text, f"Wrote {path}. Next: `recmill check`, then `recmill run`.", *notes]


def _default_name(database: Database) -> str:
    """The database's own, as far as a table's name allows."""
    stem = Path(database.url.database or "").stem.lower()
    name = re.sub(r"[^a-z0-9]+", "_", stem)[:_MAX_NAME_LENGTH].strip("_")
    return name if re.match("[a-z]", name) and name != "memory" else _FALLBACK_NAME
