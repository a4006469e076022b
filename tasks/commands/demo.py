"""`recmill demo`: a folder with a generated shop and its config."""

from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.linalg.cholesky import cholmod_installed
from ...sql import demo_shop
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
