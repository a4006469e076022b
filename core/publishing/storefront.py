"""What a stored model needs of today's data to answer for visitors and for items. It holds nothing about any user."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.events import Events
from ..data.parsing.columns import Column
from ..data.partitioned import Frame
from ..data.side import Side
from ..data.statistics import MeasuredStatistics
from ..linalg.matrices import Array
from ..models.fitted import Fitted
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules
from ..recommend.scope import are_dated
from ..settings import Feedback
from ..storage import storable

storable(MeasuredStatistics)


@storable
@dataclass(frozen=True, eq=False)
class ModelUpdate:
    """What today's events say to one stored model."""

    statistics: MeasuredStatistics  # of its own view of them
    late_items: Array  # they have events, but no trained factors
    late_factors: Array | None

    @classmethod
    def of(cls, model: Fitted) -> ModelUpdate:
        late = np.flatnonzero(~model.is_trained & (model.data.item_counts > 0))
        return cls(_statistics(model.data), late, model.item_factors[late] if model.IS_LATENT else None)

    def applied(self, model: Fitted) -> Fitted:
        """`model` is on today's items, with no events."""
        factors = None
        if self.late_factors is not None and len(self.late_items):
            factors = model.item_factors.copy()
            factors[self.late_items] = self.late_factors
        return replace(model, data=_with_statistics(model.local_data, self.statistics), given_item_factors=factors)


@storable
@dataclass(frozen=True, eq=False)
class Storefront:
    items: Side
    events: Events  # no rows: it only shows which columns they have
    feedback: Feedback
    statistics: MeasuredStatistics
    rules: Rules
    warm: ModelUpdate
    partner: ModelUpdate | None = None
    similar_items: Lists | None = None  # as published, if the model finds them through the users' events

    @classmethod
    def of(cls, recommender: Recommender, similar_items: Lists | None = None) -> Storefront:
        """`recommender` is on today's data and rules, and `similar_items` are all those of its edition."""
        empty = recommender.data.without_events()
        return cls(
            empty.items,
            empty.events,
            empty.feedback,
            _statistics(recommender.data),
            recommender.rules.without_users(),
            ModelUpdate.of(recommender.warm),
            recommender.partner and ModelUpdate.of(recommender.partner),
            similar_items if recommender.warm.similar_items_follow_events else None,
        )

    def offering(self, ids: Column) -> Storefront:
        """Of its available items, only those among `ids` stay so."""
        is_named = np.isin(np.arange(len(self.items)), self.items.find(ids, "The item ids"))
        return replace(self, items=self.items.with_available(self.items.available & is_named))

    def opened(self, stored: Recommender) -> Recommender:
        """The stored models as they scored today, but for the events."""
        frame = replace(stored.data, items=self.items, events=self.events, feedback=self.feedback)
        recommender = replace(stored, arm_models={}).on(frame, self.rules)
        updates = {recommender.partner: self.partner, recommender.warm: self.warm}

        def updated(model: Fitted) -> Fitted:
            update = updates.get(model)
            return update.applied(model) if update else model

        return replace(recommender.with_models(updated), data=_with_statistics(frame, self.statistics))


def _statistics(data: AnyDataset) -> MeasuredStatistics:
    """The two quantiles each take a pass over all the events, so they are left out where no list reads them."""
    has_cap = not data.is_ratings and data.feedback.transform in ("log", "raw")
    return MeasuredStatistics(
        rating_range=data.rating_range if data.is_ratings else (0, 0),
        value_cap=data.value_cap if has_cap else np.inf,
        timeline=data.timeline if are_dated(data.items).any() else None,
        has_repeats=data.has_repeats,
        item_counts=data.item_counts,
        item_has_events=data.item_has_events,
    )


def _with_statistics(empty: Dataset, statistics: MeasuredStatistics) -> Dataset:
    return Frame(empty, statistics).filled(empty)
