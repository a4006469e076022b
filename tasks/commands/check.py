"""A dry run: everything that a run would complain of, and what it would make. It writes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ...core.data.event_log import Horizon
from ...core.data.parsing.times import microseconds
from ...core.errors import InputError
from ...core.evaluation.candidates import Candidate
from ...core.evaluation.comparison import usable_settings
from ...core.experiments.results import detectable_gain
from ...core.folders import BucketError
from ...core.models.workspace import Workspace
from ...core.publishing.forgotten import Forgotten
from ...core.recommend import profile
from ...core.recommend.scope import Scope, require_list_memory
from ...core.selection import footprint
from ...sql.dialects.database import Database
from ...sql.introspect.cursor_index import index_advice
from ...sql.output import experiments, named_views
from ...sql.output.schema import Schema
from ...sql.source.incumbents import read_incumbent
from ...sql.source.reading import Ingested, missing_columns, unreadable_values
from ..runtime.config import Config
from ..runtime.export.files import read_manifest
from ..runtime.intake import Intake


@dataclass
class Findings:
    name: str
    can_write: bool | None = None  # None if the output could not be opened
    profile: Mapping[str, Any] | None = None  # of the data; None if it could not be read
    memory_gb: float | None = None
    experiment: str | None = None  # what gain it could detect
    notes: list[str] = field(default_factory=list)  # on the data and the config; a run would work all the same
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """A mistake in the block is added to the problems, and the check goes on."""
        try:
            yield
        except InputError as error:
            self.problems.append(str(error))

    def as_json(self) -> dict[str, Any]:
        """Without what could not be found out."""
        facts = {
            "name": self.name,
            "can_write": self.can_write,
            **(self.profile or {}),
            "memory_gb": self.memory_gb,
            "experiment": self.experiment,
            "notes": self.notes,
            "problems": self.problems,
        }
        return {key: value for key, value in facts.items() if value is not None}


@dataclass
class _Output:
    """What could be learned of it."""

    database: Database | None = None
    state: Any = None  # the state table's row, if anything has run
    forgotten: Forgotten = field(default_factory=Forgotten)


def check(config: Config) -> Findings:
    findings = Findings(config.name)
    now = datetime.now(UTC)
    source = config.source()
    grids = _check_models(findings, config)
    output = _check_output(findings, config)
    _check_folders(findings, config)
    missing = missing_columns(source, config.sources, now)
    with Intake(config) as intake:
        ingested = None
        reading_bytes = 0
        if output.database and not missing:
            horizon = Horizon(microseconds(now), forgotten=output.forgotten)
            with findings.noting():
                ingested, reading_bytes = footprint.measured(partial(intake.read, output.database, horizon))
        if ingested:
            id_types = {role: id_type.sql for role, id_type in ingested.id_types.items()}
            with findings.noting():
                config.run_store().schema.require_id_types(output.state, id_types)
            _check_data(findings, config, ingested, grids, reading_bytes)
        else:
            findings.problems += missing
            findings.problems += unreadable_values(source, config.sources, now)
    if not missing:
        findings.notes += _cursor_notes(config, source)
    findings.problems = [config.scrub(problem) for problem in dict.fromkeys(findings.problems)]
    return findings


def _check_models(findings: Findings, config: Config) -> dict[str, list[Candidate]]:
    """The grids of those whose settings are valid."""
    grids = {}
    for name, model in config.models.items():
        with findings.noting():
            grids |= config.but(models={name: model}).all_grids()
    return grids


def _cursor_notes(config: Config, source: Database) -> list[str]:
    if config.sources.interactions.cursor and config.cluster:
        return ["With `cluster`, the cursor is not used: each refresh reads all the events."]
    try:
        advice = index_advice(source, config.sources)
    except InputError as error:
        advice = config.scrub(f"The cursor may lack an index. {error}")
    return [advice] if advice else []


def _check_output(findings: Findings, config: Config) -> _Output:
    output = _Output()
    with findings.noting():
        store = config.run_store()
        output.database = store.database
        with store.translate_errors():
            if store.exists():
                output.state = store.state()
                output.forgotten = store.forgotten()
            findings.can_write = store.database.can_write(config.output_schema)
            if not store.database.is_absent:
                _check_view_names(findings, config, store.schema)
        if not findings.can_write:
            raise InputError(
                "The output database does not let this user create and write tables. "
                "Grant that, or set `output_database`."
            )
    return output


def _check_view_names(findings: Findings, config: Config, schema: Schema) -> None:
    with findings.noting():
        named_views.require_possible(schema, config.named_lists)
    if config.experiment:
        with findings.noting():
            experiments.require_possible(schema)


def _check_folders(findings: Findings, config: Config) -> None:
    """Only that they can be read, since a check writes nothing."""
    try:
        config.state_root.files()
        if config.export:
            with findings.noting():
                read_manifest(config.export_folder, config.name)
    except (OSError, BucketError) as error:
        findings.problems.append(str(error))


def _check_data(
    findings: Findings, config: Config, ingested: Ingested, grids: dict[str, list[Candidate]], reading_bytes: int
) -> None:
    """Whether the lists and the models suit the data, and how much memory they need."""
    with findings.noting():
        require_list_memory(ingested.data, ingested.rules, config.list_options)
    workspace = Workspace()
    for name, grid in grids.items():
        with findings.noting():
            usable_settings(name, grid, ingested.data, workspace)
    cholesky_entries = 0
    for similarity in workspace.similarities():
        with findings.noting():
            if similarity.analysis:
                cholesky_entries += similarity.analysis.entries

    findings.profile = profile.profile(ingested.data, ingested.rules, config.list_options)
    findings.notes += findings.profile["notes"]
    models = [candidate.model for grid in grids.values() for candidate in grid]
    for name in config.models:
        with findings.noting():
            for table in config.but(models={name: config.models[name]}).incumbents.values():
                read_incumbent(
                    config.source(), config.sources.event_clock, name, table, ingested.data, datetime.now(UTC)
                )
    scope = Scope(ingested.data, ingested.rules, config.list_options)
    if config.experiment:
        findings.experiment = detectable_gain(config.experiment, ingested.data, scope.users)
    peak_bytes = footprint.peak(scope, models, config.evaluation, reading_bytes, cholesky_entries)
    findings.memory_gb = round(peak_bytes / 2**30, 1)
