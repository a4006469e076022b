"""Digests of the settings behind each figure that the gate watches. Runs are compared only while these are equal."""

import hashlib
import json
from typing import Any

from ...core.publishing.gate.facts import AVAILABLE, EVENTS
from ...core.settings import ListOptions
from ...sql.source.settings import Source, Sources


def source_definitions(sources: Sources) -> dict[str, str]:
    """For each count, a digest of the settings that decide it. A new feature or label changes none."""

    def origin(source: Source) -> list[Any]:
        return [source.table, " ".join((source.query or "").split())]

    events = sources.interactions
    columns = events.model_dump(include={"user", "item", "time", "type"})
    columns["weights"] = sorted(events.weights)  # a kind of event without a weight is dropped
    columns |= events.model_dump(include={"order"}, exclude_none=True)  # stored digests were made without the key
    settings = {EVENTS: [origin(events), columns, sources.event_clock.model_dump(exclude_defaults=True)]}
    for section, side in (("users", sources.users), ("items", sources.items)):
        if side.is_given:
            settings[f"[{section}]"] = origin(side)
        if side.similarity:
            settings[f"{section}.similarity"] = origin(side.similarity)
        for name, tags in side.named_tags().items():
            settings[f"{section}.tag_tables.{name}"] = origin(tags)
    for name, (rule, _) in sources.rules.given().items():
        settings[f"rules.{name}"] = origin(rule)
    settings[AVAILABLE] = [settings.get("[items]", settings[EVENTS]), sources.items.available, sources.items.created]
    return {name: _digest(value) for name, value in settings.items()}


def list_definition(sources: Sources, options: ListOptions) -> str:
    """A digest of the settings that decide the views' sizes. The models are not among them."""
    users = [sources.users.available, sources.users.created]
    rules = sources.rules.model_dump(exclude_defaults=True)
    return _digest([source_definitions(sources), users, rules, options.model_dump(exclude_defaults=True)])


def _digest(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
