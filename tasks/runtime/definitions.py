"""Digests of the settings behind each figure that the gate watches. Runs are compared only while these are equal."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from ...core.experiments.settings import Experiment
from ...core.publishing.gate.facts import AVAILABLE, EVENTS, LISTS
from ...core.publishing.gate.views import list_subject
from ...core.settings import ListOptions
from ...sql.source.settings import Source, Sources


def source_definitions(sources: Sources) -> dict[str, str]:
    """For each count, a digest of the settings that decide it. A new feature or label changes none."""

    def origin(source: Source) -> list[Any]:
        return [source.table, " ".join((source.query or "").split())]

    events = sources.interactions
    columns = events.model_dump(include={"user", "item", "time", "type"})
    columns["weights"] = sorted(events.weights)  # a kind of event without a weight is dropped
    columns |= events.model_dump(include={"order", "basket"}, exclude_none=True)  # stored digests lack these keys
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
    for where, source, _ in sources.of_lists():
        settings[where] = origin(source)
    settings[AVAILABLE] = [settings.get("[items]", settings[EVENTS]), sources.items.available, sources.items.created]
    if sources.items.variant_of:  # products are then counted
        settings[AVAILABLE].append(sources.items.variant_of)
        settings[EVENTS].append(sources.items.variant_of)
    return {name: _digest(value) for name, value in settings.items()}


def list_definitions(sources: Sources, options: ListOptions, experiment: Experiment | None = None) -> dict[str, str]:
    """Digests of the settings that decide the views' sizes: the built-in ones', and each named list's."""
    users = [sources.users.available, sources.users.created]
    rules = sources.rules.model_dump(exclude_defaults=True)
    general = source_definitions(replace(sources, lists={}))
    arms = [experiment.name, experiment.arms] if experiment else []
    built_in = _digest([general, users, rules, options.model_dump(exclude_defaults=True), *arms])
    named = {list_subject(name): _digest([built_in, section.model_dump()]) for name, section in sources.lists.items()}
    return {LISTS: built_in} | named


def _digest(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
