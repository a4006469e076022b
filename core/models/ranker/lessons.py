"""How a ranker gets its labels. Its scorers are fitted before a cut, and its candidates labelled by what lies after."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.splits import COLD_ITEM, COLD_USER, WARM, Cases, Split, all_splits, sampled
from ...linalg.matrices import Array, pattern, row_counts, scale_rows
from ...ranking import network
from ...ranking.network import Examples, Network
from ...ranking.top_n import Limits
from ...ranking.two_stage import TwoStage
from ...resources import blocks
from ...settings import Evaluation, Protocol
from ..base import Model
from ..links import inverse_power
from ..workspace import Workspace

MOST_CUTS = 4
_ENOUGH_ROWS = 3000  # with fewer, earlier cuts are added
_MOST_ROWS = 6000  # of one cut. More gained nothing on the public data sets
_MOST_CASES = 30_000  # tried for them
_CASES_AT_ONCE = 3000
_MOST_NEWCOMERS = 1000  # of one fold
# With fewer cases after the cuts in time, another protocol says more.
FEWEST_IN_TIME = {WARM: 400, COLD_USER: 200, COLD_ITEM: 150}
FEWEST_CASES = 30
COLD_PROTOCOLS: dict[str, Protocol] = {COLD_USER: "cold_users", COLD_ITEM: "cold_items"}


class Learned(Model):
    """The settings that the rankers share."""

    AFTER_FIT: ClassVar[frozenset[str]] = Model.AFTER_FIT | {"linear"}

    labels: Any = None  # each ranker names its own
    candidates: int = Field(default=128, ge=10, le=2000)
    """How many candidates are ranked for each list; at least twice its length."""
    hidden: int = Field(default=32, ge=1, le=512)
    """The size of the network's hidden layer."""
    linear: bool = False
    """Rank with no hidden layer, which suits noisy data. One fit gives both forms."""
    repeats: float = Field(default=0.0, ge=0, le=0)
    """Not used: a ranker learns this."""
    attribute_events: float = Field(default=0.0, ge=0, le=0)
    """Not used: a ranker learns this."""

    def why_unusable(self, data: AnyDataset, workspace: Workspace) -> str | None:
        if self.labels == "temporal" and data.timeline is None:
            return "labels = 'temporal' needs event times. Name a `time` column, or remove it."
        return super().why_unusable(data, workspace)

    def networks(self, names: tuple[str, ...], lessons: Iterable[Examples | None]) -> tuple[Network, ...]:
        """With and without the hidden layer, from as many of the lessons as it takes."""
        pieces = []
        for examples in islice(lessons, MOST_CUTS):
            if examples and examples.names == names:  # an early cut may lack an input, such as any known time
                pieces.append(examples)
            if sum(map(len, pieces)) >= _ENOUGH_ROWS:
                break
        return network.train(names, pieces, (self.hidden, 0), self.seed)


def examples_from(
    cases: Cases,
    scores_of: Callable[[Array], TwoStage],
    limits_of: Callable[[Array], Limits],
    seed: int,
    damping: float = 0.5,
) -> Examples:
    """For a random sample of the cases. `scores_of` must come from a fit that has not seen their truth.

    A true entry is worth 1 / (its row's number of them)^damping: a long row must not drown the rest.
    """
    truth = scale_rows(pattern(cases.truth), inverse_power(row_counts(cases.truth), damping))
    order = np.random.default_rng(seed).permutation(len(cases.rows))[:_MOST_CASES]
    pieces = []
    for block in blocks(len(order), _CASES_AT_ONCE):
        places = np.sort(order[block])
        rows = cases.rows[places]
        pieces += scores_of(rows).examples(limits_of(rows), truth[places])
        if sum(map(len, pieces)) >= _MOST_ROWS:
            break
    return Examples.joined(pieces)


def cuts(data: Dataset, protocol: Protocol, repeats: bool, workspace: Workspace) -> Iterator[Split]:
    """The latest cut, then the latest of what it leaves, and so on. A search and a fit therefore meet the same ones."""
    while protocol != "temporal" or data.timeline:
        split = workspace.latest_cut(data, protocol, repeats)
        if not split.train.like_count or split.train.event_count == data.event_count:
            return
        yield split
        data = split.train


def _has_cases(splits: Iterable[Split], cohort: str, fewest: int) -> bool:
    counts = (len(split.cases[cohort].rows) for split in islice(splits, MOST_CUTS))
    return any(total >= fewest for total in accumulate(counts))


def protocol_with_cases(data: Dataset, repeats: bool, workspace: Workspace) -> Protocol:
    """For users with a history: the one most like the real future, among those that have enough to test."""
    if _has_cases(cuts(data, "temporal", repeats, workspace), WARM, FEWEST_IN_TIME[WARM]):
        return "temporal"
    if data.has_order and _has_cases(cuts(data, "next_item", repeats, workspace), WARM, FEWEST_CASES):
        return "next_item"
    return "holdout"


def cold_splits(
    data: Dataset, cohort: str, labels: Protocol | None, seed: int, workspace: Workspace
) -> Iterator[Split]:
    """Real newcomers after cuts in time, or else folds that are removed whole. None is empty."""
    plan = Evaluation(protocol=COLD_PROTOCOLS[cohort], sample=_MOST_NEWCOMERS, seed=seed)
    in_time = partial(cuts, data, "temporal", False, workspace)
    is_in_time = labels == "temporal" if labels else _has_cases(in_time(), cohort, FEWEST_IN_TIME[cohort])
    splits = islice(in_time(), MOST_CUTS) if is_in_time else all_splits(data, plan)
    random = np.random.default_rng(seed)
    for split in splits:
        if len(split.cases[cohort].rows) and split.train.like_count:
            yield replace(split, cases={cohort: sampled(split.cases[cohort], plan.sample, random)})
