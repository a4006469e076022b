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
_INTERACTIONS = {
    "table": "orders",
    "user": "customer_id",
    "item": "sku",
    "time": "ordered_at",
    "value": "quantity",
    "basket": "order_id",
}
_ITEMS = {
    "table": "products",
    "id": "sku",
    "label": "title",
    "available": "in_stock",
    "created": "listed_at",
    "variant_of": "parent_id",
    "features": {"department": "category", "brand": "category", "title": "text", "price": "number"},
}
_RELATED = {"table": "related", "left": "sku", "right": "other_sku", "value": "weight"}
_USERS = {"table": "customers", "id": "id", "features": {"interest": "category", "age": "number"}}
_LISTS = {
    "again": {"kind": "buy_again", "top_n": 6},
    "aisle": {"kind": "for_you", "per": "department", "top_n": 4},
    "best": {"kind": "popular", "among": "country"},
    "rising": {"kind": "trending"},
    "new": {"kind": "new_arrivals"},
    "mail": {
        "kind": "for_you",
        "top_n": 6,
        "items": {"query": "SELECT sku AS item_id FROM products WHERE price < 50"},
        "not_in": ["recommendations"],
        "every_days": 7,
        "no_repeat_days": 28,
    },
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
        notes.append("The `cholmod` extra is not installed, so the related-products table is left out.")
    return notes


def samples(config: Config, run_id: int) -> list[dict[str, Any]]:
    """Every other one of the report's users, which is enough for a screen."""
    overview = StateFolder.open(config.state_root, config.run_store()).load("overviews", run_id)
    return overview["samples"][::2]


def _config_text(with_cholmod: bool) -> str:
    lines = [_HEADING, setting("name", "shop"), setting("database", "sqlite:///shop.db")]
    lines += ["", "[interactions]", *_settings(_INTERACTIONS)]
    lines += ["", "[items]", *_settings(_ITEMS)]
    if with_cholmod:
        lines.append(setting("similarity", _RELATED))
    lines += ["", "[users]", *_settings(_USERS)]
    lines += ["", "[output]", setting("new_item_slots", 1)]
    for name, section in _LISTS.items():
        lines += ["", f"[lists.{name}]", *_settings(section)]
    return "\n".join([*lines, ""])


def _settings(section: dict[str, Any]) -> list[str]:
    return [setting(key, value) for key, value in section.items()]
