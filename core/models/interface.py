"""What a fitted model defines and says about itself. Only `fold_in` has no default; `Fitted` derives the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.features import Features
from ..linalg.matrices import Array, Matrix, Sparse, pair_products, with_values
from ..ranking.scores import Scores
from ..resources import serial_blas

_EXACT_IN_FLOAT32 = 2**24 - 3  # a prime, below which float32 holds every whole number

# The metadata of a field that has a row for each user. Such rows go with their users to a cluster's workers, and are
# zeroed when their users are forgotten.
PER_USER = {"per_user": True}


@dataclass(frozen=True, eq=False)
class FittedInterface(ABC):
    """Scores are user factors times item factors; either may be sparse.

    A model of items x items weights fits too: its `factors` are the weights, and a user's factors are their history.
    """

    # Whether the factors are a few dense dimensions that users and items share. Only then can features be mapped to
    # them, and only then do items that appear after training get factors.
    IS_LATENT: ClassVar[bool] = True
    IS_PERSONAL: ClassVar[bool] = True  # if not, everyone with a history gets the same scores
    HAS_TRUE_ZERO: ClassVar[bool] = True  # a score of 0 means no evidence; log-odds, say, may be shifted at will

    settings: Any  # the `Model` that it was fitted with
    data: AnyDataset
    factors: Matrix  # of the items at training; zero for those with nothing to learn from
    kept: dict[str, Any] = field(default_factory=dict, kw_only=True)  # see `remember`

    @abstractmethod
    def fold_in(self, users: Array, history: Sparse) -> Matrix:
        """Factors for `users`, whose liked items (among those at training) are `history`.

        Anything else about their events, such as times, is in `local_data`.
        """

    def variant(self, settings: Any) -> Self:
        """The model for other settings with the same `fit_key`, without training."""
        return replace(self, settings=settings)

    # Cold start. The `paper_` methods serve cold_start = "paper"; "ridge" works for any model.

    def paper_items(self, features: Features, items: Array) -> Matrix | None:
        """Item factors from features alone, or None if the model's paper has no way."""
        return None

    def paper_users(self, features: Features, users: Array) -> Matrix | None:
        """User factors from features alone, or None likewise."""
        return None

    def with_new_items(self, factors: Sparse) -> Sparse:
        """Sparse factors, with a row for every item, get no cold start but what this adds."""
        return factors

    def paper_audiences(self, items: Array) -> Scores:
        """items x users."""
        return Scores.of(self.item_factors[items], self.user_factors)

    @property
    def folds_in_items(self) -> bool:
        """Whether scores approximate the liked matrix, so that a column of it gives an item's factors."""
        return True

    @property
    def popularity(self) -> Array:
        """Each item's score in the list for visitors about whom nothing is known."""
        return self.data.item_counts

    # Reasons. A model that defines neither method gives none. With both, the factors serve where no weight does.

    def event_factors(self) -> Array | None:
        """items x k: what one event adds to its user's factors."""
        return None

    def item_weights(self) -> Matrix | None:
        """items x items: what one event with the row's item adds to the score of the column's."""
        return None

    # Similar items.

    @property
    def similar_items_follow_events(self) -> bool:
        """Whether items are alike by the users that they share, so that anyone's event can move any item's list."""
        return not self.IS_LATENT

    def item_positions(self) -> Array:
        """Otherwise: vectors whose cosines say which items are alike."""
        return self.item_factors

    # Ratings.

    @property
    def predicts_ratings(self) -> bool:
        """Whether `predict_at` gives ratings on the source's scale."""
        return False

    def predict_at(self, users: Array, items: Array) -> Array:
        """The score of each pair of positions. Only for a latent model."""
        return pair_products(self.user_factors, self.item_factors, users, items)

    # Forgetting.

    def without_users(self, users: Array) -> Self:
        """With nothing that was learned about these users alone. Blanking them in `data` is left to the caller."""
        blanked = {}
        for name, rows in self.per_user_arrays().items():
            stays = ~np.isin(np.arange(len(rows)), users)
            blanked[name] = rows * stays[:, None]
        return replace(self, **blanked)

    # What a refresh must compare. Stored fingerprints hash these inputs in order, so the order is a format.

    @property
    def reads_times(self) -> bool:
        """Whether a user's scores depend on the times or the order of their likes."""
        return bool(self.settings.fade_days)

    def user_inputs(self) -> list[Matrix]:
        """All that scores take from a user's events, as matrices with a row for each user. Call it on a partition."""
        data = self.local_data
        if not self.reads_times:
            return [data.liked]
        seconds = data.liked_at // 10**6
        return [data.liked, with_values(data.liked, seconds % _EXACT_IN_FLOAT32)]

    def item_inputs(self) -> list[Matrix]:
        """What lists take from an item besides its side of the `Scores`, as matrices with a row for each item."""
        return [] if self.similar_items_follow_events else [self.item_trust]

    @property
    def items_can_reorder(self) -> bool:
        """Whether a changed item can alter a user's list without outscoring its last entry."""
        return not self.IS_PERSONAL

    # What those methods may use.

    @property
    def local_data(self) -> Dataset:
        """`data` with its events and matrices. Methods that are given users, and `paper_audiences`, can count on it."""
        if not isinstance(self.data, Dataset):
            raise TypeError("The events are on the workers. Call this method through `map_partitions`.")
        return self.data

    def remember[T](self, name: str, depends_on: Iterable[str], make: Callable[[], T]) -> T:
        """make(), once for each value of the named settings. It is saved with the model, so `name` is a format."""
        values = [getattr(self.settings, setting, None) for setting in depends_on]
        key = f"{name} {values}"
        if key not in self.kept:
            with serial_blas():
                self.kept[key] = make()
        return self.kept[key]

    def per_user_arrays(self) -> dict[str, Array]:
        """The fields that are marked PER_USER and are set, by name."""
        names = [member.name for member in fields(self) if member.metadata.get("per_user")]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    # `Fitted` defines these, and says what they are.

    @cached_property
    @abstractmethod
    def user_factors(self) -> Matrix: ...

    @cached_property
    @abstractmethod
    def item_factors(self) -> Matrix: ...

    @cached_property
    @abstractmethod
    def is_trained(self) -> Array: ...

    @cached_property
    @abstractmethod
    def item_trust(self) -> Array: ...

    @cached_property
    @abstractmethod
    def user_design(self) -> Sparse: ...

    @abstractmethod
    def history_factors(self, users: Array) -> Matrix: ...
