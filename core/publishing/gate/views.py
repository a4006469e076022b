"""Whether the finished lists are sound: no view empty unasked, and each about as large and as good as before."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...linalg.matrices import Array, entry_rows
from ...recommend import list_kinds
from ...recommend.list_kinds import AUDIENCES, POPULAR, RECOMMENDATIONS, SEGMENT_POPULAR, SIMILAR_ITEMS
from ...recommend.list_settings import ListSettings
from ...recommend.lists import Lists
from ...settings import ListOptions
from .facts import LISTS, Facts, Lift, ViewSize
from .history import History
from .sizes import described, is_beyond_chance, size_check
from .verdict import Check, Gate

_FEWEST_USERS = 50  # below this, ordinary days differ too much for a ratio to mean anything


@dataclass(frozen=True)
class Plan:
    """What decides whether a view should have rows."""

    name: str  # the prefix of the views
    options: ListOptions
    has_segments: bool = False
    has_exclusions: bool = False
    is_exhausted: bool = False  # every user has had every available item
    named: Mapping[str, ListSettings] = field(default_factory=dict)


def view_sizes(views: Mapping[str, Lists]) -> dict[str, ViewSize]:
    return {
        name: ViewSize(lists=len(lists.rows), length=lists.length, entries=int(lists.is_filled.sum()))
        for name, lists in views.items()
    }


def is_exhausted(data: AnyDataset, recommendations: Lists) -> bool:
    """Whether the lists are empty because each of their users has had every available item."""
    if recommendations.is_filled.any() or not len(recommendations.rows):
        return False
    listed = np.zeros(len(data.users), bool)
    listed[recommendations.rows] = True
    had = data.partitions.total(_pairs_among, data.items.eligible, own=lambda users: listed[users])
    return had == int(listed.sum()) * int(data.items.eligible.sum())


def _pairs_among(partition: Dataset, users: Array, items: Array) -> int:
    """How many pairs of a flagged user and a flagged item are barred."""
    barred = partition.barred(repeats=False)
    return int((users[entry_rows(barred)] & items[barred.indices]).sum())


def soundness_checks(facts: Facts, plan: Plan) -> list[Check]:
    """These need no earlier run, and cannot be forced."""
    stock = f"{facts.recommendations:,} rows for {facts.users:,} users from {facts.items:,} available items"
    has_stock = bool((facts.users or not plan.options.top_n) and facts.items)
    empty = [view for view, size in facts.views.items() if not size.entries and view not in plan.named]
    faults = [
        f"{plan.name}_{view} would be empty{_remedy(view, plan)}"
        for view in empty
        if has_stock and not _is_rightly_empty(view, facts, plan)
    ]
    finite = "all scores are finite" if facts.finite else "some scores are not finite"
    return [
        Check("output", has_stock and not faults, "; ".join([stock, *faults]), forcible=False),
        Check("finite", facts.finite, finite, forcible=False),
    ]


def _is_rightly_empty(view: str, facts: Facts, plan: Plan) -> bool:
    options = plan.options
    match view:
        case RECOMMENDATIONS.name:
            return plan.is_exhausted or not options.top_n
        case POPULAR.name:
            return options.popular == 0
        case SEGMENT_POPULAR.name:
            return not plan.has_segments
        case SIMILAR_ITEMS.name:
            return options.similar_items == 0 or facts.items == 1
        case AUDIENCES.name:
            # The rules may well bar the only new item from everyone, as while no segment has it yet.
            may_be_barred = options.audiences == "new" and (plan.has_segments or plan.has_exclusions)
            return not facts.views[view].lists or plan.is_exhausted or may_be_barred
        case _:
            return not facts.views[view].lists


def _remedy(view: str, plan: Plan) -> str:
    if view == POPULAR.name and plan.has_segments:
        return (
            f", because no available item is in every segment. Set `[output] {POPULAR.off_switch}`, "
            f"read {plan.name}_{SEGMENT_POPULAR.name} instead, and run `recmill run`"
        )
    if off_switch := list_kinds.LISTS[view].off_switch:
        return f". Check the rules, or set `[output] {off_switch}` and run `recmill run`"
    return ". Check that the rules leave users some available items"


def view_checks(gate: Gate, history: History, plan: Plan) -> list[Check]:
    checks = []
    for view in history.now.facts.views:
        if view in plan.named:
            checks += _named_list_checks(gate, history, view, plan)
            continue
        if view != AUDIENCES.name or plan.options.audiences == "all":  # new items come and go in batches
            checks += _lists(gate, history, view, LISTS)
        checks += _completeness(gate, history, view, LISTS)
    return checks + _coverage(gate, history)


def list_subject(name: str) -> str:
    """The key in `Facts.definitions` of a named list."""
    return f"lists.{name}"


def _named_list_checks(gate: Gate, history: History, view: str, plan: Plan) -> list[Check]:
    subject = list_subject(view)
    settings = plan.named[view]
    checks = _lists(gate, history, view, subject)
    if settings.kind == "new_arrivals" or settings.no_repeat_days:  # these run short, or empty, on healthy data
        return checks
    earlier = [run.facts.views.get(view) for run in history.comparable(subject)[:1]]
    was_empty = any(before and not before.entries for before in earlier)
    if not history.now.facts.views[view].entries and not was_empty:
        finding = f"{plan.name}_{view} would be empty. Check its `items` and the rules, or set its `top_n = 0`"
        checks.append(Check(f"{view} output", False, finding))
    return checks + _completeness(gate, history, view, subject)


def _lists(gate: Gate, history: History, view: str, subject: str) -> list[Check]:
    def count(facts: Facts) -> int | None:
        return facts.views[view].lists if view in facts.views and facts.views[view].lists else None

    return size_check(view, f"lists in the {view} view", subject, count, gate.min_rows, history)


def _completeness(gate: Gate, history: History, view: str, subject: str) -> list[Check]:
    name = "completeness" if view == RECOMMENDATIONS.name else f"{view} completeness"
    size = history.now.facts.views[view]
    earlier = [
        run.facts.views.get(view) for run in history.normal(name, subject) if not 0 < run.facts.users < _FEWEST_USERS
    ]
    shares = [before.entries / before.places for before in earlier if before and before.places]
    if not shares or not size.entries or not gate.min_completeness:  # `soundness_checks` judges an empty view
        return []
    filled = size.entries / size.places
    needed = gate.min_completeness * max(shares)
    # A list's places empty together, so chance is reckoned in lists.
    passed = filled >= needed or not is_beyond_chance(max(shares) * size.lists, filled * size.lists)
    finding = f"places filled in the {view} view: {filled:.0%} now, {described(shares, '.0%')}"
    return [Check(name, passed, finding if passed else f"{finding}; at least {needed:.0%} is needed")]


def _coverage(gate: Gate, history: History) -> list[Check]:
    """Against the last run only: another winner of the search may rightly spread its lists less."""
    comparable = history.comparable(LISTS)
    if not comparable or comparable[0].facts.users < _FEWEST_USERS:
        return []
    distinct = history.now.facts.distinct
    before = comparable[0].facts.distinct
    needed = gate.min_coverage * before
    finding = f"distinct items recommended: {distinct:,} now, {described([before])}; at least {needed:,.0f} are needed"
    return [Check("coverage", distinct >= needed, finding)]


def lift_checks(gate: Gate, lift: Lift | None, before: Lift | None) -> list[Check]:
    if lift is None or before is None:
        return []
    needed = gate.min_lift * before.low
    finding = (
        f"lift over popularity: {lift.low:.2f} to {lift.high:.2f} now, {before.low:.2f} to {before.high:.2f} "
        f"in the last training that measured it; it must reach {needed:.2f}"
    )
    return [Check("lift", lift.high >= needed, finding)]
