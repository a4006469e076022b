"""A dry run: everything that a run would complain of, and what it would make. It writes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ...core.data.event_log import Horizon
from ...core.data.parsing.times import microseconds
from ...core.errors import InputError
from ...core.evaluation.comparison import usable_settings
from ...core.models.workspace import Workspace
from ...core.publishing.forgotten import Forgotten
from ...core.recommend import profile
from ...core.recommend.scope import Scope, require_list_memory
from ...core.selection import footprint
from ...sql.source.reading import missing_columns, unreadable_values
from ..runtime.config import Config
from ..runtime.intake import Intake


def check(config: Config) -> dict[str, Any]:
    with Intake(config) as intake:
        return _check(config, intake)


def _check(config: Config, intake: Intake) -> dict[str, Any]:
    problems: list[str] = []
    found: dict[str, Any] = {"name": config.name}

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            problems.append(str(error))

    now, source, grids, read, state, forgotten = datetime.now(UTC), config.source(), {}, None, None, Forgotten()
    for name in config.models:
        with noting():
            grids |= config.but(models={name: config.models[name]}).grids()
    output, reading_bytes = None, 0
    with noting():
        store = config.run_store()
        output = store.database
        with store.translate_errors():
            if store.exists():
                state, forgotten = store.state(), store.forgotten()
            found["can_write"] = output.can_write(config.output_schema)
            if not found["can_write"]:
                problems.append(
                    "The output database does not let this user create and write tables. "
                    "Grant that, or set `output_database`."
                )
    if not (missing := missing_columns(source, config.sources, now)) and output:
        with noting():
            horizon = Horizon(microseconds(now), forgotten=forgotten)
            read, reading_bytes = footprint.measured(partial(intake.read, output, horizon))
    if read is None:
        problems += missing + unreadable_values(source, config.sources, now)
    else:
        with noting():
            config.run_store().schema.require_id_types(
                state, {side: id_type.sql for side, id_type in read.id_types.items()}
            )
        with noting():
            require_list_memory(read.data, read.rules, config.list_options)
        workspace = Workspace()
        for name, grid in grids.items():
            with noting():
                usable_settings(name, grid, read.data, workspace)
        entries = 0
        for similarity in workspace.similarities():
            with noting():
                entries += similarity.analysis.entries if similarity.analysis else 0
        models = [candidate.model for grid in grids.values() for candidate in grid]
        found |= profile.profile(read.data, read.rules, config.list_options)
        scope = Scope(read.data, read.rules, config.list_options)
        peak = footprint.peak(scope, models, config.evaluation, reading_bytes, entries)
        found["memory_gb"] = round(peak / 2**30, 1)
    return found | {"problems": [config.scrub(problem) for problem in dict.fromkeys(problems)]}
