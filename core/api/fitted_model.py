"""The public fitted model."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from .. import storage
from ..data import frames
from ..data.dataset import Dataset
from ..errors import InputError
from ..linalg.matrices import Array
from ..models.base import Model
from ..models.fitted import Fitted
from ..recommend.recommender import Recommender
from ..settings import ListOptions
from .pipeline_model import Ids, PipelineModel
from .rules import rules_for


class FittedModel(Fitted):
    """What `fit` and `load` return. Each is also an instance of its kind's own class, with that one's attributes."""

    settings: Model
    data: Dataset

    def recommend(self, n: int = 10, users: Ids | None = None, repeat_items: bool = False) -> pd.DataFrame:
        """user_id, position, item_id, score and source, for `users` or for everyone."""
        return self._for_every_cohort(repeat_items).recommend(n, users)

    def recommend_for(
        self,
        history: Ids,
        n: int = 10,
        repeat_items: bool = False,
        *,
        times: Any = None,
        values: Any = None,
        consumed: Any = None,
    ) -> pd.DataFrame:
        """The list of a visitor who had these items, oldest first. See `PipelineModel.recommend_for`."""
        model = self._for_every_cohort(repeat_items)
        return model.recommend_for(history, n, times=times, values=values, consumed=consumed)

    def similar_items(self, n: int = 10, items: Ids | None = None) -> pd.DataFrame:
        """The items most like each of `items`, or like each available item."""
        return self._for_every_cohort().similar_items(n, items)

    def bought_together(self, n: int = 10, items: Ids | None = None) -> pd.DataFrame:
        """The items that share baskets with each of `items`, or with each available item."""
        return self._for_every_cohort().bought_together(n, items)

    def audiences(self, n: int = 10, items: Ids | None = None) -> pd.DataFrame:
        """The users most likely to want each of `items`, or each item with no events."""
        return self._for_every_cohort().audiences(n, items)

    def predict(self, users: Iterable[Any], items: Iterable[Any]) -> Array:
        """The rating (or implicit score) for each pair of ids."""
        if not self.IS_LATENT:
            raise InputError(f"predict needs a factor model, and {self.settings.kind} is none. Use `recommend`.")
        user_indices = self.data.users.require(list(users), "user")
        item_indices = self.data.items.require(list(items), "item")
        if len(user_indices) != len(item_indices):
            raise InputError(
                f"predict takes pairs, but got {len(user_indices):,} users and {len(item_indices):,} items."
            )
        return self.predict_at(user_indices, item_indices)

    def with_rules(
        self, *, repeat_items: bool = False, at_most: int | None = None, **tables: frames.Table | None
    ) -> PipelineModel:
        """Each rule is a table, named as in [rules]; `at_most` is variety's."""
        return self._for_every_cohort(repeat_items).with_rules(at_most=at_most, **tables)

    def save(self, path: str | Path) -> None:
        """One .npz file, with the data, so that `load` gives a model that recommends the same."""
        storage.save(path, self)

    def _for_every_cohort(self, repeat_items: bool = False) -> PipelineModel:
        return self._with_repeats if repeat_items else self._without_repeats

    @cached_property
    def _with_repeats(self) -> PipelineModel:
        return self._pipeline(ListOptions(repeat_items=True))

    @cached_property
    def _without_repeats(self) -> PipelineModel:
        return self._pipeline(ListOptions())

    def _pipeline(self, options: ListOptions) -> PipelineModel:
        recommender = Recommender.of(self.data, options, self)
        return PipelineModel(replace(recommender, rules=rules_for(self.data, {}, cap=0)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot import a class that `_public_class` made, so it is given the internal one."""
        _, internal_class = type(self).__bases__
        return with_public_methods, (internal_class(**_field_values(self)),)


def with_public_methods(fitted: Fitted) -> FittedModel:
    return _public_class(type(fitted))(**_field_values(fitted))


@cache
def _public_class(internal_class: type[Fitted]) -> Any:
    """Made here, so that a new kind of model needs no class in this package. Files know a class by its name."""
    return type(internal_class.__name__, (FittedModel, internal_class), {"__module__": __name__})


def _field_values(fitted: Fitted) -> dict[str, Any]:
    return {member.name: getattr(fitted, member.name) for member in fields(fitted)}
