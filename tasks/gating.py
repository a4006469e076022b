"""Applying the gate to a run: finding the earlier runs, and keeping the findings in the run's record."""

import hashlib
import json
from dataclasses import asdict, replace
from typing import Any

from ..core.publishing.gate.checks import input_checks, output_checks, with_lists
from ..core.publishing.gate.facts import AVAILABLE, EVENTS, Facts, Lift, Record, completed
from ..core.publishing.gate.history import History
from ..core.publishing.gate.ids import HISTORIES
from ..core.publishing.gate.source_facts import measure_sources
from ..core.publishing.gate.verdict import Check, verdict
from ..core.publishing.gate.views import Plan, is_exhausted
from ..core.settings import ListOptions
from ..sql.output.runs import HELD, PUBLISHED, Run, RunStore
from ..sql.source.settings import Source, Sources
from .runtime.config import Config
from .runtime.job import Job

_TRAININGS_SEARCHED = 100  # for one that measured its lift


def check_sources(job: Job) -> None:
    definitions = source_definitions(job.config.sources)
    surveyed = measure_sources(job.data, job.as_of, job.ingested.source_rows, definitions)
    earlier = _earlier(job.store, _last_accepted(job.store), job.config, definitions)
    history = History(Record(job.run_id, job.as_of, surveyed.facts), earlier)
    job.details["facts"] |= surveyed.facts.stored() | {"references": history.references()}
    checks = input_checks(job.config.gate, history, surveyed.times)
    _record(job, checks)
    # Changed histories refuse with the lists, so that the finding stands beside what they did to the lift.
    _enforce(job, [check for check in checks if check.name != HISTORIES])


def check_lists(job: Job) -> None:
    config = job.config
    options = job.recommender.options  # in a refresh, those of its training
    recommendations = job.edition.lists["recommendations"]
    is_backfill = job.kind == "backfill"
    views = {"recommendations": recommendations} if is_backfill else job.edition.lists
    definition = list_definition(config.sources, options)
    facts = with_lists(Facts.model_validate(job.details["facts"]), job.edition, views, definition)
    job.details["facts"] |= facts.stored()

    last = None if is_backfill else _last_accepted(job.store)
    history = History(Record(job.run_id, job.as_of, facts), _earlier(job.store, last, config, facts.definitions))
    plan = Plan(
        config.name,
        options,
        has_segments=config.rules.user_segments is not None,
        has_exclusions=config.rules.exclude is not None,
        is_exhausted=is_exhausted(job.data, recommendations),
    )
    live_lift = _live_lift(job.store, last) if last and facts.lift else None
    checks = output_checks(config.gate, history, plan, live_lift)
    _record(job, checks)
    _enforce(job, checks + [Check(**check) for check in job.details["gate"] if check["name"] == HISTORIES])


def is_in_order(job: Job, live: Run) -> bool:
    """A training older than the live one is refused, unless forced."""
    if job.trained_as_of >= live.trained_as_of:
        return True
    finding = (
        f"this run is as of {job.trained_as_of:%Y-%m-%d %H:%M:%S}, "
        f"before the live training's {live.trained_as_of:%Y-%m-%d %H:%M:%S}"
    )
    checks = [Check("order", False, finding)]
    _record(job, checks)
    _enforce(job, checks)
    return False


def source_definitions(sources: Sources) -> dict[str, str]:
    """For each count, a digest of the settings that decide it. A new feature or label changes none."""

    def origin(source: Source) -> list[Any]:
        return [source.table, " ".join((source.query or "").split())]

    events = sources.interactions
    columns = events.model_dump(include={"user", "item", "time", "type"})
    columns["weights"] = sorted(events.weights)  # a kind of event without a weight is dropped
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


def _last_accepted(store: RunStore) -> Run | None:
    """The live run, or a training held since. A rollback stands for the run that it returned to."""
    live = store.live()
    if live is None:
        return None
    held = store.run(kind="run", status=HELD)
    if held and held.run_id > live.run_id:
        return held
    if live.kind != "rollback":
        return live
    # A rollback has the generation and the as-of time of its target.
    refresh = store.run(kind="refresh", status=PUBLISHED, generation=live.generation, as_of=live.as_of)
    return refresh or store.run(run_id=live.generation)


def _earlier(store: RunStore, last: Run | None, config: Config, definitions: dict[str, str]) -> list[Record]:
    if last is None:
        return []
    record = _as_record(last)
    if not record.facts.is_surveyed:
        same_config = last.config_key == config.key("rules")
        return [replace(record, facts=completed(record.facts, definitions, same_config))]
    references = [store.run(run_id=run_id) for run_id in record.facts.references]
    return [record, *(_as_record(run) for run in references if run)]


def _as_record(run: Run) -> Record:
    forced = frozenset(check["name"] for check in run.details["gate"] if not check["passed"])
    return Record(run.run_id, run.as_of, Facts.model_validate(run.details["facts"]), forced)


def _live_lift(store: RunStore, last: Run) -> Lift | None:
    """That of the training behind `last`, or else of the latest before it that measured one."""
    training = store.run(run_id=last.generation)
    if training and (lift := _as_record(training).facts.lift):
        return lift
    for run in store.runs(_TRAININGS_SEARCHED, kind="run", status=PUBLISHED):
        if run.run_id < last.generation and (lift := _as_record(run).facts.lift):
            return lift
    return None


def _record(job: Job, checks: list[Check]) -> None:
    """A check that is made again replaces its earlier result."""
    names = {check.name for check in checks}
    others = [check for check in job.details["gate"] if check["name"] not in names]
    job.details["gate"] = others + [asdict(check) for check in checks]


def _enforce(job: Job, checks: list[Check]) -> None:
    notes = verdict(checks, job.force)
    job.details["notes"] += [note for note in notes if note not in job.details["notes"]]
