"""The side similarities that a run's fits will use, so that they can be built and factored ahead of them."""

from collections.abc import Mapping, Sequence

from ..data.any_dataset import AnyDataset
from ..evaluation.candidates import Candidate
from ..models.ranker.ranker import Ranker
from ..models.similarity import Similarity
from ..models.workspace import Workspace


def planned_similarities(
    data: AnyDataset, grids: Mapping[str, Sequence[Candidate]], workspace: Workspace
) -> list[tuple[Similarity, float]]:
    """Each once, with the first weight that it will be tried at. With no grids, those of the automatic search."""
    planned = []
    for grid in grids.values():
        for candidate in grid:
            planned += candidate.model.similarities(data, workspace)
    if not grids:
        planned += Ranker().similarities(data, workspace)
    first_weights = {}
    for similarity, weight in planned:
        first_weights.setdefault(similarity, weight)
    return [(similarity, weight) for similarity, weight in first_weights.items() if not similarity.is_identity]
