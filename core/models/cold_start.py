"""Ridge cold start: a newcomer with features x is the mix (X X' + ridge I)^-1 X x of the known rows X."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from ..data.dataset import Side
from ..data.features import idf
from ..linalg.matrices import (
    Array,
    Sparse,
    csr,
    dense,
    pattern,
    product,
    resized,
    row_counts,
    scale_columns,
    sparse_hstack,
    unit_rows,
)
from ..linalg.ridge import Ridge
from ..ranking.top_n import Scores
from ..resources import blocks, serial_blas
from .recency import faded

if TYPE_CHECKING:
    from .fitted import Fitted

MAX_CELLS = 2**25  # of a dense map or block of mixes
_SETTINGS = ("rank", "ridge", "idf")


class RidgeStart:
    """For one fitted model. Its maps are kept with the model, so that they stay as trained when the data moves on."""

    def __init__(self, model: "Fitted") -> None:
        self._model, self._data, self._settings = model, model.data, model.settings

    @cached_property
    def item_design(self) -> Sparse:
        return self.design("items", self._data.items)

    def design(self, role: str, side: Side) -> Sparse:
        """X: unit-length features and supplied links, then an intercept for the rows that have either."""
        matrix, keep = side.features.matrix, self._model.keep
        rarity = keep(f"{role} idf", (), lambda: idf(matrix))
        pieces = [unit_rows(scale_columns(matrix, rarity) if self._settings.idf else matrix)]
        if linkable := keep(f"{role} linked", (), lambda: 0 if side.links is None else len(side)):
            links = csr((len(side), len(side))) if side.links is None else side.links
            own = sp.diags_array((row_counts(links) > 0).astype(np.float32))
            pieces.append(unit_rows(resized(csr(unit_rows(links) + own), len(side), linkable)))
        rows = unit_rows(sparse_hstack(pieces))
        return sparse_hstack([rows, (row_counts(rows) > 0)[:, None]])

    def _ridge(self, design: Sparse, known: Array) -> tuple[Array, Ridge]:
        rows = np.flatnonzero(known & (row_counts(design) > 0))
        return rows, Ridge(design[rows], self._settings.ridge)

    def item_map(self) -> Array | None:
        """Features to factors; None where mixing the known items for each newcomer is cheaper."""
        model, design = self._model, self.item_design
        if not model.IS_LATENT or not design.nnz or design.shape[1] * model.factors.shape[1] > MAX_CELLS:
            return None

        def make() -> Array:
            known, ridge = self._ridge(design, model.is_trained)
            return ridge.coefficients(model.factors[known])

        return model.keep("item map", _SETTINGS, make)

    def user_map(self) -> Array | None:
        """Features to factors, or with no compact factors, straight to items if that map is not too large."""
        model, design = self._model, self._model.user_design
        fits = model.IS_LATENT or design.shape[1] * model.factors.shape[0] <= MAX_CELLS

        def make() -> Array:
            known, ridge = self._ridge(design, self._data.user_counts > 0)
            if model.IS_LATENT:
                return ridge.coefficients(model.history_factors(known))
            if not ridge.by_feature:  # so few users that their events fit anywhere
                return ridge.coefficients(pattern(self._data.of_users(known).liked))
            moments = self._data.partitions.total(
                lambda part, own: product(csr(own.T), pattern(part.liked)), own=design.__getitem__
            )
            return ridge.solve(moments)

        return model.keep("user map", (*_SETTINGS, "fade_days"), make) if design.nnz and fits else None

    def item_factors(self, items: Array) -> Array:
        queries = self.item_design[items]
        if (mapping := self.item_map()) is not None:
            return product(queries, mapping)
        known, ridge = self._ridge(self.item_design, self._model.is_trained)
        targets, batches = self._model.factors[known], blocks(len(items), MAX_CELLS // max(len(known), 1))
        return np.vstack([product(ridge.mixes(queries[batch]).T, targets) for batch in batches])

    def user_scores(self, users: Array) -> Scores | None:
        if (mapping := self.user_map()) is None:
            return None
        design = self._model.user_design[users]
        if self._model.IS_LATENT:
            return Scores.of(product(design, mapping), self._model.item_factors)
        return Scores.of(dense(design) if design.shape[1] <= 128 else design, resized(mapping.T, len(self._data.items)))

    def audience_scores(self, items: Array) -> Scores:
        ridge, audiences = self._audiences
        with serial_blas():
            return Scores.of(ridge.mixes(self.item_design[items]).T, audiences)

    @cached_property
    def _audiences(self) -> tuple[Ridge, Sparse]:
        data, days = self._data, self._settings.fade_days
        liked = faded(data.liked, data.liked_at, days, data.timeline[0]) if days and data.timeline else data.liked
        known, ridge = self._ridge(self.item_design, data.item_counts > 0)
        # Scaled down by their size, so that best sellers do not set every audience.
        return ridge, scale_columns(liked[:, known], data.item_counts[known] ** -self._settings.audience_scaling)
