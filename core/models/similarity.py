"""Side similarity S = (1 - alpha) I + alpha Z, and a root N with N N' = S.

Z has a unit diagonal. Its other entries are those of W + F F', where W is an explicit sparse matrix and F a scaled
feature matrix, and either may be absent. So S = (D + alpha W) + alpha F F' with D = I - alpha diag(F F'), and

    N = [chol(D + alpha W), sqrt(alpha) F]

With F absent this is the paper's Cholesky factor; with W absent the first block is diagonal, and no rows x rows
matrix is ever built.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh

from ..data.features import Features
from ..data.side import Side, symmetric_links
from ..errors import InputError
from ..folders import Folder
from ..kernels.neighbours import neighbours
from ..linalg.cholesky import Analysis, cholmod_installed, entry_limit, require_cholmod
from ..linalg.matrices import (
    Sparse,
    column_counts,
    csr,
    csr_arrays,
    entries_where,
    entry_rows,
    row_lengths,
    sparse_hstack,
    unit_rows,
)
from ..ranking.top_n import Ranked, as_entries
from ..resources import blocks, parallel

Measure = Literal["common_neighbours", "cosine", "jaccard"]
Factorization = Literal["auto", "cholesky", "features"]
_MAX_COMPARISONS = 2e11  # pairs of rows that share a feature
_EIGEN_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Recipe:
    measure: Measure = "common_neighbours"
    neighbours: int | None = None
    threshold: float | None = None
    factorization: Factorization = "auto"

    @property
    def is_low_rank(self) -> bool:
        return self.measure != "jaccard" and not self.neighbours and not self.threshold

    def expands(self, side: Side) -> bool:
        """Whether the features become an explicit matrix, judged from sizes alone."""
        entries = side.features.matrix.nnz
        full_factor_is_smaller = len(side) ** 2 / 2 < entries and cholmod_installed()
        return entries > 0 and (
            not self.is_low_rank
            or self.factorization == "cholesky"
            or (self.factorization == "auto" and full_factor_is_smaller)
        )

    def needs_cholmod(self, side: Side) -> bool:
        return self.expands(side) or side.links is not None


class Similarity:
    """Z for one side, from which a root is made for any alpha."""

    def __init__(self, side: Side, recipe: Recipe, folder: Folder | None = None) -> None:
        """`folder` keeps symbolic analyses between runs."""
        if recipe.needs_cholmod(side):
            require_cholmod()
        self.size = len(side)
        self._folder = folder
        self._prepared_roots: dict[float, Sparse | None] = {}
        features = _scaled(side.features.matrix, recipe.measure)
        # Features and supplied links are averaged if there are both.
        share = np.float32(0.5 if features.nnz and side.links is not None else 1.0)
        # A column that only one row has touches nothing but the diagonal.
        shared_columns = np.flatnonzero(column_counts(features) > 1)
        self.low_rank = csr(features[:, shared_columns]) * np.sqrt(share)  # F
        self.explicit = None if side.links is None else side.links * share  # W
        if recipe.expands(side):
            pairs = expanded(side.features, recipe) * share
            self.explicit = csr(pairs if self.explicit is None else pairs + self.explicit)
            self.low_rank = csr((self.size, 0))
        # F F' is positive semidefinite, whether or not it is written out.
        self._always_safe = self.explicit is None or (recipe.is_low_rank and side.links is None)

    @property
    def is_identity(self) -> bool:
        return not self.low_rank.nnz and (self.explicit is None or not self.explicit.nnz)

    @cached_property
    def analysis(self) -> Analysis | None:
        """Of the explicit part's pattern, which serves every alpha."""
        if self.explicit is None or not self.explicit.nnz:
            return None
        return Analysis(self.explicit, self._folder)

    @cached_property
    def safe_alpha(self) -> float:
        """D + alpha W is positive definite below this. Without F it is 1 / (1 - the smallest eigenvalue of Z)."""
        if self._always_safe or self.explicit is None or not self.explicit.nnz:
            return 1.0
        # D + alpha W = I - alpha M, so alpha must stay under 1 / (the largest eigenvalue of M).
        matrix = (sp.diags_array(row_lengths(self.low_rank) ** 2) - self.explicit).astype(np.float64)
        if self.size < 200:  # too small for ARPACK to pay
            largest = np.linalg.eigvalsh(matrix.toarray())[-1]
        else:
            start = np.random.default_rng(0).standard_normal(self.size)
            largest = eigsh(matrix, 1, which="LA", v0=start, tol=_EIGEN_TOLERANCE, return_eigenvectors=False)[0]
        return 1.0 if largest <= 1 + _EIGEN_TOLERANCE else float(1 / largest)

    def allows(self, alpha: float) -> bool:
        return self.safe_alpha == 1 or alpha < self.safe_alpha * (1 - 10 * _EIGEN_TOLERANCE)

    def describe(self) -> str:
        links = []
        if self.explicit is not None:
            links.append(f"{self.explicit.nnz // 2:,} explicit pairs")
        if self.low_rank.nnz:
            links.append(f"{self.low_rank.shape[1]:,} shared features")
        return f"{self.size:,} rows by {' and '.join(links)}" if links else ""

    def prepare_root(self, alpha: float) -> Sparse | None:
        """Make the root ahead of the fit that will ask for it. It is held only until then, since it may be large."""
        self._prepared_roots[alpha] = self.root(alpha)
        return self._prepared_roots[alpha]

    def root(self, alpha: float) -> Sparse | None:
        """For an alpha that it `allows`. None stands for the identity."""
        if alpha in self._prepared_roots:
            return self._prepared_roots.pop(alpha)
        if self.is_identity:
            return None
        diagonal = 1 - alpha * np.minimum(row_lengths(self.low_rank).astype(np.float64) ** 2, 1)
        first = self.analysis.root(alpha, diagonal) if self.analysis else csr(sp.diags_array(np.sqrt(diagonal)))
        if not self.low_rank.nnz:
            return first
        return sparse_hstack([first, self.low_rank * np.float32(np.sqrt(alpha))])


