"""The gate: on the sources before any training, and on the finished lists."""

import attrs

from ..core.evaluation.comparison import Comparison
from ..core.publishing.gate.checks import input_checks, output_checks, with_lists
from ..core.publishing.gate.facts import Facts, Lift, Record
from ..core.publishing.gate.history import History
from ..core.publishing.gate.ids import HISTORIES
from ..core.publishing.gate.source_facts import measure_sources
from ..core.publishing.gate.verdict import Check, verdict
from ..core.publishing.gate.views import Plan, is_exhausted
from ..core.recommend.list_kinds import RECOMMENDATIONS
from ..core.recommend.scope import Scope, require_list_memory
from ..sql.output import named_views
from ..sql.output.records import KeptRun, Run
from .runtime.accepted_runs import earlier_records, last_lift
from .runtime.context import RunContext
from .runtime.definitions import list_definitions, source_definitions
from .runtime.stage import stage
from .runtime.values import ApprovedLists, ScoredLists, Source


@stage("gate_order", timed_as="begin")
def gate_order(run: RunContext) -> None:
    """Refuse a training that is older than the live one now, and not only after it has trained."""
    if not run.force and (live := run.store.live()):
        is_in_order(run, live)


def is_in_order(run: RunContext, live: KeptRun) -> bool:
    """A training older than the live one is refused, unless forced."""
    if run.as_of >= live.trained_as_of:
        return True
    finding = (
        f"this run is as of {run.as_of:%Y-%m-%d %H:%M:%S}, "
        f"before the live training's {live.trained_as_of:%Y-%m-%d %H:%M:%S}"
    )
    _enforce(run, [Check("order", False, finding)])
    return False


@stage("gate_source", timed_as="gate")
def gate_source(run: RunContext, source: Source) -> Source:
    """Against recent accepted runs. Returns the source with its facts."""
    _require_publishable(run, source)
    definitions = source_definitions(run.config.sources)
    measured = measure_sources(source.data, source.as_of, source.rows, definitions)
    history = _history(run, source, measured.facts, source.output_seen.last_accepted)
    facts = measured.facts.model_copy(update={"references": history.references()})
    run.journal.details.facts = facts

    checks = input_checks(run.config.gate, history, measured.times)
    run.journal.add_checks(checks)
    # Changed histories refuse with the lists, so that the finding stands beside what they did to the lift.
    deferred = tuple(check for check in checks if check.name == HISTORIES)
    _enforce(run, [check for check in checks if check not in deferred])
    return attrs.evolve(source, facts=facts, deferred_checks=deferred)


@stage("gate_source", timed_as="gate")
def gate_past_source(run: RunContext, source: Source) -> Source:
    """A past date is not compared with the runs of today, so its lists are only checked for soundness."""
    _require_publishable(run, source)
    return attrs.evolve(source, output_seen=attrs.evolve(source.output_seen, last_accepted=None))


@stage("gate")
def gate_lists(run: RunContext, lists: ScoredLists) -> ApprovedLists:
    config, source, edition = run.config, lists.source, lists.edition
    views = {name: edition.lists[name] for name in lists.changes}
    facts = with_lists(
        source.facts,
        edition,
        views,
        list_definitions(config.sources, source.options, source.enrolment and source.enrolment.experiment),
    )
    if lift := _lift(lists.comparison):
        facts = facts.model_copy(update={"lift": lift})
    run.journal.details.facts = facts

    last = source.output_seen.last_accepted
    plan = Plan(
        config.name,
        source.options,
        has_segments=config.rules.user_segments is not None,
        has_exclusions=config.rules.exclude is not None,
        is_exhausted=is_exhausted(source.data, edition.lists[RECOMMENDATIONS.name]),
        named=config.named_lists,
    )
    earlier_lift = last_lift(run.store, last) if last and lift else None
    checks = output_checks(config.gate, _history(run, source, facts, last), plan, earlier_lift)
    _enforce(run, [*checks, *source.deferred_checks])
    made = run.journal.details.gate
    run.journal.outcome = f"{sum(check.passed for check in made)} of {len(made)} checks passed"
    return ApprovedLists(lists)


def _require_publishable(run: RunContext, source: Source) -> None:
    """What no --force could help, found before any time goes into training."""
    run.store.schema.require_id_types(run.store.state(), source.sql_types)
    named_views.require_possible(run.store.schema, run.config.named_lists)
    require_list_memory(source.data, source.rules, source.options)
    run.journal.add_notes(Scope(source.data, source.rules, source.options).notes())


def _history(run: RunContext, source: Source, facts: Facts, last: Run | None) -> History:
    earlier = earlier_records(run.store, last, run.config, facts.definitions)
    return History(Record(run.run_id, source.as_of, facts), earlier)


def _lift(comparison: Comparison | None) -> Lift | None:
    lift = comparison.lift_over_all_time if comparison else None
    if lift is None or lift.ci_low is None or lift.ci_high is None:
        return None
    return Lift(value=lift.value, low=lift.ci_low, high=lift.ci_high)


def _enforce(run: RunContext, checks: list[Check]) -> None:
    run.journal.add_checks(checks)
    run.journal.add_notes(verdict(checks, run.force))
