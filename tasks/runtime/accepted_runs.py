"""Finding the earlier runs that the gate judges a run by."""

from dataclasses import replace

from ...core.publishing.gate.facts import Lift, Record, completed
from ...sql.output.records import HELD, PUBLISHED, Run
from ...sql.output.runs import RunStore
from .config import Config

_TRAININGS_SEARCHED = 100  # for one that measured its lift


def last_accepted(store: RunStore) -> Run | None:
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


def earlier_records(store: RunStore, last: Run | None, config: Config, definitions: dict[str, str]) -> list[Record]:
    """`last` and the runs that it was judged by, newest first."""
    if last is None:
        return []
    record = _as_record(last)
    if not record.facts.is_surveyed:
        same_config = last.config_key == config.key("rules", "lists")
        return [replace(record, facts=completed(record.facts, definitions, same_config))]
    references = store.runs_by_id(record.facts.references)
    return [record, *map(_as_record, references)]


def _as_record(run: Run) -> Record:
    forced = frozenset(check.name for check in run.details.gate if not check.passed)
    return Record(run.run_id, run.as_of, run.details.facts, forced)


def last_lift(store: RunStore, last: Run) -> Lift | None:
    """That of the training behind `last`, or else of the latest before it that measured one."""
    (training,) = store.runs(run_id=last.generation)
    published = store.runs(_TRAININGS_SEARCHED, kind="run", status=PUBLISHED)
    for run in (training, *(run for run in published if run.run_id < training.run_id)):
        if run.details.facts.lift:
            return run.details.facts.lift
    return None