def _scaled(features: Sparse, measure: Measure) -> Sparse:
    if measure == "jaccard" or not features.nnz:
        return features
    return unit_rows(features) if measure == "cosine" else features / np.float32(row_lengths(features).max())


def expanded(features: Features, recipe: Recipe) -> Sparse:
    """The features' similarity as an explicit symmetric matrix, pruned as asked, without its diagonal."""
    matrix = _scaled(features.matrix, recipe.measure)
    size = matrix.shape[0]
    sharing = column_counts(matrix).astype(np.float64)  # how many rows have each feature
    nearest = min(recipe.neighbours or 0, size)

    def too_large() -> InputError:
        widest = int(np.argmax(sharing))
        return InputError(
            f"{int(sharing[widest]):,} rows share '{features.column_label(widest)}', which alone makes "
            f"{int(sharing[widest]) ** 2:,} similar pairs; an explicit similarity may keep {entry_limit():,} and "
            f"compare {_MAX_COMPARISONS:.0e}. Use factorization = 'features', set `neighbours`, or drop that feature."
        )

    if nearest:
        kept_at_least = 2 * nearest * size
    elif recipe.threshold:
        kept_at_least = 0
    else:
        kept_at_least = sharing.max() ** 2
    if kept_at_least > entry_limit() or (sharing**2).sum() > _MAX_COMPARISONS:
        raise too_large()
    squares = row_lengths(matrix) ** 2 if recipe.measure == "jaccard" else np.empty(0, np.float32)
    by_row = csr_arrays(matrix)
    by_feature = csr_arrays(csr(matrix.T))
    counts = []  # of the entries kept so far, by block
    met = np.bincount(entry_rows(matrix), sharing[matrix.indices], size)  # at most so many rows are like each
    # Lowered a little, so that a similarity of exactly the threshold survives float32.
    threshold = recipe.threshold * (1 - 1e-6) if recipe.threshold else -np.inf

    def compare(rows: slice) -> Sparse:
        width = nearest or int(np.clip(met[rows].max(), 1, size))
        best = Ranked.empty(rows.stop - rows.start, width)
        neighbours(by_row, by_feature, squares, rows.start, threshold, nearest, best.columns, best.scores)
        block = as_entries(best.columns, size, best.scores)
        counts.append(block.nnz)
        if sum(counts) > entry_limit():
            raise too_large()
        return block

    kept = csr(sp.vstack(parallel(compare, blocks(size, min(1024, 2**22 // (nearest or size))))))
    if not nearest:
        return kept
    # Keep a pair that either row chose; comparing sizes keeps a negative similarity too.
    positive = entries_where(kept, kept.data > 0)
    negative = -entries_where(kept, kept.data < 0)
    return csr(symmetric_links(positive, normalize=False) - symmetric_links(negative, normalize=False))
