"""What every fitted model can do, given its item factors and a way to turn a history into user factors."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .. import storage
from ..data.dataset import Dataset
from ..data.features import Features
from ..data.partitioned import Frames, map_partitions
from ..distributed.row_blocks import stacked
from ..errors import DivergedError, InputError
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    csr,
    dense,
    pair_products,
    product,
    resized,
    row_counts,
    row_lengths,
    rows_of,
    scale_rows,
    with_values,
)
from ..ranking.top_n import Scores
from ..resources import serial_blas
from . import recency
from .cold_start import RidgeStart

T = TypeVar("T")
_EXACT_IN_FLOAT32 = 2**24 - 3  # a prime, below which float32 holds every whole number


@dataclass(frozen=True, eq=False)
class Fitted:
    """Scores are user factors times item factors; either may be sparse.

    User factors are never stored: they follow from the history in `data`, so `on` folds in newer events.
    """

    IS_LATENT: ClassVar[bool] = True  # users and items share a compact space of tastes
    IS_PERSONAL: ClassVar[bool] = True  # if not, everyone with a history gets the same scores

    settings: Any
    data: Dataset
    factors: Matrix  # of the items at training; zero for those with nothing to learn from
    kept: dict[str, Any] = field(default_factory=dict, kw_only=True)  # derived once from the training data

    # What a model defines.

    def fold_in(self, users: Array, history: Sparse) -> Matrix:
        """Factors for `users`, whose liked items (among those at training) are `history`."""
        raise NotImplementedError

    def paper_items(self, features: Features, items: Array) -> Matrix | None:
        """Factors from features alone, by the model's own paper."""
        return None

    def paper_users(self, features: Features, users: Array) -> Matrix | None:
        return None

    def paper_audiences(self, items: Array) -> Scores:
        return Scores.of(self.item_factors[items], self.user_factors)

    def event_factors(self) -> Array | None:
        """items x k: what one event adds to its user's factors (if not latent: to each item's score), or None."""
        return None

    def item_positions(self) -> Array:
        """Vectors whose cosines say which items are alike."""
        return self.item_factors

    @property
    def folds_in_items(self) -> bool:
        """Whether scores approximate the liked matrix, so that a column of it gives an item's factors."""
        return True

    def variant(self, settings: Any) -> Self:
        """The model for other settings with the same `fit_key`, without training."""
        return replace(self, settings=settings)

    @property
    def popularity(self) -> Array:
        """Each item's score in the list for visitors about whom nothing is known."""
        return self.data.item_counts

    @property
    def predicts_ratings(self) -> bool:
        """Whether `predict_at` gives ratings on the source's scale."""
        return False

    def predict_at(self, users: Array, items: Array) -> Array:
        """The score of each pair of positions."""
        return pair_products(self.user_factors, self.item_factors, users, items)

    def without_users(self, users: Array) -> Self:
        """With nothing that was learned about these users alone. Blanking them in `data` is left to the caller."""
        return self

    # What a refresh must compare. Stored fingerprints hash these inputs in order, so the order is a format.

    def user_inputs(self) -> list[Matrix]:
        """All that scores take from a user's events, as matrices with a row for each user. Call it on a partition."""
        liked = self.data.liked
        if not self.settings.fade_days:
            return [liked]
        seconds = self.data.liked_at // 10**6
        return [liked, with_values(liked, seconds % _EXACT_IN_FLOAT32)]

    def item_inputs(self) -> list[Matrix]:
        """What lists take from an item besides its side of the `Scores`, as matrices with a row for each item."""
        return [] if self.similar_items_follow_events else [self.item_trust]

    @property
    def similar_items_follow_events(self) -> bool:
        """Whether items are alike by the users that they share, so that anyone's event can move any item's list."""
        return not self.IS_LATENT

    @property
    def items_can_reorder(self) -> bool:
        """Whether a changed item can alter a user's list without outscoring its last entry."""
        return not self.IS_PERSONAL

    # What follows from that.

    def on(self, data: Dataset) -> Self:
        """The same model over newer data, built with `like=model.data`."""
        old, new = self.data.items.ids, data.items.ids[: len(self.data.items)]
        sides = (self.data.items, data.items), (self.data.users, data.users)
        if not old.cast(new.type).equals(new) or any(len(a.features.owner) != len(b.features.owner) for a, b in sides):
            raise InputError("This data has other items or feature columns. Build it with `like=model.data`.")
        self.settle()
        settings = self.settings
        view = data.viewed(settings.transform, settings.feature_weights, settings.supplied_similarity)
        return replace(self, data=view)

    def settle(self) -> None:
        """Derive all that must stay as it was at training when the events change."""
        _ = (
            self.boost,
            self.item_trust,
            self.ridge_start.item_design,
            self.user_design,
            self._typical_history(),
            self._user_inverse(),
        )
        self._items_at_training()
        if self.settings.cold_start == "ridge":
            _ = self.ridge_start.item_map(), self.ridge_start.user_map()

    @cached_property
    def user_factors(self) -> Matrix:
        """users x k: from events, else from features, else zero."""
        users = np.arange(len(self.data.users))
        factors = self.history_factors(users)
        cold = np.flatnonzero(row_lengths(factors) == 0)
        mapped = self.feature_scores(cold)
        if mapped is not None and mapped.terms[0][1] is self.item_factors and not sp.issparse(factors):
            factors[cold] = dense(mapped.terms[0][0])
        return factors

    @cached_property
    def is_trained(self) -> Array:
        return np.pad(row_lengths(self.factors) > 0, (0, len(self.data.items) - self.factors.shape[0]))

    @cached_property
    def item_factors(self) -> Matrix:
        """items x k: as trained, else from features, else zero."""
        factors = resized(self.factors, len(self.data.items))
        if sp.issparse(factors) or not self.is_trained.any() or self.is_trained.all():
            return factors
        cold = np.flatnonzero(~self.is_trained & (row_counts(self.ridge_start.item_design) > 0))
        # A guess must not outshout the items that people really chose.
        ceiling = np.quantile(row_lengths(factors)[self.is_trained], 0.9)
        factors = factors.copy(order="K")
        for items, guess in ((cold, self.cold_items(cold)), self._late_items()):
            if guess is not None:
                guess = scale_rows(guess, ceiling / np.maximum(row_lengths(guess), ceiling))
                stronger = row_lengths(guess) > row_lengths(factors[items])
                factors[items[stronger]] = guess[stronger]
        return factors

    @cached_property
    def boost(self) -> Array | None:
        if not self.settings.trend:
            return None
        trend = self.keep("trend", ("trend_days",), lambda: recency.trend(self.data, self.settings.trend_days))
        return np.pad(trend, (0, len(self.data.items) - len(trend)), constant_values=1) ** np.float32(
            self.settings.trend
        )

    @cached_property
    def item_trust(self) -> Array:
        """From 0 to 1: a few events give an item a noisy direction. With factors, it stays as trained, as they do."""
        counts = self.data.item_counts
        if self.IS_LATENT and counts.any():
            at_training = self.keep("item counts", (), lambda: self.data.item_counts)
            counts = np.pad(at_training, (0, len(counts) - len(at_training)))
        return np.sqrt(counts / (counts + 5)).astype(np.float32)

    def faded(self, liked: Sparse, users: Array) -> Sparse:
        """The users' rows of a matrix with the pattern of `data.liked`, older entries weighing less."""
        rows = rows_of(liked, users)
        if not self.settings.fade_days:
            return rows
        places = np.repeat(liked.indptr[users] - rows.indptr[:-1], row_counts(rows)) + np.arange(rows.nnz)
        return recency.faded(rows, self.data.liked_at[places], self.settings.fade_days)

    def history(self, users: Array) -> Sparse:
        return resized(self.faded(self.data.liked, users), len(users), self.factors.shape[0])

    def history_factors(self, users: Array) -> Matrix:
        with serial_blas():
            return stacked(map_partitions(self, lambda model, own: model.fold_in(own, model.history(own)), users))

    def scores(self, users: Array) -> Scores:
        """users x items, from their events. A user with none that the model knows has a zero row."""
        scores = Scores.of(self.history_factors(users), self.item_factors, self.boost)
        if self.settings.attribute_events and (attributes := self.feature_scores(users)) is not None:
            scores = scores.plus(attributes, scores.known(0) * self.settings.attribute_events / self._typical_history())
        return scores

    def feature_scores(self, users: Array) -> Scores | None:
        """users x items, from their features alone."""
        features = self.data.users.features
        with serial_blas():
            if self.settings.cold_start == "ridge":
                scores = self.ridge_start.user_scores(users)
                return scores and scores.boosted(self.boost)
            if (mapped := self.paper_users(features, users) if features.matrix.nnz else None) is None:
                return None
        return Scores.of(scale_rows(mapped, features.described[users]), self.item_factors, self.boost)

    def audience_scores(self, items: Array) -> Scores:
        """items x users."""
        by_ridge = self.settings.cold_start == "ridge" and not self.data.item_counts[items].any()
        return self.ridge_start.audience_scores(items) if by_ridge else self.paper_audiences(items)

    def cold_items(self, items: Array) -> Matrix | None:
        """Factors from features alone."""
        if not len(items):
            return None
        with serial_blas():
            if self.settings.cold_start == "ridge":
                return self.ridge_start.item_factors(items)
            return self.paper_items(self.data.items.features, items)

    @cached_property
    def ridge_start(self) -> RidgeStart:
        return RidgeStart(self)

    @cached_property
    def user_design(self) -> Sparse:
        return self.ridge_start.design("users", self.data.users)

    def piece(self, users: slice, frames: Frames) -> dict[str, Any]:
        return {"data": frames(self.data), "user_design": self.user_design[users]}

    def with_piece(self, piece: dict[str, Any]) -> Self:
        """It keeps what has been derived for the items."""
        out = copy(self)
        for name in ("ridge_start", "user_factors"):
            vars(out).pop(name, None)
        vars(out).update(piece)
        return out

    def recommend(self, n: int = 10, users: Iterable[Any] | None = None, repeat_items: bool = False) -> pd.DataFrame:
        """user_id, position, item_id, score and source, for `users` or for everyone."""
        from ..recommend.tables import recommendations_frame

        return recommendations_frame(self, n, users, repeat_items)

    def similar_items(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        from ..recommend.tables import similar_items_frame

        return similar_items_frame(self, n, items)

    def audiences(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        """The users most likely to want `items`, or each item with no events."""
        from ..recommend.tables import audiences_frame

        return audiences_frame(self, n, items)

    def save(self, path: str | Path) -> None:
        """One .npz file, with the data, so that `load` gives a model that recommends the same."""
        storage.save(path, self)

    def require_finite(self) -> None:
        for value in (getattr(self, member.name) for member in fields(self)):
            if isinstance(value, np.ndarray) and not np.isfinite(value).all():
                raise DivergedError(f"The fit of {self.settings.describe()} diverged. Raise its regularization.")

    def keep(self, name: str, depends_on: Iterable[str], make: Callable[[], T]) -> T:
        """make(), once for each value of the named settings. It is saved with the model."""
        key = f"{name} {[getattr(self.settings, setting, None) for setting in depends_on]}"
        if key not in self.kept:
            with serial_blas():
                self.kept[key] = make()
        return self.kept[key]

    def _typical_history(self) -> float:
        counts = self.data.user_counts
        return self.keep("typical history", (), lambda: float(counts.sum() / max(np.count_nonzero(counts), 1)))

    def _items_at_training(self) -> Array:
        return self.keep("items with events", (), lambda: np.flatnonzero(self.data.item_counts))

    def _user_inverse(self) -> Array | None:
        """(A'A)^-1 for user factors A, estimated from a sample."""

        def make() -> Array:
            active = np.flatnonzero(self.data.user_counts)
            sample = self.history_factors(active[:: 1 + len(active) // 20_000]).astype(np.float64)
            return np.linalg.pinv(sample.T @ sample * len(active) / len(sample), 1e-6, True).astype(np.float32)

        return self.keep("user inverse", ("rank", "fade_days"), make) if self.IS_LATENT else None

    def _late_items(self) -> tuple[Array, Array | None]:
        """Items whose first events came after training, and their factors by least squares on their users'."""
        late = np.setdiff1d(np.flatnonzero(self.data.item_counts), self._items_at_training(), assume_unique=True)
        if not len(late) or not self.folds_in_items or (inverse := self._user_inverse()) is None:
            return late, None
        with serial_blas():
            return late, sum(
                map_partitions(self, Fitted._summed_users, np.arange(len(self.data.users)), late)
            ) @ inverse

    def _summed_users(self, users: Array, items: Array) -> Array:
        columns = rows_of(self.data.liked, users)[:, items]
        having = np.flatnonzero(row_counts(columns))
        return product(csr(columns[having].T), self.history_factors(users[having]))
