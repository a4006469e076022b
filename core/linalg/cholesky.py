"""Sparse Cholesky factors by CHOLMOD. One symbolic analysis serves every matrix with the same pattern."""

import hashlib
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp

from ..errors import InputError
from ..folders import Folder
from ..kernels.neighbours import factor_entries
from ..resources import memory_budget
from ..storage import load_from, save_in
from .matrices import Array, Sparse, csr, csr_arrays, entry_rows

_BYTES_PER_ENTRY = 48  # CHOLMOD's factor, its exported copy, and our two float32 layouts


def cholmod_installed() -> bool:
    return find_spec("sksparse") is not None


def entry_limit() -> int:
    """The most entries that a similarity or its factor may have."""
    return min(memory_budget() // _BYTES_PER_ENTRY, 2**30)


def require_cholmod() -> None:
    if not cholmod_installed():
        raise InputError(
            "A supplied, pruned or Jaccard similarity, or factorization = 'cholesky', needs the `cholmod` extra. "
            "Install SuiteSparse (Debian: libsuitesparse-dev), then install recmill with [cholmod]."
        )


class Analysis:
    """The symbolic analysis of diagonal + alpha * `off_diagonal`, for any alpha and any diagonal.

    Finding the fill-reducing order is nearly all of its cost, so that is what `folder` keeps between runs. An
    analysis of another pattern would give a wrong factor silently, so the order is filed under the pattern's hash.
    """

    def __init__(self, off_diagonal: Sparse, folder: Folder | None = None) -> None:
        require_cholmod()
        from sksparse import cholmod  # pyright: ignore[reportAttributeAccessIssue]

        pattern = csr(off_diagonal + sp.eye_array(off_diagonal.shape[0]))
        name = f"{_pattern_hash(pattern)}.npz"
        self.reused = folder is not None and folder.has(name)
        if folder and self.reused:
            self._order: Array = load_from(folder, name)
            folder.touch(name)
        else:
            self._order = cholmod.analyze(_for_cholmod(pattern)).P()
            if folder:
                save_in(folder, name, self._order)

        ordered = csr(pattern[self._order][:, self._order])
        indptr, indices, _ = csr_arrays(ordered)
        self.entries: int = factor_entries(indptr, indices, entry_limit())
        if self.entries > entry_limit():
            raise InputError(
                f"The Cholesky factor of a similarity with {pattern.nnz:,} entries would have over {entry_limit():,}. "
                "Lower `neighbours`, raise `threshold`, supply fewer pairs, or use factorization = 'features'."
            )
        self._ordered = _for_cholmod(ordered)
        self._is_diagonal = ordered.indices == entry_rows(ordered)
        self._symbolic = cholmod.analyze(self._ordered, ordering_method="natural")

    def root(self, alpha: float, diagonal: Array) -> Sparse:
        """N with N N' = diag(diagonal) + alpha * off_diagonal, which must be positive definite."""
        matrix = self._ordered * alpha
        matrix.data[self._is_diagonal] = diagonal[self._order]
        factor = self._symbolic.cholesky(matrix)
        # L's rows stand in our order and then in CHOLMOD's. Undoing both gives a root that is no longer triangular.
        original_rows = self._order[factor.P()]
        root = csr(factor.L())[np.argsort(original_rows)]
        root.eliminate_zeros()
        return root


def _pattern_hash(matrix: Sparse) -> str:
    indptr, indices, _ = csr_arrays(matrix)
    return hashlib.sha256(indptr.tobytes() + indices.tobytes()).hexdigest()[:32]


def _for_cholmod(symmetric: Sparse) -> sp.csc_matrix:
    """CHOLMOD takes float64 columns, and a symmetric matrix's rows are its columns."""
    return sp.csc_matrix((symmetric.data.astype(np.float64), symmetric.indices, symmetric.indptr), symmetric.shape)
