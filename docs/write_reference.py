"""Writes reference.md from the settings classes: python docs/write_reference.py"""

import json
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from recmill.core.models.alternating import Alternating
from recmill.core.models.base import Model
from recmill.core.models.registry import KINDS
from recmill.core.publishing.gate.verdict import Gate
from recmill.core.settings import Evaluation, Feature
from recmill.sql.source import settings as sources
from recmill.tasks.runtime.config import Config, Output, Schedule

PATH = Path(__file__).with_name("reference.md")


def _row(name: str, field: FieldInfo) -> str:
    default = (
        "required"
        if field.is_required()
        else ""
        if field.default in (None, {}, ()) or not field.description
        else f"`{json.dumps(field.default)}`"
    )
    signs = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
    limits = [
        f"{sign} {getattr(rule, key):g}" for rule in field.metadata for key, sign in signs.items() if hasattr(rule, key)
    ]
    return f"| `{name}` | {default} | {', '.join(limits)} | {' '.join(str(field.description).split())} |"


def _section(title: str, settings: type[BaseModel], *beyond: type[BaseModel], intro: str = "") -> str:
    """The fields that `settings` adds to, or changes from, those of `beyond`."""
    known = {_row(name, field) for base in beyond for name, field in base.model_fields.items()}
    rows = [_row(name, field) for name, field in settings.model_fields.items() if field.description]
    rows = sorted((row for row in rows if row not in known), key=lambda row: "| required |" not in row)
    table = "\n".join(["| key | default | range | meaning |", "|---|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, [f"## {title}", intro, table]))


def reference() -> str:
    source, rules = sources.Source, sources.RuleSources
    sections = [
        "# Reference\n\nEvery key of `recmill.toml`. `docs/write_reference.py` writes this page from the code.",
        _section(
            "Top level",
            Config,
            intro="`time_zone` and `time_format` may also stand in `[interactions]`, `[items]` and `[users]`.",
        ),
        _section("Any source", source, intro="Every section or inline table that reads rows takes one of these."),
        _section("[interactions]", sources.Interactions, source, Config),
        _section(
            "[items] and [users]",
            sources.Described,
            source,
            Config,
            intro="With only `tag_tables` or `similarity`, leave out the source and `id`.",
        ),
        _section("A feature", Feature),
        _section("A tag table", sources.Tags, source),
        _section("A similarity", sources.Links, source),
        _section("[output]", Output),
        _section("[evaluation]", Evaluation),
        _section("[gate]", Gate, intro="A share of 0 turns its check off."),
        _section("[schedule]", Schedule),
        _section("[rules]", rules),
        *(
            _section(f"rules.{name}", field.annotation.__args__[0], source)
            for name, field in rules.model_fields.items()
        ),
        _section(
            "Every model",
            Model,
            intro="Each `[models.NAME]` section needs a `kind`. A list of values is a grid to search.",
        ),
        _section("cmf and offsets", Alternating, Model),
    ]
    for kind, model in KINDS.items():
        base = Alternating if issubclass(model, Alternating) else Model
        sections.append(_section(f'kind = "{kind}"', model, base, intro=" ".join(str(model.__doc__).split())))
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
