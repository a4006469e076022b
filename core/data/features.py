"""Side features as one sparse matrix. Categories and tags are 0/1; the other kinds have rows of unit length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError, suggestion
from ..linalg.matrices import Array, Sparse, column_counts, csr, entries_where, row_counts, rows_of, scale_columns
from ..settings import Feature
from ..storage import storable
from .parsing.columns import Column

storable(Feature)


@storable
@dataclass(frozen=True, eq=False)
class Encoder:
    """What encoding learned about one feature, so that later rows get the same columns."""

    name: str
    vocabulary: Column | None = None
    levels: Array | None = None  # a word's IDF, or a number's quantiles
    width: int = 0  # before `projection`
    projection: Array | None = None  # width x components
    character_pairs: bool = False  # whether text with no spaces is split; 0.1.0 learned each run of it as one word


@storable
@dataclass(frozen=True, eq=False)
class Features:
    """A feature, such as `brand`, has a run of the matrix's columns."""

    matrix: Sparse  # rows x columns
    names: tuple[str, ...]
    owner: Array  # for each column, its feature's place in `names`
    missing: Sparse  # rows x features: where the value is unknown, which differs from an absent tag
    encoders: tuple[Encoder, ...] = ()

    @classmethod
    def from_matrix(cls, matrix: Any, rows: int) -> Features:
        """Values as given; NaN is missing."""
        matrix = csr((rows, 0)) if matrix is None else csr(matrix.copy())
        if matrix.shape[0] != rows or np.isinf(matrix.data).any():
            raise InputError(f"Features must be finite or NaN, in {rows:,} rows; these have {matrix.shape[0]:,} rows.")
        # A feature is missing as a whole, so each column with a gap becomes a feature, and the rest are feature 0.
        gaps = entries_where(matrix, np.isnan(matrix.data))
        columns_with_gaps = np.flatnonzero(column_counts(gaps))
        owner = np.zeros(matrix.shape[1], np.int32)
        owner[columns_with_gaps] = 1 + np.arange(len(columns_with_gaps))
        names = ()
        if matrix.shape[1]:
            names = ("features", *(f"column {column}" for column in columns_with_gaps))
        missing = csr((np.ones(gaps.nnz), owner[gaps.indices], gaps.indptr), (rows, len(names)))
        return cls(entries_where(matrix, np.nan_to_num(matrix.data) != 0), names, owner, missing)

    @property
    def described(self) -> Array:
        """Which rows have any feature."""
        return row_counts(self.matrix) > 0

    @property
    def observed(self) -> int:
        """The number of cells that are not missing."""
        widths = np.bincount(self.owner, minlength=len(self.names))
        return int(self.matrix.shape[0] * widths.sum() - column_counts(self.missing) @ widths)

    @cached_property
    def across(self) -> Sparse:
        """The transpose: columns x rows."""
        return csr(self.matrix.T)

    def take(self, rows: Array) -> Features:
        return replace(self, matrix=rows_of(self.matrix, rows), missing=rows_of(self.missing, rows))

    def weighted(self, weights: Mapping[str, float]) -> Features:
        """With each named feature's columns multiplied by its weight."""
        factors = np.array([weights.get(name, 1.0) for name in self.names], np.float32)
        if np.all(factors == 1):
            return self
        matrix = scale_columns(self.matrix, factors[self.owner])
        return replace(self, matrix=entries_where(matrix, matrix.data != 0))

    def column_label(self, column: int) -> str:
        """Such as `brand: acme`."""
        feature = self.owner[column]
        encoder = self.encoders[feature] if self.encoders else None
        if encoder is None or encoder.vocabulary is None or encoder.projection is not None:
            return self.names[feature]
        first_column = np.argmax(self.owner == feature)
        token = encoder.vocabulary[int(column - first_column)].as_py()
        return f"{encoder.name}: {token}"


def require_known(weights: Mapping[str, float], names: Sequence[str]) -> None:
    for name in weights:
        if name not in names:
            raise InputError(
                f"feature_weights names '{name}', which is not a feature in use. {suggestion(name, names)}"
            )


def idf(matrix: Sparse) -> Array:
    """Each column's smoothed inverse document frequency. An empty row is not a document."""
    documents = np.count_nonzero(row_counts(matrix))
    return 1 + np.log((1 + documents) / (1 + column_counts(matrix)))
