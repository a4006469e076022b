"""Writes reference.md from the settings classes: python docs/write_reference.py"""

import json
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from recmill.core.experiments.settings import Experiment
from recmill.core.models.alternating import Alternating
from recmill.core.models.base import Model
from recmill.core.models.registry import KINDS
from recmill.core.publishing.gate.verdict import Gate
from recmill.core.settings import Evaluation, Feature
from recmill.sql.source import settings as sources
from recmill.tasks.runtime.config import Config, Export, Output, Schedule

PATH = Path(__file__).with_name("reference.md")
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}  # by the names of Pydantic's bounds


def _one_line(text: str | None) -> str:
    return " ".join(str(text).split())


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, {}, ()):
        return ""
    return f"`{json.dumps(field.default)}`"


def _range(field: FieldInfo) -> str:
    bounds = []
    for constraint in field.metadata:
        for name, sign in _SIGNS.items():
            if hasattr(constraint, name):
                bounds.append(f"{sign} {getattr(constraint, name):g}")
    return ", ".join(bounds)


def _rows(settings: type[BaseModel]) -> list[str]:
    """A table row for each field that has a docstring, the required ones first."""
    fields = {name: field for name, field in settings.model_fields.items() if field.description}
    rows = []
    for name in sorted(fields, key=lambda name: not fields[name].is_required()):
        field = fields[name]
        rows.append(f"| `{name}` | {_default(field)} | {_range(field)} | {_one_line(field.description)} |")
    return rows


def _section(title: str, settings: type[BaseModel], *beyond: type[BaseModel], intro: str = "") -> str:
    """The fields that `settings` adds to, or changes from, those of `beyond`."""
    shown_elsewhere = {row for base in beyond for row in _rows(base)}
    rows = [row for row in _rows(settings) if row not in shown_elsewhere]
    paragraphs = [f"## {title}"]
    if intro:
        paragraphs.append(intro)
    if rows:
        paragraphs.append("\n".join(["| key | default | range | meaning |", "|---|---|---|---|", *rows]))
    return "\n\n".join(paragraphs)


def _rule_sections() -> list[str]:
    sections = []
    for name, field in sources.RuleSources.model_fields.items():
        settings, *_ = get_args(field.annotation)  # each is `Something | None`
        sections.append(_section(f"rules.{name}", settings, sources.Source))
    return sections


def reference() -> str:
    source = sources.Source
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
        _section(
            "[lists.NAME]",
            sources.ListSection,
            intro="`items` is a source whose column of ids is `item_id`, or is named by `item`.",
        ),
        _section("Pins", sources.Pins, source),
        _section("[evaluation]", Evaluation),
        _section("[experiment]", Experiment),
        _section("[export]", Export),
        _section("[gate]", Gate, intro="A share of 0 turns its check off."),
        _section("[schedule]", Schedule),
        _section("[rules]", sources.RuleSources),
        *_rule_sections(),
        _section(
            "Every model",
            Model,
            intro="Each `[models.NAME]` section needs a `kind`. A list of values is a grid to search.",
        ),
        _section("cmf and offsets", Alternating, Model),
    ]
    for kind, model in KINDS.items():
        base = Alternating if issubclass(model, Alternating) else Model
        sections.append(_section(f'kind = "{kind}"', model, base, intro=_one_line(model.__doc__)))
    sections.append(_section('kind = "table"', sources.Incumbent, source, intro=_one_line(sources.Incumbent.__doc__)))
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
