"""Joining events with the tables that describe users and items."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..linalg.matrices import Array
from ..settings import Clock, EventColumns, Feedback
from ..storage import storable
from .catalogue import Catalogue, Reading, build_side
from .consumption import consumed_types, decided
from .dataset import Dataset
from .event_log import EventIds, EventLog, Horizon, read_events
from .events import Events


@storable
@dataclass(frozen=True, eq=False)
class Placement:
    """From events with a log's codes to events with a dataset's positions."""

    users: Array  # the position of each code, or -1 for a user who is left out. The guests follow, last first
    items: Array
    leads: Array | None
    rating_scale: tuple[float, float] | None

    def apply(self, chunk: Events) -> Events:
        value = chunk.value
        if value is not None and self.rating_scale:
            value = value.clip(*self.rating_scale)
        chunk = replace(chunk, user=self.users[chunk.user], item=self.items[chunk.item], value=value)
        if self.leads is not None:
            chunk = replace(chunk, item=self.leads[chunk.item], variant=chunk.item)
        return chunk if self.users.min() >= 0 else chunk.take(chunk.user >= 0)


class EventStore:
    """Where events wait, in chunks, until every id is known. This one is memory."""

    def __init__(self) -> None:
        self._chunks: list[Events] = []

    def read(self, batches: Iterable[pa.RecordBatch], names: EventColumns, clock: Clock, horizon: Horizon) -> EventLog:
        return read_events(batches, names, clock, horizon, self.append)

    def append(self, chunk: Events) -> None:
        self._chunks.append(chunk)

    def drain(self) -> Iterator[Events]:
        """Gives each chunk up, so that it is freed once it has been used."""
        while self._chunks:
            yield self._chunks.pop(0)

    def dataset(self, frame: Dataset, placement: Placement, user_events: Array) -> Dataset:
        """`frame`, which has no events yet, with these; `user_events` counts them by user."""
        return replace(frame, events=self.in_order(frame, placement))

    def in_order(self, frame: Dataset, placement: Placement) -> Events:
        return Events.joined([frame.events, *map(placement.apply, self.drain())]).in_order(len(frame.users))


def assemble(
    batches: Iterable[pa.RecordBatch],
    names: EventColumns,
    users: Catalogue,
    items: Catalogue,
    clock: Clock,
    horizon: Horizon,
    like: Dataset | None = None,
    store: EventStore | None = None,
) -> Dataset:
    """With `like`, its users and items keep their positions and feature columns, and new ones follow them."""
    store = store or EventStore()
    must_decide = names.consumed == "auto" and like is None
    names = names.but(consumed=consumed_types(names, like))
    log = store.read(batches, names, names.clock(clock), horizon)
    log.require_events()
    rating_scale = log.rating_scale(names)
    reading = Reading(clock, horizon, names.drop_placeholders, Counter(log.dropped))

    user_side, user_index = build_side("user", users, log.users, reading, like.users if like else None, log.guests)
    item_side, item_index = build_side("item", items, log.items, reading, like.items if like else None)

    is_kept = user_index >= 0
    counts = np.append(log.users.counts, log.guests.counts[::-1])
    user_events = np.bincount(user_index[is_kept], counts[is_kept], len(user_side))
    if not user_events.any():
        raise InputError("Every event is a forgotten user's or a placeholder's. Load some others.")

    frame = Dataset(
        user_side,
        item_side,
        _no_events(names, has_variants=item_side.leads is not None),
        _feedback(names, like),
        dropped={reason: count for reason, count in reading.dropped.items() if count},
        notes=tuple(reading.notes),
    )
    data = store.dataset(frame, Placement(user_index, item_index, item_side.leads, rating_scale), user_events)
    if must_decide:
        data = decided(data, names)
    if not data.like_count:
        rule = f"no rating reaches {data.liked_from:g}" if data.is_ratings else "every total is 0 or less"
        raise InputError(f"No user likes any item: {rule}. Check `value`, `feedback` and `liked_from`.")
    return data


def validate(role: str, catalogue: Catalogue, clock: Clock, horizon: Horizon) -> None:
    """Raises what `assemble` would for this catalogue alone."""
    build_side(role, catalogue, EventIds(role), Reading(clock, horizon), None)


def _no_events(names: EventColumns, has_variants: bool) -> Events:
    """Empty, but with the columns that the events will have."""
    positions = np.empty(0, np.int32)
    time = np.empty(0, np.int64) if names.time else None
    value = np.empty(0, np.float32) if names.value or names.type else None
    order = np.empty(0, np.int64) if names.order else None
    is_consumed = np.empty(0, bool) if names.type_is_consumed else None
    basket = positions if names.basket else None
    amount = np.empty(0, np.float32) if names.amount else None
    variant = positions if has_variants else None
    return Events(positions, positions, time, value, order, is_consumed, basket, variant, amount)


def _feedback(names: EventColumns, like: Dataset | None) -> Feedback:
    feedback = Feedback(**names.model_dump(include=set(Feedback.model_fields)))
    if names.weights and not names.transform:
        feedback = feedback.but(transform="log")  # `binary` would throw the weights away
    if like and feedback.liked_from is None:
        feedback = feedback.but(liked_from=like.feedback.liked_from)
    return feedback
