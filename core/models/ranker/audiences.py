"""New items' audiences by a learned ranker. A scorer weighs the known items by their likeness to the new one, and sums
their users. It is trained on items whose events are all hidden.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.splits import COLD_ITEM, Split
from ...data.steps import Steps
from ...linalg.matrices import (
    Array,
    Sparse,
    csr,
    entries_where,
    pattern,
    product,
    row_counts,
    scale_columns,
    unit_rows,
    with_values,
)
from ...linalg.ridge import Ridge
from ...ranking.evidence import Evidence, Proposer
from ...ranking.network import Examples, Network
from ...ranking.scores import Scores
from ...ranking.top_n import AnyScores, Limits
from ...ranking.two_stage import TwoStage
from ...storage import storable
from ..baselines.popular import FittedPopular
from ..cold_start import MAX_CELLS, idf_profiles
from ..fitted import Fitted
from ..recency import decay
from ..workspace import Workspace
from .lessons import Learned, cold_splits, examples_from
from .traits import Traits, days_before

_PENALTIES = (1.0, 10.0)
_POWERS = (1, 3, 8)  # of a cosine: the higher, the more only the nearest items count
_MOST_FEATURES = 6  # that get a scorer of their own, so that the ranker can weigh one against another
_SCALINGS = (0.0, 0.5, 1.0)  # a known item's users count 1 / (their number)^this
_DAMPING = 0.75  # every item has an audience of one length, however many users it goes on to get
_RECENT_PACES = 2  # a half-life
_LIKENESSES_AT_ONCE = 8  # dense rows of the known items that one new item takes


@storable
@dataclass(frozen=True, eq=False)
class FittedAudienceRanker(FittedPopular):
    """No input compares one user with another, so a partition's users score as they would among all."""

    traits: Traits
    networks: tuple[Network, ...] = ()

    def audience_scores(self, items: Array) -> AnyScores:
        if self.data.item_counts[items].any() or not len(self._known):
            return self.paper_audiences(items)
        return self.ranked(items)

    def ranked(self, items: Array) -> TwoStage:
        return TwoStage(
            items,
            self.evidence,
            self.networks[self.settings.linear] if self.networks else None,
            self.settings.candidates,
            known_rows=row_counts(self._design)[items] > 0,
            known_columns=self.data.user_counts > 0,
            most_rows=max(2 * MAX_CELLS // (_LIKENESSES_AT_ONCE * len(self.data.items)), 16),
        )

    def evidence(self, items: Array) -> Evidence:
        audiences = self._audiences
        signals = {}
        for number, ridge in enumerate(self._ridges):
            mixes = unit_rows(np.ascontiguousarray(ridge.mixes(self._design[items]).T))
            signals |= {f"ridge {number}: {name}": Scores.of(mixes, users) for name, users in audiences.items()}
        cosines = self._cosines(self._design[:, :-1], items)  # without the intercept
        for power in _POWERS:
            likeness = unit_rows(cosines**power)
            signals |= {f"content {power}: {name}": Scores.of(likeness, audiences[name]) for name in ("0.0", "0.5")}
        for name, profiles in self._profiles.items():
            signals[f"content of {name}"] = Scores.of(unit_rows(self._cosines(profiles, items) ** 3), audiences["0.5"])

        leading = ("ridge 1: 0.5", "ridge 0: 0.5", "content 3: 0.5", "ridge 1: recent")
        proposers = [Proposer(signals[name]) for name in leading if name in signals]
        proposers.append(Proposer(Scores.same_for_all(len(items), self._user_facts["user likes"]), 0.3))
        nearness = cosines**3
        popularity = np.log(self.data.item_counts[self._known], dtype=np.float32)
        item_facts = {
            "content nearest": cosines.max(axis=1, initial=0),
            "content total": np.log1p(cosines.sum(axis=1)),
            "popularity of the nearest": nearness @ popularity / (nearness.sum(axis=1) + 1e-6),
        }
        return Evidence(proposers, signals, item_facts, self._user_facts, has_ratios=False)

    def _cosines(self, profiles: Sparse, items: Array) -> Array:
        """`items` x the known items, with 0 for a negative one."""
        return product(profiles[items], csr(profiles[self._known].T)).clip(0)

    @property
    def _design(self) -> Sparse:
        return self.ridge_start.item_design

    @cached_property
    def _known(self) -> Array:
        """The items with both features and users."""
        return np.flatnonzero((self.data.item_counts > 0) & (row_counts(self._design) > 0))

    @cached_property
    def _ridges(self) -> list[Ridge]:
        return [Ridge(self._design[self._known], penalty, tolerance=0.02) for penalty in _PENALTIES]

    @cached_property
    def _profiles(self) -> dict[str, Sparse]:
        """Each feature by itself, if there are several."""
        features = self.data.items.features
        if len(features.names) < 2:
            return {}
        owners = features.owner[features.matrix.indices]
        named = list(enumerate(features.names))[:_MOST_FEATURES]
        return {name: idf_profiles(entries_where(features.matrix, owners == number)) for number, name in named}

    @cached_property
    def _audiences(self) -> dict[str, Sparse]:
        """users x the known items, in several weightings."""
        data = self.local_data
        counts = np.maximum(data.item_counts, 1)
        weighted = {str(power): scale_columns(pattern(data.liked), counts**-power) for power in _SCALINGS}
        if data.has_values:
            strengths = with_values(data.seen, self.traits.strengths(data))
            weighted["strong"] = scale_columns(strengths, counts**-0.5)
        if self.traits.has_order:
            weighted["recent"] = scale_columns(with_values(data.liked, self._recency), counts**-0.5)
        return {name: csr(matrix[:, self._known]) for name, matrix in weighted.items()}

    @cached_property
    def _recency(self) -> Array:
        """For each entry of `liked`."""
        data = self.local_data
        if data.timeline is None:
            return decay(Steps(data).pair_ages[data.is_liked], _RECENT_PACES)
        end, _ = data.timeline
        return decay(days_before(end, data.liked_at), _RECENT_PACES * self.traits.pace_days)

    @cached_property
    def _user_facts(self) -> dict[str, Array]:
        data = self.local_data
        liked = pattern(data.liked)
        popularity = np.log1p(data.item_counts, dtype=np.float32)
        facts = {
            "user likes": np.log1p(data.user_counts),
            "user events": np.log1p(row_counts(data.seen)),
            "user mainstream": liked @ popularity / np.maximum(data.user_counts, 1),
            "user rarities": np.log1p(liked @ np.exp(-popularity)),
        }
        if self.traits.has_order:
            facts["user lately"] = np.log1p(with_values(liked, self._recency).sum(axis=1))
        return facts


@storable
class AudienceRanker(Learned):
    """Learns which users take to a new item. Its other lists are those of `popular`."""

    kind: str = "audience_ranker"
    cold_start: Literal["ridge"] = "ridge"
    """New users get what is popular among those like them."""
    labels: Literal["temporal", "cold_items"] | None = None
    """The protocol that hides its labels. Unset: the first of these that gives enough cases."""

    def memory(self, data: AnyDataset) -> float:
        return 100.0 * data.event_count + 8 * min(MAX_CELLS, _LIKENESSES_AT_ONCE * len(data.items) ** 2)

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> FittedAudienceRanker:
        names = self._fitted(data).ranked(np.arange(0)).input_names
        splits = cold_splits(data, COLD_ITEM, self.labels, self.seed, workspace) if data.items.is_described else []
        return self._fitted(data, self.networks(names, map(self._examples, splits)))

    def _fitted(self, data: Dataset, networks: tuple[Network, ...] = ()) -> FittedAudienceRanker:
        counts = data.item_counts.astype(np.float32)[:, None]
        return FittedAudienceRanker(self, data, counts, Traits.of(data, repeat_items=False), networks)

    def _examples(self, split: Split) -> Examples:
        train = split.train

        def limits(items: Array) -> Limits:
            return Limits(train.reachable, csr((len(items), len(train.users))))

        return examples_from(split.cases[COLD_ITEM], self._fitted(train).ranked, limits, self.seed, _DAMPING)
