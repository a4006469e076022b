"""The gate's two rounds: on the sources before any training, and on the finished lists."""

from collections.abc import Mapping

from ...recommend.lists import Lists
from ..edition import Edition
from .events import event_checks, shared_events
from .facts import EVENTS, Facts, Lift
from .history import History
from .ids import overlap_checks
from .sizes import source_checks
from .times import EventTimes
from .verdict import Check, Gate
from .views import Plan, lift_checks, soundness_checks, view_checks, view_sizes


def input_checks(gate: Gate, history: History, times: EventTimes) -> list[Check]:
    checks = event_checks(gate, history, times) + source_checks(gate, history)
    if comparable := history.comparable(EVENTS):
        last = comparable[0]
        checks += overlap_checks(gate, history.now, last, shared_events(history.now, last, times))
    return checks


def with_lists(facts: Facts, edition: Edition, views: Mapping[str, Lists], definitions: Mapping[str, str]) -> Facts:
    """`views` are those of the edition that will be published. `definitions` digest the settings that shape them."""
    added = {"views": view_sizes(views), "definitions": facts.definitions | dict(definitions)}
    return Facts.model_validate({**facts.stored(), **edition.facts(), **added})


def output_checks(gate: Gate, history: History, plan: Plan, live_lift: Lift | None) -> list[Check]:
    facts = history.now.facts
    return [
        *soundness_checks(facts, plan),
        *view_checks(gate, history, plan),
        *lift_checks(gate, facts.lift, live_lift),
    ]
