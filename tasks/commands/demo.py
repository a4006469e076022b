"""`recmill demo`: a folder with a generated shop and its config."""

from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.linalg.cholesky import cholmod_installed
from ...sql import demo_shop
from ...sql.introspect.config_text import comment, setting
from ..runtime.config import Config
from ..runtime.state_folder import StateFolder

_HEADING = comment("A generated shop, made by `recmill demo`. No row in it is real.")  # marks a config as the demo's
_INTERACTIONS = {"table": "orders", "user": "customer_id", "item": "sku", "time": "ordered_at", "value": "quantity"}
_ITEMS = {
    "table": "products",
    "id": "sku",
    "label": "title",
    "available": "in_stock",
    "created": "listed_at",
    "features": {"department": "category", "brand": "category", "title": "text", "price": "number"},
}
_RELATED = {"table": "related", "left": "sku", "right": "other_sku", "value": "weight"}
_USERS = {"table": "customers", "id": "id", "features": {"interest": "category", "age": "number"}}
_HYBRID_MODEL = {
    "kind": "hybrid_svd",
    "factorization": "features",
    "rank": [8, 16, 32],
    "alpha": [0.3, 0.7],
    "scaling": 0.6,
    "trend": [0, 0.5],
}
_NEIGHBOURS_MODEL = {
    "kind": "hybrid_svd",
    "factorization": "cholesky",
    "similarity": "jaccard",
    "neighbours": 10,
    "rank": [8, 16, 32],
    "alpha": [0.2, 0.5],
    "scaling": 0.6,
    "trend": [0, 0.5],
}


def prepare_demo(folder: Path) -> list[str]:
    """Returns what to tell the user. A demo that is already there is run again as it stands."""
    config = folder / "recmill.toml"
    if not config.exists():
        folder.mkdir(parents=True, exist_ok=True)
        demo_shop.generate(folder / "shop.db")
        config.write_text(_config_text(with_cholmod=cholmod_installed()), encoding="utf-8")
    elif not config.read_text(encoding="utf-8").startswith(_HEADING):
        raise InputError(f"{config} is not the demo's, and was left alone. Name another folder for the demo.")
    notes = [f"The shop in {folder} is generated: none of its rows is real."]
    if not cholmod_installed():
        notes.append(
            "The `cholmod` extra is not installed, so the model 'neighbours' and the related-products "
            "table are left out."
        )
    return notes


def samples(config: Config, run_id: int) -> list[dict[str, Any]]:
    """Every other one of the report's users, which is enough for a screen."""
    overview = StateFolder.open(config.state_path, config.run_store()).load("overviews", run_id)
    return overview["samples"][::2]


def _config_text(with_cholmod: bool) -> str:
    lines = [_HEADING, setting("name", "shop"), setting("database", "sqlite:///shop.db")]
    lines += ["", "[interactions]", *_settings(_INTERACTIONS)]
    lines += ["", "[items]", *_settings(_ITEMS)]
    if with_cholmod:
        lines.append(setting("similarity", _RELATED))
    lines += ["", "[users]", *_settings(_USERS)]
    lines += ["", "[output]", setting("new_item_slots", 1)]
    lines += ["", "[evaluation]", setting("search_every_days", 0, "compare the models in every run")]
    lines += ["", comment("Remove the [models] sections, and recmill chooses by itself.")]
    lines += ["[models.hybrid]", *_settings(_HYBRID_MODEL)]
    if with_cholmod:
        lines += ["", "[models.neighbours]", *_settings(_NEIGHBOURS_MODEL)]
    return "\n".join([*lines, ""])


def _settings(section: dict[str, Any]) -> list[str]:
    return [setting(key, value) for key, value in section.items()]
