"""Lines of a commented TOML file, in which names and values from a database stay text."""

import json
import re
from typing import Any


def setting(key: str, value: Any, remark: str = "") -> str:
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _spelled(key)
    line = f"{name} = {_spelled(value)}"
    return f"{line}  {comment(remark)}" if remark else line


def comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(setting(key, item) for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, str) and '"' in value and value.isprintable() and "'''" not in value and value[-1] != "'":
        return f"'''{value}'''"  # SQL is easier to edit without escapes
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")  # which JSON allows and TOML does not
