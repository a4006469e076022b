"""New users' lists by a learned ranker, over best sellers and what those with like attributes chose."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.splits import COLD_USER, Split
from ...data.steps import Steps
from ...linalg.matrices import Array, csr, row_counts
from ...ranking.evidence import Evidence, Proposer
from ...ranking.network import Examples, Network
from ...ranking.scores import Scores
from ...ranking.top_n import Limits
from ...ranking.two_stage import TwoStage
from ...storage import storable
from ..baselines.popular import FittedPopular
from ..fitted import Fitted
from ..workspace import Workspace
from .item_facts import best_sellers, for_items, item_facts
from .lessons import Learned, cold_splits, examples_from
from .traits import Traits

_PENALTIES = (3.0, 30.0, 300.0)  # of the ridge regression from attributes to items
_MIDDLE_PENALTY = f"attributes {_PENALTIES[1]:g}"


@storable
@dataclass(frozen=True, eq=False)
class FittedNewcomerRanker(FittedPopular):
    """Its one factor is an item's recent popularity."""

    item_facts: dict[str, Array]
    networks: tuple[Network, ...] = ()

    def settle(self) -> None:
        super().settle()
        for model in self._regressions().values():
            model.ridge_start.settle()

    def _regressions(self) -> dict[str, Fitted]:
        """They share this model's memory, and so are stored with it."""
        return {f"attributes {penalty:g}": self.variant(self.settings.but(ridge=penalty)) for penalty in _PENALTIES}

    def newcomer_scores(self, users: Array) -> TwoStage:
        return TwoStage(
            users,
            self.evidence,
            self.networks[self.settings.linear] if self.networks else None,
            self.settings.candidates,
            known_rows=row_counts(self.user_design)[users] > 0,
            known_columns=self.is_trained,
            boost=self.boost,
            plainer=lambda users: self._by_attributes(users)[_MIDDLE_PENALTY],
        )

    def evidence(self, users: Array) -> Evidence:
        signals = self._by_attributes(users)
        proposers = [Proposer(self._best_sellers(users)), Proposer(signals[_MIDDLE_PENALTY])]
        return Evidence(proposers, signals, column_facts=for_items(self.item_facts, len(self.data.items)))

    def _by_attributes(self, users: Array) -> dict[str, Scores]:
        regressions = self._regressions().items()
        return {name: model.feature_scores(users) or self._best_sellers(users) for name, model in regressions}

    def _best_sellers(self, users: Array) -> Scores:
        return Scores.same_for_all(len(users), best_sellers(for_items(self.item_facts, len(self.data.items))))


@storable
class NewcomerRanker(Learned):
    """Learns what a user with attributes but no history takes to. Its other lists are recent best sellers."""

    kind: str = "newcomer_ranker"
    cold_start: Literal["ridge"] = "ridge"
    """A new item's audience is a mix of the known items'."""
    labels: Literal["temporal", "cold_users"] | None = None
    """The protocol that hides its labels. Unset: the first of these that gives enough cases."""

    def memory(self, data: AnyDataset) -> float:
        return 80.0 * data.event_count

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedNewcomerRanker:
        untrained = self._fitted(data)
        splits = cold_splits(data, COLD_USER, self.labels, self.seed, workspace) if data.users.is_described else []
        names = untrained.newcomer_scores(np.arange(0)).input_names
        return replace(untrained, networks=self.networks(names, map(self._examples, splits)))

    def _fitted(self, data: Dataset) -> FittedNewcomerRanker:
        facts = item_facts(Steps(data), Traits.of(data, repeat_items=False))
        popularity = best_sellers(facts)[:-1] * (data.item_counts > 0)
        return FittedNewcomerRanker(self, data, popularity.astype(np.float32)[:, None], facts)

    def _examples(self, split: Split) -> Examples:
        train = split.train

        def limits(users: Array) -> Limits:
            return Limits(train.items.eligible, csr((len(users), len(train.items))))

        return examples_from(split.cases[COLD_USER], self._fitted(train).newcomer_scores, limits, self.seed)
