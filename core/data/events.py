"""Events as arrays of positions."""

from dataclasses import dataclass, fields

import numpy as np

from ..kernels.pairs import group_by_user
from ..linalg.matrices import Array
from ..resources import blocks, parallel
from ..storage import storable

_ROW_BITS = 32  # `group_by_user` packs an event as item << 32 | row
_USERS_PER_SORT = 1024  # few enough that their events fit the processor's cache


@storable
@dataclass(frozen=True, eq=False)
class Events:
    """A dataset holds them `in_order`: by user, then item."""

    user: Array
    item: Array
    time: Array | None = None  # UTC microseconds
    value: Array | None = None  # NaN: seen, with no usable value
    order: Array | None = None  # int64, for a log with no times: rising is later, and UNKNOWN is the oldest
    is_consumed: Array | None = None  # whether it takes the item off the user's lists; None if every event does
    basket: Array | None = None  # int32: tells one user's baskets apart, and is 0 for none
    variant: Array | None = None  # with variants, the item that was really chosen; `item` is then its product's lead
    amount: Array | None = None  # money; 0 where it is unknown

    @property
    def sequence(self) -> Array | None:
        """What tells a user's earlier events from later ones. Equal values are one step."""
        return self.order if self.time is None else self.time

    @property
    def columns(self) -> dict[str, Array]:
        """Those that these events have, by name."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    @classmethod
    def joined(cls, pieces: list[Events]) -> Events:
        """Empties the list, so that each column's pieces are freed as soon as it is made."""
        names = list(pieces[0].columns)
        columns = {name: [getattr(piece, name) for piece in pieces] for name in names}
        pieces.clear()
        return cls(**{name: np.concatenate(columns.pop(name)) for name in names})

    def take(self, rows: Array | slice) -> Events:
        return Events(**{name: column[rows] for name, column in self.columns.items()})

    def in_order(self, users: int) -> Events:
        """Sorted by user and then item. The events of one pair stay in the order in which they were read."""
        starts, packed = group_by_user(self.user, self.item, users)
        user = np.repeat(np.arange(users, dtype=np.int32), np.diff(starts))
        item = np.empty_like(self.item)
        others = {name: np.empty_like(column) for name, column in self.columns.items() if name not in ("user", "item")}
        # A sort key is, from its high bits down: the user's place in its block, the item, the event's row.
        user_shift = _ROW_BITS + int(self.item.max(initial=0)).bit_length()

        def sort_block(block: slice) -> None:
            rows = slice(starts[block.start], starts[block.stop])
            keys = packed[rows] | ((user[rows] - block.start).astype(np.int64) << user_shift)
            keys.sort()
            item[rows] = (keys & (2**user_shift - 1)) >> _ROW_BITS
            source_rows = keys & (2**_ROW_BITS - 1)
            for name, out in others.items():
                out[rows] = getattr(self, name)[source_rows]

        users_in_spare_bits = 2 ** (63 - user_shift)
        parallel(sort_block, blocks(users, min(_USERS_PER_SORT, users_in_spare_bits)))
        return Events(user, item, **others)

    def merged(self, later: Events) -> Events:
        """Both are `in_order`, and so is the result. In each pair, these events come first."""
        if not len(self.user):
            return later
        # A binary search among each user's events, for all of the later ones at once.
        low = self.user.searchsorted(later.user, "left")
        high = self.user.searchsorted(later.user, "right")
        while len(unplaced := np.flatnonzero(low < high)):
            middle = (low[unplaced] + high[unplaced]) // 2
            goes_after = self.item[middle] <= later.item[unplaced]
            low[unplaced[goes_after]] = middle[goes_after] + 1
            high[unplaced[~goes_after]] = middle[~goes_after]
        names = list(later.columns)
        columns = parallel(lambda name: np.insert(getattr(self, name), low, getattr(later, name)), names)
        return Events(**dict(zip(names, columns, strict=True)))
