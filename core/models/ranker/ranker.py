"""Candidates from every scorer, ordered by a network that has learned what to trust on this data."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.splits import WARM, Split
from ...linalg.matrices import Array
from ...ranking.network import Examples
from ...ranking.top_n import Limits
from ...settings import ListOptions
from ...storage import storable
from ..base import MAX_RANK, Model, factor_memory
from ..fitted import Fitted
from ..links import links_memory
from ..similarity import Similarity
from ..workspace import Workspace
from .fitted import FittedRanker
from .item_facts import item_facts
from .lessons import Learned, cuts, examples_from, protocol_with_cases
from .scorers import fit_scorers, scorer_settings
from .traits import Traits

_EVENT_BYTES = 90  # a cut's copy of the events and its matrices, and the steps of both
_INPUT_BYTES = 2 * 4 * 100  # of a candidate: as labelled, and as trained on
_LESSON_ROWS = 6000


@storable
class Ranker(Learned):
    """Neighbours, what follows what, HybridSVD, CMF and EASE propose candidates, and a small network orders them."""

    kind: str = "ranker"
    cold_start: Literal["ridge"] = "ridge"
    """Newcomers get HybridSVD's factors, as a mix of known rows."""
    rank: int = Field(default=128, ge=1, le=MAX_RANK)
    """HybridSVD's."""
    labels: Literal["temporal", "next_item", "holdout"] | None = None
    """The protocol that hides its labels. Unset: the first of these that gives enough cases."""
    repeat_items: bool | None = None
    """Whether it learns to offer users their own items again. Unset: as in [output]."""

    def for_lists(self, options: ListOptions) -> Self:
        return self.but(repeat_items=True) if self.repeat_items is None and options.repeat_items else self

    @property
    def depth(self) -> int:
        return self.rank

    def scorers(self, data: AnyDataset, workspace: Workspace) -> dict[str, Model]:
        """By kind."""
        return scorer_settings(self.view(data, workspace), self.rank, self.seed, workspace)

    def similarities(self, data: AnyDataset, workspace: Workspace) -> list[tuple[Similarity, float]]:
        return self.scorers(data, workspace)["hybrid_svd"].similarities(self.view(data, workspace), workspace)

    def memory(self, data: AnyDataset) -> float:
        """Two fits of the scorers are held at once: one before a cut, and one on everything."""
        links = 3 if not data.has_order else 8
        scorers = links * links_memory(data, 200) / 3 + factor_memory(data, self.rank) / 2
        lessons = _INPUT_BYTES * self.candidates * min(_LESSON_ROWS, len(data.users))
        return 2 * scorers + lessons + _EVENT_BYTES * data.event_count

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedRanker:
        scorers = scorer_settings(data, self.rank, self.seed, workspace)
        repeats = bool(self.repeat_items)
        protocol = self.labels or protocol_with_cases(data, repeats, workspace)
        lessons = (self._examples(split, scorers, workspace) for split in cuts(data, protocol, repeats, workspace))
        untrained = self._with_scorers_only(data, scorers, workspace)
        return replace(untrained, networks=self.networks(untrained.scores(np.arange(0)).input_names, lessons))

    def _with_scorers_only(self, data: Dataset, scorers: dict[str, Model], workspace: Workspace) -> FittedRanker:
        def fit() -> FittedRanker:
            traits = Traits.of(data, bool(self.repeat_items))
            factors, fitted_scorers = fit_scorers(data, scorers, workspace)
            return FittedRanker(self, data, factors, fitted_scorers, item_facts(workspace.steps(data), traits), traits)

        return replace(workspace.while_training(data, ("scorers", self._key(scorers)), fit), settings=self)

    def _examples(self, split: Split, scorers: dict[str, Model], workspace: Workspace) -> Examples | None:
        train = split.train
        cases = split.cases[WARM]
        if not len(cases.rows):
            return None

        def limits(users: Array) -> Limits:
            return Limits(train.items.eligible, train.barred(bool(self.repeat_items))[users])

        def make() -> Examples:
            return examples_from(cases, self._with_scorers_only(train, scorers, workspace).scores, limits, self.seed)

        return workspace.while_training(train, ("examples", self._key(scorers)), make)

    def _key(self, scorers: dict[str, Model]) -> tuple[str, ...]:
        return self.fit_key(), *(model.model_dump_json() for model in scorers.values())
