"""The automatic choice and its training as one step. It can then be tried on a split, as any model can."""

from dataclasses import dataclass
from typing import Self

from ..data.dataset import Dataset
from ..linalg.matrices import Array, Matrix, Sparse
from ..models.base import Model
from ..models.fitted import Fitted
from ..models.workspace import Workspace
from ..recommend.recommender import Recommender
from ..settings import Evaluation, ListOptions
from . import training
from .selector import ModelSelector


def choose_and_train(data: Dataset, plan: Evaluation, options: ListOptions, workspace: Workspace) -> Recommender:
    """As a run with no [models] does."""
    # No one reads the measurements, so similar items are not tested. That has no part in the choice.
    comparison = ModelSelector(data, {}, plan, options.but(similar_items=0), workspace).search()
    return training.train(data, comparison.choice, options, workspace)


@dataclass(frozen=True, eq=False)
class FittedChoice(Fitted):
    """`factors` are those of the warm model."""

    chosen: Recommender

    def fold_in(self, users: Array, history: Sparse) -> Matrix:
        return self.chosen.warm.fold_in(users, history)

    def by_cohort(self) -> tuple[Fitted, Fitted, Fitted]:
        return self.chosen.warm, self.chosen.cold_users, self.chosen.cold_items


class AutoModel(Model):
    """It is given only a split's training events, and makes splits of its own from those."""

    kind: str = "auto"
    plan: Evaluation
    options: ListOptions

    def for_lists(self, options: ListOptions) -> Self:
        return self.but(options=options)

    @property
    def uses_features(self) -> bool:
        """So that it is not tried without them, which would take a second search on each split."""
        return False

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedChoice:
        chosen = choose_and_train(data, self.plan, self.options, workspace)
        return FittedChoice(self, data, chosen.warm.factors, chosen)
