"""From a choice of models to a recommender, and a recommender as it is stored."""

import hashlib
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pyarrow as pa

from ..data.dataset import Dataset
from ..evaluation.comparison import Pick
from ..evaluation.splits import COLD_ITEM, COLD_USER, WARM
from ..models.base import Model
from ..models.fitted import Fitted
from ..models.workspace import Workspace
from ..publishing.fingerprints import row_fingerprints
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules
from ..settings import ListOptions


def train(
    data: Dataset,
    choice: Mapping[str, Pick],
    options: ListOptions,
    workspace: Workspace,
    previous: Recommender | None = None,
) -> Recommender:
    """Fit each cohort's model on all the data; settings that one fit can serve share it."""
    wanted, fits, variants = [model for pick in choice.values() for model in pick.candidate.models], {}, {}

    def fitted(model: Model) -> Fitted:
        if (key := model.fit_key()) not in fits:
            widest = reduce(lambda a, b: a.covering(b), (other for other in wanted if other.fit_key() == key))
            earlier = (old for old in (previous.models if previous else ()) if old.settings.kind == model.kind)
            fits[key] = widest.fit(
                data, workspace, next(earlier, None) if getattr(model, "warm_start", False) else None
            )
        return variants.setdefault(model.model_dump_json(), fits[key].variant(model))

    warm, cold = (
        choice[WARM].candidate,
        (fitted(choice[COLD_USER].candidate.model), fitted(choice[COLD_ITEM].candidate.model)),
    )
    recommender = Recommender.of(data, options, fitted(warm.model), cold)
    return recommender.blended(fitted(warm.partner), warm.share) if warm.partner else recommender


def without_events(recommender: Recommender) -> Recommender:
    """What is stored: no one's history, and no one's factors. `on` puts it back to use."""
    return recommender.on(recommender.data.without_events(), Rules())


def data_key(data: Dataset) -> str:
    """Equal for equal data, whatever the order of its source rows."""
    digest = hashlib.sha256(data.feedback.model_dump_json().encode())
    digest.update(b"".join(data.partitions.each(_events_key)))
    for side in (data.users, data.items):
        digest.update(
            row_fingerprints(
                len(side), [side.features.matrix, side.features.missing, side.links, side.listed, side.eligible]
            ).tobytes()
        )
        digest.update(side.since.tobytes())
        names = [side.ids, *(e.vocabulary for e in side.features.encoders if e.vocabulary is not None)]
        for values in (pa.concat_arrays([column]) for column in names):  # a copy holds nothing but the values
            digest.update(b"".join(buffer.to_pybytes() for buffer in values.buffers()[1:]))
    return digest.hexdigest()[:32]


def _events_key(part: Dataset) -> bytes:
    digest = hashlib.sha256(row_fingerprints(len(part.users), [part.seen]).data)
    if part.events.time is not None and part.event_count:
        digest.update(np.add.reduceat(part.events.time, part.pair_starts[:-1]).data)
    digest.update(np.diff(part.pair_starts).astype(np.int32).data)
    return digest.digest()
