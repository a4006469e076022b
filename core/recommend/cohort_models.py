"""What a recommender holds, and the limits that all its lists share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..data.dataset import Dataset
from ..data.partitioned import DatasetOf, Frame, FrameOf
from ..linalg.matrices import Array, Sparse, identity, rows_of, union
from ..models.fitted import Fitted, ModelPiece
from ..models.shelves.list_models import ListModels
from ..ranking.permitted import Permitted
from ..ranking.scores import Scores
from ..ranking.top_n import AnyScores, Limits, Shortlisting
from ..settings import ListOptions
from ..storage import storable
from .rules import Rules, allowed_for_anyone
from .scope import Scope

storable(ListOptions)


@dataclass(frozen=True, eq=False)
class _Piece:
    """What a recommender holds about one range of users."""

    frame: Frame
    rules: Rules
    models: list[ModelPiece]


@dataclass(frozen=True, eq=False)
class CohortModels:
    """A model for each cohort, over one dataset."""

    data: Dataset
    warm: Fitted
    cold_users: Fitted
    cold_items: Fitted
    popularity: Array  # of each item, for those about whom nothing is known
    options: ListOptions
    partner: Fitted | None = None  # blended with `warm`, in a model that 0.1.0 stored
    partner_weight: float = 0.0
    rules: Rules = field(default_factory=Rules)
    list_models: ListModels = field(default_factory=ListModels)
    arm_models: dict[str, Fitted] = field(default_factory=dict)  # of an experiment's arms that are keys of [models]

    @classmethod
    def of(cls, data: Dataset, options: ListOptions, warm: Fitted, cold: tuple[Fitted, Fitted] | None = None) -> Self:
        """`cold` is the models for new users and for new items, if they are not `warm`."""
        cold_users, cold_items = cold or (warm, warm)
        popularity = data.item_counts if cold_users.IS_PERSONAL else cold_users.popularity
        if cold_users.boost is not None:
            popularity = popularity * cold_users.boost
        return cls(data, warm, cold_users, cold_items, popularity.astype(np.float32), options)

    @property
    def models(self) -> list[Fitted]:
        """Each once, though it may serve several cohorts."""
        by_role = (self.warm, self.partner, self.cold_users, self.cold_items, *self.arm_models.values())
        return list(dict.fromkeys(model for model in by_role if model is not None))

    def with_models(self, change: Callable[[Fitted], Fitted]) -> Self:
        """With change(model) in place of each. Cohorts that shared a model still do."""
        changed = {model: change(model) for model in self.models}
        return replace(
            self,
            warm=changed[self.warm],
            partner=None if self.partner is None else changed[self.partner],
            cold_users=changed[self.cold_users],
            cold_items=changed[self.cold_items],
            arm_models={name: changed[model] for name, model in self.arm_models.items()},
        )

    def on(self, data: Dataset, rules: Rules) -> Self:
        """The same models over newer data. A list that they cannot make waits for the next training."""
        lists = {name: each for name, each in rules.lists.items() if self.list_models.serves(each.settings.kind)}
        rules = replace(rules, lists=lists)
        popularity = np.pad(self.popularity, (0, max(len(data.items) - len(self.popularity), 0)))
        return replace(self.with_models(lambda model: model.on(data)), data=data, popularity=popularity, rules=rules)

    def by_arm(self, users: Array) -> list[tuple[Self, Array]]:
        """The recommender that serves each arm of an experiment, and which of `users` it serves. None is empty."""
        arms = self.rules.arms
        if arms is None or not len(users):
            return [(self, users)]
        own = arms.of[users]
        return [(self.for_arm(arms.names[arm] if arm >= 0 else ""), users[own == arm]) for arm in np.unique(own)]

    def for_arm(self, name: str) -> Self:
        given = self.rules.arms.given.get(name) if self.rules.arms else None
        served = replace(self, rules=replace(self.rules, arms=None, given=given))
        if given:
            return replace(served, options=self.options.but(new_item_slots=0))
        model = self.arm_models.get(name)
        return served if model is None else replace(served, warm=model, cold_users=model, partner=None)

    # For `map_partitions`.

    def ready_to_divide(self) -> Self:
        return self.with_models(Fitted.ready_to_score)

    def piece(self, users: slice, frame_of: FrameOf) -> _Piece:
        models = [model.piece(users, frame_of) for model in self.models]
        return _Piece(frame_of(self.data), self.rules.of_users(users), models)

    def with_piece(self, piece: _Piece, dataset_of: DatasetOf) -> Self:
        pieces = dict(zip(self.models, piece.models, strict=True))
        cut = self.with_models(lambda model: model.with_piece(pieces[model], dataset_of))
        return replace(cut, data=dataset_of(piece.frame), rules=piece.rules)

    # Who gets lists.

    @property
    def scope(self) -> Scope:
        return Scope(self.data, self.rules, self.options)

    @cached_property
    def users(self) -> Array:
        return self.scope.users

    # What lists may hold.

    def limits(self, users: Array) -> Limits:
        """What these users' lists may hold."""
        rules = self.rules
        limits = self.limits_of(self.excluded(users, self.options.repeat_items), rules.for_users(users))
        if rules.allowed is not None and rules.segments is None:  # visitors, who are in no segment
            return limits.only(allowed_for_anyone(rules.allowed))
        return limits

    def item_limits(self, items: Array) -> Limits:
        """What may stand beside each of these."""
        itself = identity(len(self.popularity))[items]
        return self.limits_of(itself, self.rules.for_similar_items(items))

    def limits_of(self, excluded: Sparse, permitted: Permitted | None) -> Limits:
        limits = Limits(self.scope.available, excluded, permitted=permitted)
        return limits if self.rules.groups is None else replace(limits, groups=self.rules.groups, cap=self.rules.cap)

    def narrowed(self, limits: Limits) -> Limits:
        """To one variant of each product."""
        return self.rules.variants.one_each(limits) if self.rules.variants else limits

    def excluded(self, users: Array, repeats: bool) -> Sparse:
        """users x items: the pairs that no list may hold."""
        barred = rows_of(self.data.barred(repeats), users)
        return barred if self.rules.excluded is None else union(barred, self.rules.excluded[users])

    def drawn(
        self, tier: AnyScores, n: int, limits: Limits, wanted: Array | bool = True, beyond: bool = False
    ) -> list[Scores]:
        """As plain scores of every variant, with no rule's boost. A ranker gives its candidates, then any `beyond`."""
        variants = self.rules.variants
        if isinstance(tier, Shortlisting):
            candidates = tier.drawn(n, variants.of_products(limits) if variants else limits, self.rules.boost, wanted)
            plain = [candidates, *(tier.beyond() if beyond else [])]
        else:
            plain = [tier]
        return [scores.of_columns(variants.leads) for scores in plain] if variants else plain
