"""First steps: the demo's folder, and a config for a user's own database."""

import os
import re
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.linalg.cholesky import cholmod_installed
from ...sql import demo_shop
from ...sql.dialects.connect import open_database, secrets
from ...sql.dialects.duck import Duck
from ...sql.dialects.sqlite import Sqlite
from ...sql.introspect.proposal import propose
from ..runtime.config import Config
from ..runtime.state_folder import StateFolder


def prepare_demo(folder: Path) -> list[str]:
    """Returns what to tell the user. A demo that is already there is run again as it stands."""
    config, notes = folder / "recmill.toml", [f"The shop in {folder} is generated: none of its rows is real."]
    if config.exists() and not config.read_text(encoding="utf-8").startswith(demo_shop.CONFIG.splitlines()[0]):
        raise InputError(f"{config} is not the demo's, and was left alone. Name another folder for the demo.")
    if not config.exists():
        folder.mkdir(parents=True, exist_ok=True)
        demo_shop.generate(folder / "shop.db")
        extras = {"related": demo_shop.RELATED, "cholesky": demo_shop.CHOLESKY_MODEL}
        if not cholmod_installed():
            extras = dict.fromkeys(extras, "")
        config.write_text(demo_shop.CONFIG.format(**extras), encoding="utf-8")
    if not cholmod_installed():
        notes.append(
            "The `cholmod` extra is not installed, so the model 'neighbours' and the related-products "
            "table are left out."
        )
    return notes


def samples(config: Config, run_id: int) -> list[dict[str, Any]]:
    return StateFolder.open(config.state_path, config.run_store()).load("overviews", run_id)["samples"][::2]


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
