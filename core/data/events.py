"""Events as arrays of positions."""

from dataclasses import dataclass

import numpy as np

from ..kernels.pairs import group_by_user
from ..linalg.matrices import Array
from ..resources import blocks, parallel
from ..storage import storable


@storable
@dataclass(frozen=True, eq=False)
class Events:
    """A dataset holds them `in_order`: by user, then item."""

    user: Array
    item: Array
    time: Array | None = None  # UTC microseconds
    value: Array | None = None  # NaN: seen, with no usable value

    @classmethod
    def joined(cls, pieces: list["Events"]) -> "Events":
        """Empties the list, so that each column's pieces are freed as soon as it is made."""
        columns = {name: [getattr(piece, name) for piece in pieces] for name in vars(pieces[0])}
        pieces.clear()
        return cls(
            **{name: np.concatenate(columns.pop(name)) for name in list(columns) if columns[name][0] is not None}
        )

    def take(self, rows: Array | slice) -> "Events":
        time, value = (None if column is None else column[rows] for column in (self.time, self.value))
        return Events(self.user[rows], self.item[rows], time, value)

    def in_order(self, users: int) -> "Events":
        starts, packed = group_by_user(self.user, self.item, users)
        user = np.repeat(np.arange(users, dtype=np.int32), np.diff(starts))
        item, time, value = (
            None if column is None else np.empty_like(column) for column in (self.item, self.time, self.value)
        )
        assert item is not None

        def finish(group: slice) -> None:
            # A few users' events fit the cache, and with the user in the spare high bits one sort orders them all.
            rows = slice(starts[group.start], starts[group.stop])
            keys = packed[rows] | (user[rows] - group.start).astype(np.int64) << shift
            keys.sort()
            item[rows], source = (keys & (2**shift - 1)) >> 32, keys & (2**32 - 1)
            for out, column in ((time, self.time), (value, self.value)):
                if out is not None and column is not None:
                    out[rows] = column[source]

        shift = 32 + int(self.item.max(initial=0)).bit_length()
        parallel(finish, blocks(users, min(1024, 2 ** (63 - shift))))
        return Events(user, item, time, value)
