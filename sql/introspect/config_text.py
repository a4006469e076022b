"""Lines of a commented TOML file, in which names and values from a database stay text.

tomli-w spells each key and each plain value. It writes no comments, and would spread a table or a list over several
lines, so the lines are put together here.
"""

from typing import Any

import tomli_w


def setting(key: str, value: Any, remark: str = "") -> str:
    line = f"{_key(key)} = {_value(value)}"
    return f"{line}  {comment(remark)}" if remark else line


def comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(setting(key, item) for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str) and '"' in value and _can_be_literal(value):
        return f"'''{value}'''"  # SQL is easier to edit without a backslash before each quote
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")


def _can_be_literal(text: str) -> bool:
    return text.isprintable() and "'''" not in text and not text.endswith("'")
