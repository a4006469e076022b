"""The cursor's column: its values as NumPy arrays that sort as the database does, and conditions on it in SQL.

Where the two orders differ after all, as in an unusual collation, counts disagree and the source is read whole.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from ...core.data.archive import OutdatedError
from ...core.data.parsing.columns import is_text, plain, present
from ...core.data.parsing.times import moment
from ...core.errors import InputError
from ...core.linalg.matrices import Array
from ..dialects.database import text_literal
from .reading import EVENTS, Reader
from .settings import Source, Sources

# Text that is the same literal in every database.
_PLAIN_TEXT = re.compile(rb"[\w :.+/-]*")
_PRIME = 65_521  # checksums add up remainders of this, which cannot overflow


class CursorColumn:
    def __init__(self, reader: Reader, sources: Sources) -> None:
        events = sources.interactions
        self.name = str(events.cursor)
        self._database = reader.database
        self._zone = ZoneInfo(sources.event_clock.time_zone or "UTC")
        self._relation = reader.relation(events).sql
        columns = reader.columns(EVENTS, events, events.source_columns())
        self._selected = ", ".join(dict.fromkeys(self._database.source_column(column.name) for column in columns))
        own = columns[events.source_columns().index(self.name)]
        self._sql = self._database.source_column(own.name)
        self._is_decimal = (own.declared_type or "").lower().startswith(("numeric", "decimal"))
        self._is_zoned = False
        self._has_checksums = False
        self._is_text: bool | None = None

    def values(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
        """The rows that have one, and their values."""
        has_value = present(batch[self.name])
        if not has_value.all():
            batch = batch.filter(has_value)
        return batch, self._as_array(plain(batch[self.name])) if len(batch) else np.empty(0, np.int64)

    def _as_array(self, column: pa.Array) -> Array:
        kind = column.type
        holds_text = is_text(column) and not self._is_decimal
        if self._is_text not in (None, holds_text):
            raise InputError(f"The cursor '{self.name}' holds both numbers and text. Correct it, or name another.")
        self._is_text = holds_text
        self._has_checksums = pa.types.is_integer(kind) and self._database.HAS_REMAINDER_SIGN
        if holds_text:
            return np.array(column.cast(pa.large_binary()).to_numpy(zero_copy_only=False), "S")
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            self._is_zoned = getattr(kind, "tz", None) is not None
            return column.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        for number in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowException):
                return column.cast(number).to_numpy()
        raise InputError(f"The cursor '{self.name}' holds {kind} values. Name a column of numbers, times or text.")

    def rows_from(self, start: Any) -> Source:
        return Source(query=f"SELECT {self._selected} FROM {self._relation} src WHERE {self._between(start, None)}")

    def tally(self, cursors: Array) -> tuple[int, int]:
        """The count and the checksum that `tallies` gives for rows with these values."""
        return len(cursors), int(np.fmod(cursors, _PRIME).sum()) if self._has_checksums else 0

    def tallies(self, edges: Array, skipped: Array) -> Source:
        """`span`, `n` and `total`: the rows that lie below each edge, and not below the one before. NULL is in span -1.

        Those in the `skipped` ranges, each from one value up to another, are left out. The total is a checksum, which
        shows a new row even where a deleted one makes up for it in the count.
        """
        spans = " ".join(f"WHEN {self._between(None, edge)} THEN {span}" for span, edge in enumerate(edges))
        remainder = f"{self._sql} % {_PRIME}" if self._has_checksums else "0"
        ranges = zip([None, *skipped[:, 1]], [*skipped[:, 0], edges[-1]], strict=True)
        wanted = " OR ".join([f"{self._sql} IS NULL", *(f"({self._between(*ends)})" for ends in ranges)])
        rows = f"SELECT CASE {spans} ELSE -1 END AS span, {remainder} AS part FROM {self._relation} src WHERE {wanted}"
        return Source(query=f"SELECT span, COUNT(*) AS n, SUM(part) AS total FROM ({rows}) spans GROUP BY span")

    def _between(self, start: Any, stop: Any) -> str:
        ends = ((">=", start), ("<", stop))
        return " AND ".join(f"{self._sql} {sign} {self._literal(end)}" for sign, end in ends if end is not None)

    def _literal(self, value: Any) -> str:
        match value.item():
            case bytes(text) if _PLAIN_TEXT.fullmatch(text):
                return text_literal(text.decode())
            case datetime() if self._is_zoned:
                return self._database.time_literal(moment(value.astype(np.int64)).astimezone(self._zone))
            case datetime() as time:
                return f"TIMESTAMP '{time.isoformat(' ', 'microseconds').rstrip('0').rstrip('.')}'"
            case int() | float() as number if value.dtype.kind in "if" and np.isfinite(number):
                return repr(number)
        raise OutdatedError("the cursor has a value that is no plain number, time or text")
