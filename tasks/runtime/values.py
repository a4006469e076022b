"""What the stages hand to each other.

Prefect walks every dataclass, model and collection among a task's arguments, in search of futures. It does not look
into an attrs class, and still draws an edge from the task that returned one to each task that takes it.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import attrs

from ...core.data.dataset import Dataset
from ...core.evaluation.comparison import Comparison
from ...core.experiments.assignment import Enrolment
from ...core.models.similarity import Similarity
from ...core.models.workspace import Workspace
from ...core.publishing.edition import Edition
from ...core.publishing.forgotten import Forgotten
from ...core.publishing.gate.facts import Facts
from ...core.publishing.gate.verdict import Check
from ...core.publishing.refresh import Change
from ...core.recommend.list_kinds import Layout
from ...core.recommend.recommender import Recommender
from ...core.recommend.rules import Rules
from ...core.settings import ListOptions
from ...sql.dialects.id_types import IdType
from ...sql.output.records import KeptRun, Run
from .state_folder import Choice
from .summaries import Summary


@attrs.frozen(eq=False, repr=False)
class OutputSeen:
    """The output database just before a run read its sources. The run's lists are right only as long as this holds."""

    live_run: int | None
    forgotten: Forgotten
    last_accepted: Run | None  # what the gate compares with


@attrs.frozen(eq=False, repr=False)
class Source:
    """Every source, read in one snapshot."""

    data: Dataset
    rules: Rules
    id_types: dict[str, IdType]
    rows: dict[str, int]  # in each source, before any was dropped
    as_of: datetime
    options: ListOptions  # of the lists to be made from it; a refresh has those of its training
    output_seen: OutputSeen
    facts: Facts
    deferred_checks: tuple[Check, ...] = ()  # that refuse together with those of the lists
    enrolment: Enrolment | None = None

    @property
    def sql_types(self) -> dict[str, str]:
        return {role: id_type.sql for role, id_type in self.id_types.items()}


@attrs.frozen(eq=False, repr=False)
class Base:
    """What a refresh builds on."""

    head: KeptRun  # the latest run of the live generation
    scored: KeptRun  # the latest that is no rollback, whose edition this is
    model: Recommender  # without events
    edition: Edition
    output_seen: OutputSeen


@attrs.frozen(eq=False, repr=False)
class Similarities:
    workspace: Workspace  # in which the fits will find them
    weighted: list[tuple[Similarity, float]]  # each with the first alpha or beta that will be tried


@attrs.frozen(eq=False, repr=False)
class Roots:
    workspace: Workspace  # in which the fits will find them


@attrs.frozen(eq=False, repr=False)
class Selection:
    comparison: Comparison
    to_remember: Choice | None = None  # a new search, which later trainings may reuse once this one has published


@attrs.frozen(eq=False, repr=False)
class TrainedModel:
    recommender: Recommender
    selection: Selection
    key: str = ""  # its name in the state folder; a backfill's model is not kept

    def over(self, source: Source) -> Recommender:
        """With the source folded in, unless it was trained on that."""
        if self.recommender.data is source.data:
            return replace(self.recommender, rules=source.rules)
        return self.recommender.on(source.data, source.rules)


@attrs.frozen(eq=False, repr=False)
class ScoredLists:
    source: Source
    recommender: Recommender
    edition: Edition
    changes: dict[str, Change]  # to the stored lists of each kind that will be published
    comparison: Comparison | None = None
    ended: Sequence[tuple[Layout, str | None]] = ()  # the named lists that end whole; None is all of that table's


@attrs.frozen(eq=False, repr=False)
class ApprovedLists:
    """Only the gate makes one, and only this can be published."""

    lists: ScoredLists


@attrs.frozen(eq=False, repr=False)
class Overtaken:
    """Nothing was written, because a publication or a `forget` came after the sources were read."""

    as_of: datetime  # to read them again at


@attrs.frozen(eq=False, repr=False)
class Ended:
    summary: Summary
