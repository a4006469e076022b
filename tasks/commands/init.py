"""`recmill init`: a first config for a user's own database."""

import os
import re
from pathlib import Path

from ...core.errors import InputError
from ...sql.dialects.connect import open_database, secrets
from ...sql.dialects.duck import Duck
from ...sql.dialects.sqlite import Sqlite
from ...sql.introspect.proposal import propose


def write_config(address: str, path: Path, name: str | None, schema: str | None) -> list[str]:
    """Returns what to tell the user."""
    if path.exists():
        raise InputError(f"{path} already exists, and was left alone. Remove it, or pass --config with another path.")
    database = open_database(address, Path.cwd())
    url, told = database.url, []
    stem = re.sub(r"[^a-z0-9]+", "_", Path(url.database or "").stem.lower())[:30].strip("_")
    name = name or (stem if re.match("[a-z]", stem) and stem != "memory" else "recs")
    if secrets(url):
        address = f"${{{name.upper()}_DATABASE}}"
        told.append(f"The URL holds a password, so it is not in the file. Export it as {name.upper()}_DATABASE first.")
    elif (
        isinstance(database, Sqlite | Duck)
        and url.database not in (None, "", ":memory:")
        and not Path(str(url.database)).is_absolute()
    ):
        address = f"{url.drivername}:///{os.path.relpath(str(url.database), path.parent)}"
    text = propose(database, name, address, schema)
    path.write_text(text, encoding="utf-8")
    return [text, f"Wrote {path}. Next: `recmill check`, then `recmill run`.", *told]
