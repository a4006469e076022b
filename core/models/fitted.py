"""Scores for any user or item, derived from a model's item factors and its way to turn a history into user factors."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import scipy.sparse as sp

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.partitioned import DatasetOf, Frame, FrameOf, map_partitions
from ..distributed.row_blocks import stacked
from ..errors import DivergedError, InputError
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    are_all,
    csr,
    dense,
    product,
    resized,
    row_counts,
    row_lengths,
    rows_of,
    scale_rows,
)
from ..ranking.scores import Scores, combined_boosts
from ..ranking.top_n import AnyScores
from ..resources import serial_blas
from . import recency
from .approval import approval
from .cold_start import RidgeStart
from .interface import FittedInterface

_CEILING_SHARE = 0.9  # guessed factors are no longer than those of this share of the trained items
_TRUST_EVENTS = 5  # an item with so many users has a trust of sqrt(1/2)
_INVERSE_SAMPLE = 20_000  # users
_NO_FEATURES = csr((1, 0))


class item_property[T](cached_property[T]):
    """A cached property that says nothing of users, so that a copy `for_users` takes it from its original."""

    def __get__(self, model: Any, owner: Any = None) -> T:  # pyright: ignore[reportIncompatibleMethodOverride]
        if model is None or model.original is None:
            return cast(T, super().__get__(model, owner))
        name = str(self.attrname)
        return vars(model).setdefault(name, getattr(model.original, name))


@dataclass(frozen=True, eq=False)
class ModelPiece:
    """What a model holds about one range of users."""

    frame: Frame
    user_design: Sparse
    arrays: dict[str, Array]  # its PER_USER fields


@dataclass(frozen=True, eq=False)
class Fitted(FittedInterface):
    """Subclass this one. User factors follow from the history in `data`, so `on` folds in newer events."""

    # A partition cannot work these two out, so its copy of the model is given those of the whole.
    given_item_factors: Matrix | None = field(default=None, kw_only=True, repr=False, metadata={"stored": False})
    given_user_design: Sparse | None = field(default=None, kw_only=True, repr=False, metadata={"stored": False})
    # The model that it is a copy of, for other users of the same items. See `item_property`.
    original: Fitted | None = field(default=None, kw_only=True, repr=False, metadata={"stored": False})

    def require_finite(self) -> None:
        for member in fields(self):
            value = getattr(self, member.name)
            is_stored = member.metadata.get("stored", True)
            if is_stored and isinstance(value, np.ndarray) and not np.isfinite(value).all():
                raise DivergedError(f"The fit of {self.settings.describe()} diverged. Raise its regularization.")

    def by_cohort(self) -> tuple[Fitted, Fitted, Fitted]:
        """The models for users with a history, for new users and for new items. Only a choice of models has others."""
        return self, self, self

    # Newer data.

    def on(self, data: AnyDataset) -> Self:
        """The same model over newer data, built with `like=model.data`."""
        if not _extends(data, self.data):
            raise InputError("This data has other items or feature columns. Build it with `like=model.data`.")
        self.settle()
        settings = self.settings
        return self.with_data(data.viewed(settings.transform, settings.feature_weights, settings.supplied_similarity))

    def with_data(self, data: AnyDataset) -> Self:
        """With `data` as it is. A model that holds something true only of its old events drops that here."""
        return replace(self, data=data)

    def for_users(self, data: Dataset) -> Self:
        """Over other users' events with the same items. All that it has worked out about those is shared."""
        return replace(self.with_data(data), original=self)

    def for_stranger(self, data: Dataset) -> Self:
        """Likewise, for one user who has no features, and of whom training learned nothing."""
        model = self.with_data(data)
        blank = {name: np.zeros_like(rows[:1]) for name, rows in model.per_user_arrays().items()}
        return replace(model, original=self, given_user_design=_NO_FEATURES, **blank)

    def settle(self) -> None:
        """Remember all that must stay as it was at training when the events change."""
        self._trend()
        self._approval()
        self._counts_to_trust()
        self._typical_history()
        self._user_inverse()
        self._items_at_training()
        self.ridge_start.settle()

    # Users.

    @cached_property
    def user_factors(self) -> Matrix:
        """users x k: from events, else from features, else zero."""
        factors = self.history_factors(np.arange(len(self.data.users)))
        cold = np.flatnonzero(row_lengths(factors) == 0)
        by_features = self.feature_scores(cold)
        if by_features is not None and not sp.issparse(factors):
            user_side, item_side = by_features.terms[0]
            if item_side is self.item_factors:  # else the features were mapped straight to items
                factors[cold] = dense(user_side)
        return factors

    def data_of(self, users: Array) -> Dataset:
        """Only these users, and their events."""
        data = self.local_data
        return data if are_all(users, len(data.users)) else data.of_users(users)

    def history_factors(self, users: Array) -> Matrix:
        """Factors from events alone, for rising `users`."""
        with serial_blas():
            return stacked(map_partitions(self, Fitted._folded_in, users))

    def _folded_in(self, users: Array) -> Matrix:
        return self.fold_in(users, self.history(users))

    def history(self, users: Array) -> Sparse:
        """users x the items at training: what they liked, faded by age."""
        return resized(self.faded(self.local_data.liked, users), len(users), self.factors.shape[0])

    def faded(self, liked: Sparse, users: Array) -> Sparse:
        """The users' rows of a matrix with the pattern of `data.liked`, older entries weighing less."""
        rows = rows_of(liked, users)
        if not self.settings.fade_days:
            return rows
        shifts = liked.indptr[users] - rows.indptr[:-1]  # from an entry's place in `rows` to its place in `liked`
        places = np.repeat(shifts, row_counts(rows)) + np.arange(rows.nnz)
        return recency.faded(rows, self.local_data.liked_at[places], self.settings.fade_days)

    def _typical_history(self) -> float:
        return self.remember("typical history", (), lambda: self.data.mean_history)

    # Items.

    @item_property
    def is_trained(self) -> Array:
        """For each item."""
        return np.pad(row_lengths(self.factors) > 0, (0, len(self.data.items) - self.factors.shape[0]))

    @item_property
    def item_factors(self) -> Matrix:
        """items x k: as trained, else the longer of the guesses from features and from late events, else zero."""
        if self.given_item_factors is not None:
            return self.given_item_factors
        factors = resized(self.factors, len(self.data.items))
        if sp.issparse(factors):
            return self.with_new_items(factors)
        if not self.is_trained.any() or self.is_trained.all():
            return factors
        cold = np.flatnonzero(~self.is_trained & (row_counts(self.ridge_start.item_design) > 0))
        late = np.setdiff1d(np.flatnonzero(self.data.item_counts), self._items_at_training(), assume_unique=True)
        # A guess must not outshout the items that people really chose.
        ceiling = np.quantile(row_lengths(factors)[self.is_trained], _CEILING_SHARE)
        factors = factors.copy(order="K")
        for items, guess in ((cold, self.cold_items(cold)), (late, self._late_items(late))):
            if guess is not None:
                guess = scale_rows(guess, ceiling / np.maximum(row_lengths(guess), ceiling))
                is_longer = row_lengths(guess) > row_lengths(factors[items])
                factors[items[is_longer]] = guess[is_longer]
        return factors

    def cold_items(self, items: Array) -> Matrix | None:
        """Factors from features alone."""
        if not len(items):
            return None
        with serial_blas():
            if self.settings.cold_start == "ridge":
                return self.ridge_start.item_factors(items)
            return self.paper_items(self.data.items.features, items)

    def _late_items(self, items: Array) -> Array | None:
        """Factors for items whose first events came after training: R' A (A'A)^-1, for user factors A."""
        if not len(items) or not self.folds_in_items:
            return None
        inverse = self._user_inverse()
        if inverse is None:
            return None
        with serial_blas():
            sums = map_partitions(self, Fitted._summed_user_factors, np.arange(len(self.data.users)), items)
            return sum(sums) @ inverse

    def _summed_user_factors(self, users: Array, items: Array) -> Array:
        """R' A, for these rows and columns of R."""
        columns = rows_of(self.local_data.liked, users)[:, items]
        likers = np.flatnonzero(row_counts(columns))
        return product(csr(columns[likers].T), self.history_factors(users[likers]))

    def _user_inverse(self) -> Array | None:
        """(A'A)^-1, estimated from a sample of the users."""

        def make() -> Array:
            active = np.flatnonzero(self.data.user_counts)
            sample = self.history_factors(active[:: 1 + len(active) // _INVERSE_SAMPLE]).astype(np.float64)
            gram = sample.T @ sample * len(active) / len(sample)
            return np.linalg.pinv(gram, rcond=1e-6, hermitian=True).astype(np.float32)

        return self.remember("user inverse", ("rank", "fade_days"), make) if self.IS_LATENT else None

    def _items_at_training(self) -> Array:
        return self.remember("items with events", (), lambda: np.flatnonzero(self.data.item_counts))

    @item_property
    def boost(self) -> Array | None:
        """What each item's positive scores are multiplied by: for its trend and its ratings, both at training."""
        boost = None
        for base, power in ((self._trend(), self.settings.trend), (self._approval(), self.settings.low_ratings)):
            if base is not None:
                padded = np.pad(base, (0, len(self.data.items) - len(base)), constant_values=1)
                boost = combined_boosts(boost, padded ** np.float32(power))
        return boost

    def _approval(self) -> Array | None:
        if not self.settings.low_ratings or not self.data.is_ratings:
            return None
        return self.remember("approval", (), lambda: approval(self.data))

    def _trend(self) -> Array | None:
        if not self.settings.trend:
            return None
        return self.remember("trend", ("trend_days",), lambda: recency.trend(self.data, self.settings.trend_days))

    @item_property
    def item_trust(self) -> Array:
        """From 0 to 1. It discounts an item in lists of similar items, since a few events give a noisy direction."""
        counts = self._counts_to_trust()
        return np.sqrt(counts / (counts + _TRUST_EVENTS)).astype(np.float32)

    def _counts_to_trust(self) -> Array:
        """Where similar items come from factors, the counts stay as at training, as the factors do."""
        counts = self.data.item_counts
        if self.similar_items_follow_events or not counts.any():
            return counts
        at_training = self.remember("item counts", (), lambda: counts)
        return np.pad(at_training, (0, len(counts) - len(at_training)))

    # Scores.

    def scores(self, users: Array) -> AnyScores:
        """users x items, from their events. A user with none that the model knows has a zero row."""
        scores = Scores.of(self.history_factors(users), self.item_factors, self.boost)
        attributes = self.feature_scores(users) if self.settings.attribute_events else None
        if attributes is None:
            return scores
        has_history = scores.known(0)
        return scores.plus(attributes, has_history * self.settings.attribute_events / self._typical_history())

    def feature_scores(self, users: Array) -> Scores | None:
        """users x items, from their features alone."""
        features = self.data.users.features
        with serial_blas():
            if self.settings.cold_start == "ridge":
                scores = self.ridge_start.user_scores(users)
                return None if scores is None else scores.boosted(self.boost)
            factors = self.paper_users(features, users) if features.matrix.nnz else None
        if factors is None:
            return None
        return Scores.of(scale_rows(factors, features.described[users]), self.item_factors, self.boost)

    def newcomer_scores(self, users: Array) -> AnyScores | None:
        """users x items, for the lists of those with no history."""
        return self.feature_scores(users)

    def audience_scores(self, items: Array) -> AnyScores:
        """items x users. Either all of the items have users, or none has."""
        by_ridge = self.settings.cold_start == "ridge" and not self.data.item_counts[items].any()
        return self.ridge_start.audience_scores(items) if by_ridge else self.paper_audiences(items)

    @cached_property
    def ridge_start(self) -> RidgeStart:
        return RidgeStart(self)

    @cached_property
    def user_design(self) -> Sparse:
        """The users' features as the ridge cold start sees them."""
        if self.given_user_design is not None:
            return self.given_user_design
        return self.ridge_start.design("users", self.data.users)

    # For `map_partitions`. No model overrides these.

    def ready_to_divide(self) -> Self:
        """Enough for folding users in."""
        return self

    def ready_to_score(self) -> Self:
        """Enough for making lists."""
        self.settle()
        return replace(self, given_item_factors=self.item_factors)

    def piece(self, users: slice, frame_of: FrameOf) -> ModelPiece:
        arrays = {name: rows[users] for name, rows in self.per_user_arrays().items()}
        return ModelPiece(frame_of(self.data), self.user_design[users], arrays)

    def with_piece(self, piece: ModelPiece, dataset_of: DatasetOf) -> Self:
        return replace(self, data=dataset_of(piece.frame), given_user_design=piece.user_design, **piece.arrays)


def _extends(new: AnyDataset, old: AnyDataset) -> bool:
    """Whether `new` has the items of `old` in their places, and as many feature columns on each side."""
    first_ids = new.items.ids[: len(old.items)]
    return (
        old.items.ids.cast(first_ids.type).equals(first_ids)
        and len(new.items.features.owner) == len(old.items.features.owner)
        and len(new.users.features.owner) == len(old.users.features.owner)
    )
