"""Joining events with the tables that describe users and items."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..linalg.matrices import Array
from ..settings import Clock, EventColumns, Feedback
from .catalogue import Catalogue, Reading, build_side
from .consumption import consumed_types, decided
from .dataset import Dataset
from .event_log import EventIds, Horizon, read_events
from .events import Events


class EventStore:
    """Where events wait, in chunks, until every id is known. This one is memory."""

    def __init__(self) -> None:
        self._chunks: list[Events] = []

    def append(self, chunk: Events) -> None:
        self._chunks.append(chunk)

    def drain(self) -> Iterator[Events]:
        """Gives each chunk up, so that it is freed once it has been used."""
        while self._chunks:
            yield self._chunks.pop(0)

    def dataset(self, frame: Dataset, chunks: Iterable[Events], user_events: Array) -> Dataset:
        """`frame`, which has no events yet, with these; `user_events` counts them by user."""
        return replace(frame, events=Events.joined(list(chunks)).in_order(len(user_events)))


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
    reading = Reading(clock, horizon, names.drop_placeholders)
    log = read_events(batches, names, names.clock(clock), horizon, reading.dropped, store.append)

    # The stored events hold the log's codes. These map a code to its position, or to -1 for a user who is left out.
    user_side, user_index = build_side("user", users, log.users, reading, like.users if like else None, log.guests)
    item_side, item_index = build_side("item", items, log.items, reading, like.items if like else None)

    is_kept = user_index >= 0
    keeps_everyone = is_kept.all()
    counts = np.append(log.users.counts, log.guests.counts[::-1])
    user_events = np.bincount(user_index[is_kept], counts[is_kept], len(user_side))
    if not user_events.any():
        raise InputError("Every event is a forgotten user's or a placeholder's. Load some others.")

    def with_positions(chunk: Events) -> Events:
        value = chunk.value
        if value is not None and log.value_range:
            value = value.clip(*log.value_range)
        chunk = replace(chunk, user=user_index[chunk.user], item=item_index[chunk.item], value=value)
        if item_side.leads is not None:
            chunk = replace(chunk, item=item_side.leads[chunk.item], variant=chunk.item)
        return chunk if keeps_everyone else chunk.take(chunk.user >= 0)

    frame = Dataset(
        user_side,
        item_side,
        _no_events(names, has_variants=item_side.leads is not None),
        _feedback(names, like),
        dropped={reason: count for reason, count in reading.dropped.items() if count},
        notes=tuple(reading.notes),
    )
    data = store.dataset(frame, map(with_positions, store.drain()), user_events)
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
