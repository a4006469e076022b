"""The scorers behind the ranker: their settings, which follow from the shape of the data, and their fits."""

from dataclasses import dataclass

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.dataset import Dataset
from ...data.side import Side
from ...errors import InputError
from ...linalg.matrices import Array, Sparse, csr, scale_columns, scale_rows
from ...resources import memory_budget
from ...storage import storable
from ..base import Model
from ..cmf import CMF
from ..ease import Ease
from ..fitted import Fitted
from ..hybrid_svd import FittedSVD, HybridSVD
from ..links import inverse_power, strongest_links
from ..neighbours import Neighbours
from ..sequence import FittedSequence, Sequence
from ..workspace import Workspace

_SPARSE = 0.005  # a density below which tastes fall into many small groups, and need more factors
_LONG_HISTORY = 20  # shorter ones cannot tell those factors apart
_MANY_LIKES = 3_000_000  # beyond which they would cost minutes for a gain of a percent or two
_EASE_ITEMS = 6000  # its fit then takes two seconds, and grows with the cube
_EASE_COPIES = 8  # one for each cut that a search keeps
# Unasked, a Cholesky factor may have this many entries for each like. A larger one would slow every product.
_FACTOR_ENTRIES_PER_LIKE = 20


def scorer_settings(data: AnyDataset, rank: int, seed: int, workspace: Workspace) -> dict[str, Model]:
    """By kind, simplest first. The constants did well on held-out parts of ten public data sets."""
    models: list[Model] = [Neighbours()]
    if data.has_order:
        models.append(Sequence())
    alpha = 0.5 if can_factorize(data.items, data, workspace) else 0.0
    models.append(HybridSVD(rank=rank, alpha=alpha, scaling=0.4, similarity="cosine", seed=seed))
    models.append(_cmf(data).but(seed=seed))
    ease = _ease(data)
    if len(data.items) <= _EASE_ITEMS and _EASE_COPIES * ease.typical_memory(data) <= memory_budget():
        models.append(ease)
    return {model.kind: model for model in models}


def _cmf(data: AnyDataset) -> CMF:
    """The sparser the data, the more each like must count against the empty cells."""
    density = data.like_count / max(np.count_nonzero(data.user_counts) * np.count_nonzero(data.item_counts), 1)
    confidence = _power_of_two(np.clip(0.08 / density, 1, 32))
    penalty = min(32 + confidence, _power_of_two(data.like_count**0.5 / 8))  # more would zero small data's factors
    has_fine_tastes = density < _SPARSE and data.mean_history >= _LONG_HISTORY
    rank = 128 if has_fine_tastes and data.like_count <= _MANY_LIKES else 64
    plain = CMF(feedback="implicit", iterations=6, cold_start="ridge", user_weight=0, item_weight=0)
    return plain.but(rank=rank, confidence=confidence, regularization=penalty)


def _ease(data: AnyDataset) -> Ease:
    """The penalty is added to the Gram matrix's diagonal, which holds the items' counts. It is twice their mean."""
    mean_count = data.like_count / max(np.count_nonzero(data.item_counts), 1)
    return Ease(
        regularization=_power_of_two(2 * mean_count),
        dropout=0.5,
        user_scaling=0.5,
        feature_weight=3.0 if data.items.has_features else 0.0,
        transform="graded" if data.is_ratings else None,
    )


def _power_of_two(value: float) -> float:
    """Rounded, so that the cuts of one data set get the same settings and can share their fits."""
    return float(2.0 ** round(np.log2(value)))


def can_factorize(side: Side, data: AnyDataset, workspace: Workspace) -> bool:
    """A supplied similarity needs CHOLMOD, and a Cholesky factor that is not far larger than the data."""
    if not side.is_described:
        return False
    try:
        similarity = workspace.similarity(side, HybridSVD(similarity="cosine").recipe)
        analysis = similarity.analysis
    except InputError:
        return False
    is_small = analysis is None or analysis.entries < _FACTOR_ENTRIES_PER_LIKE * data.like_count
    return is_small and similarity.allows(0.5)


@storable
@dataclass(frozen=True, eq=False)
class Scorers:
    """What the fitted scorers know about items. HybridSVD's item factors are the fitted ranker's own."""

    links: dict[str, Sparse]  # sources x items. The sources are items, or for "sequence features", features
    profiles: Sparse | None  # items x those features
    svd_right: Array
    singular_values: Array
    cmf: Fitted  # with no data
    ease: Array | None  # sources x items


def fit_scorers(data: Dataset, settings: dict[str, Model], workspace: Workspace) -> tuple[Array, Scorers]:
    """HybridSVD's item factors, and the rest."""
    fits = {kind: model.shared_fit(data, workspace) for kind, model in settings.items()}
    neighbours = fits["neighbours"]
    links = {"neighbours": csr(neighbours.factors.T), "neighbours reversed": neighbours.factors}
    links["neighbours twice"] = strongest_links(neighbours.factors, links["neighbours"], neighbours.settings.neighbours)
    profiles = None
    if isinstance(sequence := fits.get("sequence"), FittedSequence):
        links |= _links_of_steps(data, sequence, neighbours.settings, workspace)
        profiles = sequence.profiles
    svd = fits["hybrid_svd"]
    assert isinstance(svd, FittedSVD)
    cmf = fits["cmf"].with_data(None)  # pyright: ignore[reportArgumentType]
    ease = fits["ease"].factors.T if "ease" in fits else None
    return svd.factors, Scorers(links, profiles, svd.right, svd.singular_values, cmf, ease)


def _links_of_steps(
    data: Dataset, sequence: FittedSequence, neighbours: Neighbours, workspace: Workspace
) -> dict[str, Sparse]:
    settings: Sequence = sequence.settings
    steps = workspace.steps(data)
    by_source = csr(sequence.factors.T)
    follows = by_source[: len(data.items)]
    # Turned round, a link's source and target swap their scalings.
    swap = inverse_power(data.item_counts, 0.5 - settings.scaling)
    return {
        "sequence": follows,
        "sequence features": by_source[len(data.items) :],
        "sequence next": settings.links(settings.but(reach=1).pairs(steps), data),
        "sequence before": scale_columns(scale_rows(csr(follows.T), swap), 1 / swap),
        "neighbours basket": neighbours.links(steps.baskets, data),
    }
