"""Ids that stand for many people, as when every guest's order has customer 0.

Such an id is told by the gap between it and the busiest real user. In the public data sets that gap is at most 1.8
times, and no user has over 2% of the events; the guests of Online Retail have 17 times as many, and 25%.
"""

import numpy as np

from ..linalg.matrices import Array
from .side import Side

_MOST_PLACEHOLDERS = 3  # such as 0, -1 and a till's; more that stand out together are a class, such as wholesalers
_FEWEST_USERS = 50  # with fewer, one may well be far busier than the rest
# An id stands out with a gap and a share of the events...
_GAP, _SHARE, _FEWEST_EVENTS = 5, 0.05, 200
# ...or, in a large log, alone and with a wider gap.
_WIDE_GAP, _MANY_EVENTS = 20, 1000


def find_placeholders(user_events: Array, like: Side | None) -> Array | None:
    """A flag for each user, from their numbers of events, or None if there are none. With `like`, its own."""
    if like is not None:
        known = like.is_placeholder
        return None if known is None else np.pad(known, (0, len(user_events) - len(known)))
    if np.count_nonzero(user_events) < _FEWEST_USERS:
        return None
    busiest = np.sort(user_events)[::-1][: _MOST_PLACEHOLDERS + 1]
    events = busiest[:-1]
    gaps = events / busiest[1:]
    has_large_share = events >= max(_SHARE * user_events.sum(), _FEWEST_EVENTS)
    stands_out = (gaps >= _GAP) & has_large_share
    stands_out[0] |= gaps[0] >= _WIDE_GAP and events[0] >= _MANY_EVENTS
    if not stands_out.any():
        return None
    return user_events >= events[stands_out].min()


def placeholder_note(is_placeholder: Array, user_events: Array) -> str:
    """It is stored with the run, so it names no one."""
    count = np.count_nonzero(is_placeholder)
    share = user_events[is_placeholder].sum() / user_events.sum()
    holders = "One user id holds" if count == 1 else f"{count} user ids hold"
    return (
        f"{holders} {share:.1%} of the events, far more than any other, as a placeholder for guests would. "
        "Those events are left out. `recmill check` names the id; if it is one real user, set "
        "`drop_placeholders = false` in [interactions]."
    )


def named_placeholders(users: Side) -> list[str]:
    """A sentence, if there are any. Only a terminal may show it, since any id may later be forgotten."""
    if users.is_placeholder is None:
        return []
    ids = users.ids.filter(users.is_placeholder).to_pylist()
    return [f"Taken for a placeholder, and not learned from: user {', '.join(map(repr, ids))}."]
