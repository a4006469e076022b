"""The side similarities that a run's fits will use, so that they can be built and factored ahead of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..data.any_dataset import AnyDataset
from ..errors import InputError
from ..evaluation.candidates import Candidate
from ..models.hybrid_svd import HybridSVD
from ..models.similarity import Similarity
from ..models.workspace import Workspace

# Unasked, a Cholesky factor may have this many entries for each like. A larger one would slow every product.
_FACTOR_ENTRIES_PER_LIKE = 20


def planned_similarities(
    data: AnyDataset, grids: Mapping[str, Sequence[Candidate]], workspace: Workspace
) -> list[tuple[Similarity, float]]:
    """Each once, with the first weight that it will be tried at. With no grids, those of the automatic search."""
    planned = []
    for grid in grids.values():
        for candidate in grid:
            planned += candidate.model.similarities(data, workspace)
    if not grids:
        for alpha, beta in ((0.5, 0.0), (0.0, 0.5)):
            with suppress(InputError):  # the search goes without a side whose links it cannot factor
                sides = HybridSVD(similarity="cosine", alpha=alpha, beta=beta).similarities(data, workspace)
                planned += [(similarity, weight) for similarity, weight in sides if has_small_root(similarity, data)]
    first_weights = {}
    for similarity, weight in planned:
        first_weights.setdefault(similarity, weight)
    return [(similarity, weight) for similarity, weight in first_weights.items() if not similarity.is_identity]


def has_small_root(similarity: Similarity, data: AnyDataset) -> bool:
    analysis = similarity.analysis
    return analysis is None or analysis.entries < _FACTOR_ENTRIES_PER_LIKE * data.like_count
