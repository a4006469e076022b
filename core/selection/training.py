"""From a choice of models to a recommender, and a recommender as it is stored."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.parsing.columns import Column
from ..data.side import Side
from ..data.splits import COLD_ITEM, COLD_USER, WARM
from ..evaluation.candidates import widest_settings
from ..evaluation.comparison import Pick
from ..models.base import Model
from ..models.fitted import Fitted
from ..models.workspace import Workspace
from ..publishing.fingerprints import row_fingerprints
from ..publishing.gate.ids import mixed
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
    wanted = [pick.candidate.model for pick in choice.values()]
    fits: dict[str, Fitted] = {}  # by `fit_key`
    variants: dict[str, Fitted] = {}  # cohorts with equal settings get the same object, which is stored once

    def fitted(model: Model) -> Fitted:
        key = model.fit_key()
        if key not in fits:
            widest = widest_settings(other for other in wanted if other.fit_key() == key)
            fits[key] = widest.fit(data, workspace, _starting_point(model, previous))
        return variants.setdefault(model.model_dump_json(), fits[key].variant(model))

    cold_users = fitted(choice[COLD_USER].candidate.model)
    cold_items = fitted(choice[COLD_ITEM].candidate.model)
    warm = fitted(choice[WARM].candidate.model)
    workspace.end_training()
    return Recommender.of(data, options, warm, (cold_users, cold_items))


def _starting_point(model: Model, previous: Recommender | None) -> Fitted | None:
    """The live model of the same kind, if this one starts warm."""
    if previous is None or not model.starts_warm:
        return None
    return next((live for live in previous.models if live.settings.kind == model.kind), None)


def without_events(recommender: Recommender) -> Recommender:
    """What is stored: no one's history, and no one's factors. `on` puts it back to use."""
    return recommender.on(recommender.data.without_events(), Rules())


def data_key(data: AnyDataset) -> str:
    """Equal for equal data, whatever the order of its source rows."""
    digest = hashlib.sha256(data.feedback.model_dump_json().encode())
    digest.update(b"".join(data.partitions.each(_events_key)))
    for side in (data.users, data.items):
        for content in _side_contents(side):
            digest.update(content)
    return digest.hexdigest()[:32]


def _side_contents(side: Side) -> Iterator[bytes]:
    features = side.features
    matrices = [features.matrix, features.missing, side.links, side.listed, side.eligible, side.is_placeholder]
    yield row_fingerprints(len(side), matrices).tobytes()
    yield side.since.tobytes()
    if side.leads is not None:
        yield side.leads.tobytes()
    yield bytes([side.are_items])
    yield _value_bytes(side.ids)
    for encoder in features.encoders:
        if encoder.vocabulary is not None:
            yield _value_bytes(encoder.vocabulary)


def _value_bytes(column: Column) -> bytes:
    compact = pa.concat_arrays([column])  # a slice's buffers would hold its neighbours too
    _validity, *buffers = compact.buffers()
    return b"".join(buffer.to_pybytes() for buffer in buffers)


def _events_key(partition: Dataset) -> bytes:
    """Of each pair's value, the sum of its times or places in the order, and how many events it has and consumes."""
    digest = hashlib.sha256(row_fingerprints(len(partition.users), [partition.seen]).data)
    events = partition.events
    if events.time is not None and partition.event_count:
        digest.update(np.add.reduceat(events.time, partition.pair_starts[:-1]).data)
    if events.order is not None and partition.event_count:
        # Hashed first, since small numbers often have equal sums: 1 + 4 = 2 + 3.
        digest.update(np.add.reduceat(mixed(events.order.view(np.uint64)), partition.pair_starts[:-1]).data)
    if events.is_consumed is not None and partition.event_count:
        digest.update(np.add.reduceat(events.is_consumed, partition.pair_starts[:-1], dtype=np.int32).data)
    if events.basket is not None and partition.event_count:
        digest.update(np.add.reduceat(events.basket, partition.pair_starts[:-1]).data)
    digest.update(np.diff(partition.pair_starts).astype(np.int32).data)
    return digest.digest()
