"""Old events, cleaned and sorted once, so that later readings only merge the recent rows into them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..linalg.matrices import Array
from ..settings import Clock, EventColumns
from ..storage import storable
from .assemble import EventStore, Placement
from .catalogue import FORGOTTEN
from .dataset import Dataset
from .event_log import EventLog, Horizon, read_events
from .events import Events


class OutdatedError(InputError):
    """What was kept cannot give what a full read would. The message says why, as a clause."""


@storable
@dataclass(frozen=True, eq=False)
class Archive:
    events: Events  # in order, with positions
    log: EventLog  # of their rows
    placement: Placement  # that gave them the positions
    consumed: tuple[bool, ...]  # for each event type; empty if all are
    as_of: int  # every one of them is earlier

    def require_placed_as_by(self, placement: Placement) -> None:
        old = self.placement
        users = len(self.log.users.known)
        guests = len(self.log.guests.known)
        pairs = [
            (old.users[:users], placement.users[:users]),
            (old.users[users:], placement.users[len(placement.users) - guests :]),
            (old.items, placement.items[: len(old.items)]),
        ]
        if not all(np.array_equal(then, now) for then, now in pairs):
            raise OutdatedError("the kept events belong to another model")
        if not np.array_equal(_leads_of_events(old, old), _leads_of_events(old, placement)):
            raise OutdatedError("an item has become a variant of another product")
        if old.rating_scale != placement.rating_scale:
            raise OutdatedError("the scale of the ratings has changed")


def _leads_of_events(old: Placement, placement: Placement) -> Array:
    return np.empty(0, int) if placement.leads is None else placement.leads[old.items]


class ArchivingStore(EventStore):
    """Its events are an archive's and the recent rows'. With no archive, it makes one of the batches it reads."""

    def __init__(self, archive: Archive | None) -> None:
        super().__init__()
        self.archive = archive
        self.recent: list[pa.RecordBatch] = []  # fill it in before those batches end
        self.postponed: list[pa.RecordBatch] = []  # rows of those batches from after the as-of time
        self._make_archive: Callable[[Dataset, Placement], Archive] | None = None

    def read(self, batches: Iterable[pa.RecordBatch], names: EventColumns, clock: Clock, horizon: Horizon) -> EventLog:
        consumed = tuple(names.type_is_consumed or ())
        if self.archive is None:
            old = EventStore()
            log = read_events(batches, names, clock, horizon, old.append, postpone=self.postponed.append)

            def make_archive(frame: Dataset, placement: Placement) -> Archive:
                events = old.in_order(frame, placement)
                return Archive(events, *_without_forgotten(log, placement, horizon), consumed, horizon.as_of)

            self._make_archive = make_archive
        else:
            if horizon.as_of < self.archive.as_of:
                raise OutdatedError("the kept events reach past this as-of time")
            if consumed and consumed != self.archive.consumed:
                raise OutdatedError("other event types now count as consumed")
            log = self.archive.log
        return read_events([*self.postponed, *self.recent], names, clock, horizon, self.append, log)

    def dataset(self, frame: Dataset, placement: Placement, user_events: Array) -> Dataset:
        if self._make_archive:
            self.archive = self._make_archive(frame, placement)
        else:
            assert self.archive is not None
            self.archive.require_placed_as_by(placement)
        return replace(frame, events=self.archive.events.merged(self.in_order(frame, placement)))


def _without_forgotten(log: EventLog, placement: Placement, horizon: Horizon) -> tuple[EventLog, Placement]:
    """The log without their ids, and the part of the placement that is for its codes."""
    users = log.users
    positions = placement.users[: len(users.known)]
    stays = positions >= 0
    stays[~stays] = ~horizon.is_forgotten(users.known.filter(~stays))  # a placeholder's events are still counted
    dropped = Counter(log.dropped) + Counter({FORGOTTEN: int(users.counts[~stays].sum())})
    remembered = replace(users, known=users.known.filter(stays), counts=users.counts[stays])
    guests = placement.users[len(placement.users) - len(log.guests.known) :]
    own = replace(placement, users=np.append(positions[stays], guests), items=placement.items[: len(log.items.known)])
    return replace(log, users=remembered, dropped=dict(dropped)), own
