"""Ridge cold start: a newcomer with features x is the mix (X X' + ridge I)^-1 X x of the known rows X."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ..data.dataset import Dataset
from ..data.features import idf
from ..data.side import Side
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
from ..ranking.scores import Scores
from ..resources import blocks, serial_blas
from .interface import FittedInterface
from .recency import faded

MAX_CELLS = 2**25  # of a dense map or block of mixes
_MAP_SETTINGS = ("rank", "ridge", "idf")  # what a map depends on, among the settings that one fit can serve
_DENSE_COLUMNS = 128  # a design this narrow is scored as a dense matrix


def idf_profiles(features: Sparse) -> Sparse:
    """Rows of unit length in which rare values count more, so that their products are cosines."""
    return unit_rows(scale_columns(features, idf(features)))


class RidgeStart:
    """For one fitted model. The model remembers the maps, so that they stay as trained when the data moves on."""

    def __init__(self, model: FittedInterface) -> None:
        self._model = model
        self._data = model.data
        self._settings = model.settings

    def settle(self) -> None:
        """Have the model remember all that depends on the training data."""
        for role, side in (("items", self._data.items), ("users", self._data.users)):
            self._idf(role, side)
            self._link_columns(role, side)
        if self._settings.cold_start == "ridge":
            self.item_map()
            self.user_map()

    @cached_property
    def item_design(self) -> Sparse:
        return self.design("items", self._data.items)

    def design(self, role: str, side: Side) -> Sparse:
        """X: unit-length features and supplied links, then an intercept for the rows that have either."""
        features = side.features.matrix
        if self._settings.idf:
            features = scale_columns(features, self._idf(role, side))
        column_groups = [unit_rows(features)]
        if link_columns := self._link_columns(role, side):
            links = csr((len(side), len(side))) if side.links is None else side.links
            self_links = sp.diags_array((row_counts(links) > 0).astype(np.float32))  # so that linked rows overlap
            column_groups.append(unit_rows(resized(csr(unit_rows(links) + self_links), len(side), link_columns)))
        rows = unit_rows(sparse_hstack(column_groups))
        intercept = (row_counts(rows) > 0)[:, None]
        return sparse_hstack([rows, intercept])

    def _idf(self, role: str, side: Side) -> Array:
        return self._model.remember(f"{role} idf", (), lambda: idf(side.features.matrix))

    def _link_columns(self, role: str, side: Side) -> int:
        """One for each row at training, if there were links then."""
        return self._model.remember(f"{role} linked", (), lambda: 0 if side.links is None else len(side))

    def _regression(self, design: Sparse, is_known: Array) -> tuple[Array, Ridge]:
        """The known rows that have features, and the regression on those."""
        rows = np.flatnonzero(is_known & (row_counts(design) > 0))
        return rows, Ridge(design[rows], self._settings.ridge)

    def item_map(self) -> Array | None:
        """Features to factors; None where mixing the known items for each newcomer is cheaper."""
        model, design = self._model, self.item_design
        if not model.IS_LATENT or not design.nnz or design.shape[1] * model.factors.shape[1] > MAX_CELLS:
            return None

        def make() -> Array:
            known, ridge = self._regression(design, model.is_trained)
            return ridge.coefficients(model.factors[known])

        return model.remember("item map", _MAP_SETTINGS, make)

    def user_map(self) -> Array | None:
        """Features to factors, or if the model is not latent, straight to items where that map is not too large."""
        model, design = self._model, self._model.user_design
        is_too_large = not model.IS_LATENT and design.shape[1] * model.factors.shape[0] > MAX_CELLS
        if is_too_large or not design.nnz:
            return None

        def make() -> Array:
            known, ridge = self._regression(design, self._data.user_counts > 0)
            if model.IS_LATENT:
                return ridge.coefficients(model.history_factors(known))
            if not ridge.by_feature:  # so few users that their events fit anywhere
                return ridge.coefficients(pattern(self._data.of_users(known).liked))
            return ridge.solve(self._data.partitions.total(_moments, own=lambda users: design[users]))

        return model.remember("user map", (*_MAP_SETTINGS, "fade_days"), make)

    def item_factors(self, items: Array) -> Array:
        newcomers = self.item_design[items]
        mapping = self.item_map()
        if mapping is not None:
            return product(newcomers, mapping)
        known, ridge = self._regression(self.item_design, self._model.is_trained)
        known_factors = self._model.factors[known]
        batches = blocks(len(items), MAX_CELLS // max(len(known), 1))
        return np.vstack([product(ridge.mixes(newcomers[batch]).T, known_factors) for batch in batches])

    def user_scores(self, users: Array) -> Scores | None:
        """users x items."""
        mapping = self.user_map()
        if mapping is None:
            return None
        design = self._model.user_design[users]
        if self._model.IS_LATENT:
            return Scores.of(product(design, mapping), self._model.item_factors)
        user_side = dense(design) if design.shape[1] <= _DENSE_COLUMNS else design
        return Scores.of(user_side, resized(mapping.T, len(self._data.items)))

    def audience_scores(self, items: Array) -> Scores:
        """items x users: a new item's audience is its mix of the known items' audiences."""
        ridge, audiences = self._known_audiences
        with serial_blas():
            return Scores.of(ridge.mixes(self.item_design[items]).T, audiences)

    @cached_property
    def _known_audiences(self) -> tuple[Ridge, Sparse]:
        data = self._model.local_data
        liked = data.liked
        if self._settings.fade_days and data.timeline:
            end, _ = data.timeline
            liked = faded(liked, data.liked_at, self._settings.fade_days, end)
        known, ridge = self._regression(self.item_design, data.item_counts > 0)
        # Scaled down by their size, so that best sellers do not set every audience.
        return ridge, scale_columns(liked[:, known], data.item_counts[known] ** -self._settings.audience_scaling)


def _moments(part: Dataset, design: Sparse) -> Array:
    """X' R over one partition's users, with R as 0 or 1."""
    return product(csr(design.T), pattern(part.liked))
