"""EASE (Steck, 2019) with side features (Jeunen et al., 2020): scores are history @ B, where

    P = (R'R + feature_weight F F' + diag(penalty))^-1,    B = -P / diag(P),  with a zero diagonal

B is items x items, so this is for catalogues whose dense matrix fits the memory budget.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import Self

import numpy as np
from pydantic import Field
from scipy.linalg import lapack

from ..data.any_dataset import AnyDataset
from ..errors import DivergedError
from ..kernels.products import add_gram, mirror
from ..linalg.matrices import Array, Sparse, aligned, csr, csr_arrays, row_counts, scale_rows
from ..ranking.scores import Scores
from ..resources import all_blas_threads, balanced, parallel
from ..storage import storable
from .base import Model
from .cold_start import idf_profiles
from .fitted import Fitted, item_property
from .workspace import Workspace

_CELL_BYTES = 9  # fitted to the peak of a fit on 20,000 users x 8,000 items, 500,000 events


@storable
@dataclass(frozen=True, eq=False)
class FittedEase(Fitted):
    """`factors` is B', and a user's factors are their history."""

    IS_LATENT = False

    def fold_in(self, users: Array, history: Sparse) -> Sparse:
        return history

    def item_weights(self) -> Array:
        return self._by_source

    @item_property
    def _by_source(self) -> Array:
        return self.item_factors.T

    def paper_audiences(self, items: Array) -> Scores:
        return Scores.of(self.item_factors[items], self.history(np.arange(len(self.data.users))))


@storable
class Ease(Model):
    """A ridge regression of each item on all the others."""

    kind: str = "ease"
    regularization: float = Field(default=200.0, gt=0)
    """The penalty on B."""
    dropout: float = Field(default=0.0, ge=0)
    """Adds this times an item's own weight in R'R to its penalty, which tames best sellers."""
    feature_weight: float = Field(default=10.0, ge=0)
    """Two items with the same features count as sharing this many users."""
    user_scaling: float = Field(default=0.0, ge=0, le=1)
    """A user counts 1 / (their number of items, relative to the mean)^this."""
    scaling: float = Field(default=0.0, ge=-1, le=1)
    """Scores are divided by the item's number of users^this."""

    def memory(self, data: AnyDataset) -> float:
        return 12.0 * len(data.items) ** 2  # three times the size of B

    def typical_memory(self, data: AnyDataset) -> float:
        return _CELL_BYTES * len(data.items) ** 2

    @property
    def splits_by_rows(self) -> bool:
        return True

    def without_features(self, data: AnyDataset) -> Self:
        return super().without_features(data).but(feature_weight=0.0)

    def learn(self, data: AnyDataset, workspace: Workspace, previous: Fitted | None) -> FittedEase:
        matrix = self._penalized_gram(data)  # this one buffer becomes P, and then B
        _invert(matrix)
        popularity = np.maximum(data.item_counts, 1).astype(np.float32) ** self.scaling
        matrix *= -1 / (matrix.diagonal() * popularity)
        np.fill_diagonal(matrix, 0)
        return FittedEase(self, data, matrix.T)

    def _penalized_gram(self, data: AnyDataset) -> Array:
        """The upper triangle of P^-1."""
        size = len(data.items)
        counts = data.user_counts
        relative_counts = np.maximum(counts, 1) / counts[counts > 0].mean()
        user_weights = relative_counts ** (-self.user_scaling / 2)  # the Gram squares them
        gram = aligned(size, size)
        for users, liked in data.partitions.map(attrgetter("liked")).one_by_one():
            _add_gram(gram, scale_rows(liked, user_weights[users]))
        penalty = self.regularization + self.dropout * gram.diagonal()
        features = data.items.features.matrix
        if self.feature_weight and features.nnz:
            profiles = scale_rows(idf_profiles(features), data.item_counts > 0)
            _add_gram(gram, csr(profiles.T) * np.float32(np.sqrt(self.feature_weight)))
        gram[np.diag_indices(size)] += penalty
        return gram


def _invert(matrix: Array) -> None:
    """In place, by Cholesky: from the upper triangle of a matrix to the whole of its inverse."""
    with all_blas_threads():  # the transpose is in LAPACK's order, so nothing is copied
        _, failed = lapack.spotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            _, failed = lapack.spotri(matrix.T, lower=True, overwrite_c=True)
    if failed:
        raise DivergedError("ease could not invert its matrix. Raise `regularization`.")
    mirror(matrix)


def _add_gram(gram: Array, matrix: Sparse) -> None:
    """Adds matrix' matrix to the upper triangle."""
    transposed = csr(matrix.T)
    by_column = csr_arrays(transposed)
    by_row = csr_arrays(matrix)
    # A column costs the entries of all the rows that it appears in.
    work_before = np.append(0, np.cumsum(row_counts(matrix)[transposed.indices]))[transposed.indptr]
    parallel(lambda rows: add_gram(by_column, by_row, rows.start, rows.stop, gram), balanced(work_before, 16))
