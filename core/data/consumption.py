"""Which event types take an item off a user's lists. A purchase does; a view should not, if purchases follow views."""

from dataclasses import replace

import numpy as np

from ..linalg.matrices import Array
from ..settings import EventColumns
from .dataset import Dataset
from .parsing.times import NEVER

# A rule of thumb: barring what users only looked at would put this share of their purchases out of any list's reach.
_LEAST_SHARE = 0.1


def consumed_types(names: EventColumns, like: Dataset | None) -> tuple[str, ...] | None:
    """None for all of them. For "auto" with no `like`, the ones that stay consumed whatever is `decided`."""
    if isinstance(names.consumed, tuple):
        return names.consumed
    if like and names.type:
        assert like.feedback.consumed != "auto"
        return like.feedback.consumed
    if names.consumed is None:
        return None
    strongest = max(names.weights.values())
    # A type with no positive weight, such as a return or a dislike, is no step towards the strongest.
    return tuple(name for name, weight in names.weights.items() if weight == strongest or weight <= 0)


def decided(data: Dataset, names: EventColumns) -> Dataset:
    """`data` was read with its weaker types not consuming. They stay so if they lead to the strongest often enough."""
    consumed = data.feedback.consumed or ()
    weaker = [name for name in names.weights if name not in consumed]
    if not weaker:
        return data
    strongest = [name for name in consumed if names.weights[name] > 0]
    followers, events = data.partitions.total(_follower_counts)
    share = followers / max(events, 1)

    relation = "follow" if data.has_order else "come with"
    finding = f"{share:.0%} of {_either(strongest)} events {relation} a {_either(weaker)} event on the same item"
    if share >= _LEAST_SHARE:
        outcome = f"only {_either(list(consumed))} takes an item off a user's lists"
    else:
        outcome = "any event takes an item off a user's lists"
        data = data.with_every_event_consumed()
    return replace(data, notes=(*data.notes, f"{finding}, so {outcome}. Set `consumed` to decide this yourself."))


def _follower_counts(partition: Dataset) -> Array:
    """How many events of the strongest type have a weaker one, no later, on their pair; and how many there are."""
    events = partition.events
    assert events.is_consumed is not None
    assert events.value is not None
    if not partition.event_count:
        return np.zeros(2, np.int64)
    sequence = np.zeros(partition.event_count, np.int64) if events.sequence is None else events.sequence
    starts = partition.pair_starts
    first_weaker = np.minimum.reduceat(np.where(events.is_consumed, NEVER, sequence), starts[:-1])
    follows = np.repeat(first_weaker, np.diff(starts)) <= sequence
    is_strongest = events.is_consumed & ~(events.value <= 0)  # NaN is a purchase of an unknown quantity
    return np.array([np.count_nonzero(is_strongest & follows), np.count_nonzero(is_strongest)])


def _either(types: list[str]) -> str:
    return " or ".join(f"'{name}'" for name in types)
