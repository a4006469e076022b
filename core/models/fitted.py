"""What every fitted model can do, given its item factors and a way to turn a history into user factors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .. import cold_start, recency, storage
from ..data.dataset import Dataset
from ..data.features import Features
from ..errors import DivergedError, InputError
from ..kernels.products import strongest_entries
from ..linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    csr,
    dense,
    padded,
    parts,
    product,
    resized,
    row_counts,
    row_lengths,
    rows_of,
    scale_rows,
    unit_rows,
    with_values,
)
from ..linalg.ridge import Ridge
from ..ranking import Scores
from ..resources import balanced, parallel, require_memory, serial_blas

T = TypeVar("T")
_RIDGE = ("rank", "cold_start", "ridge", "idf")


@dataclass(frozen=True, eq=False)
class Fitted:
    """Scores are user factors times item factors; either may be sparse.

    User factors are never stored: they follow from the history in `data`, so `on` folds in newer events.
    """

    IS_LATENT: ClassVar[bool] = True  # users and items share a compact space of tastes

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

    @property
    def folds_in_items(self) -> bool:
        """Whether scores approximate the liked matrix, so that a column of it gives an item's factors."""
        return True

    def variant(self, settings: Any) -> Self:
        """The model for other settings with the same `fit_key`, without training."""
        return replace(self, settings=settings)

    # What follows from that.

    def on(self, data: Dataset) -> Self:
        """The same model over newer data, built with `like=model.data`."""
        old, new = self.data.items.ids, data.items.ids[: len(self.data.items)]
        sides = (self.data.items, data.items), (self.data.users, data.users)
        if not old.cast(new.type).equals(new) or any(len(a.features.owner) != len(b.features.owner) for a, b in sides):
            raise InputError("This data has other items or feature columns. Build it with `like=model.data`.")
        self.settle()
        return replace(self, data=data.viewed(self.settings.transform, self.settings.feature_weights))

    def settle(self) -> None:
        """Derive all that must stay as it was at training when the events change."""
        _ = self.boost, self._item_map(), self._user_map(), self._typical_history(), self._user_inverse()
        self._keep("had events", (), lambda: self.data.item_counts > 0)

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
        cold = np.flatnonzero(~self.is_trained & (row_counts(self._design("items")) > 0))
        if sp.issparse(factors) or not self.is_trained.any() or self.is_trained.all():
            return factors
        # A guess must not outshout the items that people really chose.
        ceiling = np.quantile(row_lengths(factors)[self.is_trained], 0.9)
        factors = factors.copy(order="K")
        with serial_blas():
            for items, guess in ((cold, self.cold_items(cold) if len(cold) else None), self._late_items()):
                if guess is not None:
                    guess = scale_rows(guess, ceiling / np.maximum(row_lengths(guess), ceiling))
                    stronger = row_lengths(guess) > row_lengths(factors[items])
                    factors[items[stronger]] = guess[stronger]
        return factors

    @cached_property
    def boost(self) -> Array | None:
        if not self.settings.trend:
            return None
        trend = self._keep("trend", ("trend_days",), lambda: recency.trend(self.data, self.settings.trend_days))
        padding = len(self.data.items) + 1 - len(trend)  # the last value is that of an item with no events
        return np.pad(trend, (0, padding), mode="edge")[:-1] ** np.float32(self.settings.trend)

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
            return self.fold_in(users, self.history(users))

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
            if self.settings.cold_start == "paper":
                mapped = self.paper_users(features, users) if features.matrix.nnz else None
                if mapped is None:
                    return None
                return Scores.of(scale_rows(mapped, features.described[users]), self.item_factors, self.boost)
            if (mapping := self._user_map()) is None:
                return None
            design = self._design("users")[users]
            if self.IS_LATENT:
                return Scores.of(product(design, mapping), self.item_factors, self.boost)
            by_item = resized(mapping.T, len(self.data.items))
            return Scores.of(dense(design) if design.shape[1] <= 128 else design, by_item, self.boost)

    def audience_scores(self, items: Array) -> Scores:
        """items x users."""
        if self.settings.cold_start == "paper" or self.data.item_counts[items].any():
            return self.paper_audiences(items)
        known, ridge = self._audience_ridge
        with serial_blas():
            return Scores.of(ridge.mixes(self._design("items")[items]).T, self._audience_history[:, known])

    def reasons(self, users: Array, lists: Array) -> Array:
        """For each listed item, the item in the user's history that adds most to its score, or -1."""
        out, sources = np.full(lists.shape, -1, np.int32), self.event_factors()
        if sources is None:
            return out
        targets = padded(self.item_factors) if self.IS_LATENT else np.empty((0, 0), np.float32)
        sources = padded(sources) if self.IS_LATENT else np.ascontiguousarray(sources)
        indptr, indices, data = parts(self.history(users))

        def find(rows: slice) -> None:
            strongest_entries(
                indptr[rows.start : rows.stop + 1], indices, data, sources, targets, lists[rows], out[rows]
            )

        parallel(find, balanced(indptr, 64 * lists.shape[1]))
        return out

    def similarity_scores(self, items: Array) -> list[Scores]:
        """items x items, in tiers: by behaviour among trained items, then by features."""
        content = cold_start.content(self._design("items"))
        by_features = Scores.of(content[items], content)
        counts = self.data.item_counts
        trust = np.sqrt(counts / (counts + 5)).astype(np.float32)  # a few events give a noisy direction
        if not self.IS_LATENT:
            columns = unit_rows(csr(self.data.liked.T))
            return [Scores.of(columns[items], columns, trust), by_features]
        positions = unit_rows(self.item_positions())
        trained = scale_rows(positions, self.is_trained)
        return [
            Scores.of(trained[items], trained, trust),
            by_features.plus(Scores.of(positions[items], positions), 0.25),
        ]

    def item_positions(self) -> Array:
        """Vectors whose cosines say which items are alike."""
        return self.item_factors

    def recommend(self, n: int = 10, users: Iterable[Any] | None = None, repeat_items: bool = False) -> pd.DataFrame:
        """user_id, position, item_id, score and source, for `users` or for everyone."""
        from ..tables import recommendations_frame

        return recommendations_frame(self, n, users, repeat_items)

    def similar_items(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        from ..tables import similar_items_frame

        return similar_items_frame(self, n, items)

    def audiences(self, n: int = 10, items: Iterable[Any] | None = None) -> pd.DataFrame:
        """The users most likely to want `items`, or each item with no events."""
        from ..tables import audiences_frame

        return audiences_frame(self, n, items)

    def save(self, path: str | Path) -> None:
        """One .npz file, with the data, so that `load` gives a model that recommends the same."""
        storage.save(path, self)

    def require_finite(self) -> None:
        for value in (getattr(self, member.name) for member in fields(self)):
            if isinstance(value, np.ndarray) and not np.isfinite(value).all():
                raise DivergedError(f"The fit of {self.settings.describe()} diverged. Raise its regularization.")

    def _keep(self, name: str, depends_on: Iterable[str], make: Callable[[], T]) -> T:
        key = f"{name} {[getattr(self.settings, setting, None) for setting in depends_on]}"
        if key not in self.kept:
            with serial_blas():
                self.kept[key] = make()
        return self.kept[key]

    def _typical_history(self) -> float:
        counts = self.data.user_counts
        return self._keep("typical history", (), lambda: float(counts.sum() / max(np.count_nonzero(counts), 1)))

    @cached_property
    def _designs(self) -> dict[str, Sparse]:
        return {}

    def _design(self, role: str) -> Sparse:
        if role not in self._designs:
            side = getattr(self.data, role)
            weights = self._keep(
                f"{role} weights", ("idf",), lambda: cold_start.column_weights(side, self.settings.idf)
            )
            linkable = self._keep(f"{role} linked", (), lambda: 0 if side.links is None else len(side))
            self._designs[role] = cold_start.design(side, weights, linkable)
        return self._designs[role]

    def _ridge(self, role: str, known: Array) -> tuple[Array, Ridge]:
        design = self._design(role)
        rows = np.flatnonzero(known & (row_counts(design) > 0))
        return rows, Ridge(design[rows], self.settings.ridge)

    @cached_property
    def _audience_ridge(self) -> tuple[Array, Ridge]:
        return self._ridge("items", self.data.item_counts > 0)

    @cached_property
    def _audience_history(self) -> Sparse:
        data, days = self.data, self.settings.fade_days
        liked = (
            recency.faded(data.liked, data.liked_at, days, data.timeline[0]) if days and data.timeline else data.liked
        )
        return cold_start.audience_shares(liked, data.item_counts, self.settings.audience_scaling)

    def _item_map(self) -> Array | None:
        if self.settings.cold_start == "paper" or sp.issparse(self.factors) or not self._design("items").nnz:
            return None
        if self._design("items").shape[1] * self.factors.shape[1] > 2**25:
            return None  # too large to keep; `cold_items` mixes the known items instead

        def make() -> Array:
            known, ridge = self._ridge("items", self.is_trained)
            return ridge.coefficients(self.factors[known])

        return self._keep("item map", _RIDGE, make)

    def _user_inverse(self) -> Array | None:
        """(A'A)^-1 for user factors A, estimated from a sample."""

        def make() -> Array:
            active = np.flatnonzero(self.data.user_counts)
            sample = self.history_factors(active[:: 1 + len(active) // 20_000]).astype(np.float64)
            return np.linalg.pinv(sample.T @ sample * len(active) / len(sample), 1e-6, True).astype(np.float32)

        return None if not self.IS_LATENT else self._keep("user inverse", ("rank", "fade_days"), make)

    def _late_items(self) -> tuple[Array, Array | None]:
        """Items whose first events came after training, and their factors by least squares on their users'."""
        had_events = self.kept.get("had events []")
        late = np.empty(0, int)
        if had_events is not None:
            late = np.setdiff1d(np.flatnonzero(self.data.item_counts), np.flatnonzero(had_events))
        if not len(late) or not self.folds_in_items or (inverse := self._user_inverse()) is None:
            return late, None
        columns = self.data.liked[:, late]
        users = np.flatnonzero(row_counts(columns))
        return late, product(csr(columns[users].T), self.history_factors(users)) @ inverse

    def cold_items(self, items: Array) -> Matrix | None:
        if self.settings.cold_start == "paper":
            return self.paper_items(self.data.items.features, items)
        if sp.issparse(self.factors):
            return None
        if (mapping := self._item_map()) is not None:
            return product(self._design("items")[items], mapping)
        known, ridge = self._ridge("items", self.is_trained)
        batches = np.array_split(items, 1 + len(items) * len(known) // 2**25)
        targets = self.factors[known]
        return np.vstack([product(ridge.mixes(self._design("items")[part]).T, targets) for part in batches])

    def _user_map(self) -> Array | None:
        if self.settings.cold_start == "paper" or not self._design("users").nnz:
            return None

        def make() -> Array:
            known, ridge = self._ridge("users", self.data.user_counts > 0)
            if self.IS_LATENT:
                return ridge.coefficients(self.history_factors(known))
            cells = self._design("users").shape[1] * len(self.data.items)
            require_memory(12.0 * cells, "A map from user features to items", "Use a factor model or fewer features")
            liked = self.data.liked[known]
            return ridge.coefficients(with_values(liked, np.ones(liked.nnz)))

        return self._keep("user map", (*_RIDGE, "fade_days"), make)
