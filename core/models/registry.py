"""Every kind of model, and the settings that a [models] section stands for."""

import itertools
import math
import random
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, suggestion
from .base import Model
from .baselines.lce import Lce
from .baselines.logistic import Fm, Sgd
from .baselines.popular import Popular
from .baselines.simple import Random, Sim
from .cmf import CMF
from .ease import Ease
from .hybrid_svd import HybridSVD, PureSVD
from .neighbours import Neighbours
from .offsets import Offsets
from .ranker.audiences import AudienceRanker
from .ranker.newcomers import NewcomerRanker
from .ranker.ranker import Ranker
from .sequence import Sequence

_MODELS = (
    Ranker,
    AudienceRanker,
    NewcomerRanker,
    HybridSVD,
    PureSVD,
    CMF,
    Offsets,
    Ease,
    Neighbours,
    Sequence,
    Popular,
    Sim,
    Lce,
    Fm,
    Sgd,
    Random,
)
KINDS: dict[str, type[Model]] = {model.model_fields["kind"].default: model for model in _MODELS}
MAX_GRID = 2000


def parse_model(settings: Mapping[str, Any], where: str) -> Model:
    """`where` names the section in errors."""
    kind = settings.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        problem = f"'{kind}' is not a kind of model" if kind else "is required"
        raise InputError(f"{where}.kind: {problem}. {suggestion(str(kind or ''), KINDS)}")
    return KINDS[kind].parse(dict(settings), where)


def expand(section: Mapping[str, Any], where: str, trials: int | None = None, seed: int = 0) -> list[Model]:
    """Every point of the grid that the section's lists span, or `trials` seeded random ones."""
    axes = {key: value if isinstance(value, list) else [value] for key, value in section.items()}
    for key, values in axes.items():
        if not values:
            raise InputError(f"{where}.{key}: the list is empty. Give at least one value.")
    size = math.prod(map(len, axes.values()))
    if min(size, trials or size) > MAX_GRID:
        raise InputError(f"{where} spans {size:,} settings, and the limit is {MAX_GRID:,}. Set [evaluation] trials.")
    if trials and trials < size:
        points = _random_points(list(axes.values()), trials, seed)
    else:
        points = itertools.product(*axes.values())
    return [parse_model(dict(zip(axes, point, strict=True)), where) for point in points]


def _random_points(axes: list[list[Any]], count: int, seed: int) -> list[list[Any]]:
    """Distinct ones, in the grid's order."""
    generator = random.Random(seed)
    chosen: set[tuple[int, ...]] = set()
    while len(chosen) < count:
        chosen.add(tuple(generator.randrange(len(values)) for values in axes))
    return [[values[index] for values, index in zip(axes, point, strict=True)] for point in sorted(chosen)]
