"""The SQL type that ids are published in."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.data.parsing.columns import Column
from .database import Database, IdLimits
from .sqlite import Sqlite

_WHOLE = r"^(0|-?[1-9]\d{0,19})$"
_REAL = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
# As clients show bytes: 00ff, \x00ff, 0x00FF or X'00FF'.
_HEX = re.compile(r"(?:\\x|0x|x')?((?:[0-9a-f]{2})+)'?", re.IGNORECASE)
_ANY_UUID = re.compile(r"\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_MAX_CHARACTERS = 2000  # in a text type that names no length
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}


@dataclass(frozen=True)
class IdType:
    sql: str
    loose: bool  # SQLite keeps any value in any column
    limits: IdLimits = field(default_factory=IdLimits)

    @classmethod
    def of(cls, declared: str | None, ids: Column, source: Database, output: Database) -> "IdType":
        if not declared or type(source) is not type(output):
            kind = "integer" if pa.types.is_integer(ids.type) else "binary" if ids.type == pa.large_binary() else "text"
            if cls(declared or "", False).kind in ("text", "uuid") and kind != "binary":
                kind = cls(declared or "", False).kind
            declared = output.ID_TYPES[kind]
        return cls.stored(output.id_type(declared), output)

    @classmethod
    def stored(cls, sql: str, output: Database) -> "IdType":
        return cls(sql, isinstance(output, Sqlite), output.id_limits())

    def typed(self, text: str) -> tuple[list[str], Any]:
        """An id from the command line: each way that ingest may spell it, and as a value for this column or None.

        Spellings are joined only where the type makes them one value: in a text column, `042` and `42` are two users.
        """
        trimmed = text.strip()
        if self.kind == "binary":
            return self._typed_bytes(text)
        if self.kind == "uuid" and _ANY_UUID.fullmatch(trimmed):
            usual = str(UUID(trimmed))
            spellings = [usual, usual.upper()]
            value = text if self.loose else usual
        elif self.kind in ("integer", "number") and _PLAIN_NUMBER.fullmatch(trimmed):
            spellings = self._number_spellings(Decimal(trimmed))
            value = spellings[0]
        else:
            value = text.rstrip(" ") if self._is_padded else text
            spellings = [value]
        spellings = list(dict.fromkeys([*spellings, text]))
        if not self.fits(pa.array([value], pa.large_string()))[0]:
            return spellings, None
        # MySQL would compare text with a number as two doubles, which tell only 15 digits apart.
        if not self.loose and (self.kind == "integer" or self._digits):
            return spellings, int(value) if self.kind == "integer" else Decimal(value)
        return spellings, value

    def _typed_bytes(self, text: str) -> tuple[list[str], Any]:
        if shown := _HEX.fullmatch(text):
            value = bytes.fromhex(shown[1])
        elif self.loose:
            return [text], text
        else:
            value = text.encode()
        return [value.hex()], value

    def _number_spellings(self, number: Decimal) -> list[str]:
        """The shortest comes first. MySQL's driver keeps a decimal's trailing zeros."""
        whole, _, fraction = f"{number:f}".partition(".")
        fraction = fraction.rstrip("0")
        spellings = [f"{whole}.{fraction}" if fraction else str(int(whole))]
        if self._digits and self._digits[1] > len(fraction):
            spellings.append(f"{whole}.{fraction.ljust(self._digits[1], '0')}")
        return spellings

    @property
    def _digits(self) -> tuple[int, int] | None:
        """The precision and scale of a decimal type."""
        found = re.match(r"(?:numeric|decimal)\((\d+), ?(\d+)\)", self.sql, re.IGNORECASE)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def _is_padded(self) -> bool:
        """CHAR(n) pads with spaces, and ignores them."""
        return not self.loose and bool(re.match(r"(char|character)\(|bpchar", self.sql, re.IGNORECASE))

    @property
    def _length(self) -> int | None:
        found = re.search(r"\((\d+)\)", self.sql)
        return int(found[1]) if found else None

    @property
    def kind(self) -> str:
        patterns = {"uuid": "^uuid", "text": "char|text|clob", "integer": "int", "binary": "blob|byte|binary"}
        return next((kind for kind, pattern in patterns.items() if re.search(pattern, self.sql.lower())), "number")

    def fits(self, ids: Column) -> np.ndarray:
        """Which ids the column holds exactly. An id from the events may not fit the catalogue's type."""
        if self.loose and (ids.type == pa.large_binary() or self.kind in ("text", "binary")):
            return np.ones(len(ids), bool)
        if ids.type == pa.large_binary():
            return pc.binary_length(ids).to_numpy() <= (self._length or self.limits.max_bytes or np.inf)
        text = ids.cast(pa.large_string())
        if self.kind == "text":
            return self._fits_text(text)
        if self.loose:  # only text that SQLite would turn into another number is lost
            return _matches(text, _WHOLE) | ~_matches(text, _REAL) | _matches(text, r"^-?\d+\.\d*[1-9]$")
        if self.kind == "integer":
            return self._fits_integer(text)
        if self._digits:
            precision, scale = self._digits
            whole = rf"(0|[1-9]\d{{0,{precision - scale - 1}}})" if precision > scale else "0"
            return _matches(text, rf"^-?{whole}(\.\d{{0,{scale}}}0*)?$")
        return _matches(text, _UUID if self.kind == "uuid" else _REAL)

    def _fits_text(self, text: Column) -> np.ndarray:
        sizes = self._stored_bytes(text)
        lengths = sizes if self.limits.counts_bytes else pc.utf8_length(text).to_numpy()
        fits = (lengths <= (self._length or _MAX_CHARACTERS)) & np.isfinite(sizes)
        if self.limits.max_bytes:
            fits &= sizes <= self.limits.max_bytes
        if not self.limits.takes_nul:
            fits &= ~_matches(text, r"\x00")
        if self._is_padded:
            fits &= ~_matches(text, " $")
        return fits

    def _stored_bytes(self, text: Column) -> np.ndarray:
        """Infinite for text that the database's encoding cannot spell."""
        sizes = pc.binary_length(text).to_numpy().astype(float)
        if self.limits.encoding == "utf-8":
            return sizes
        for at in np.flatnonzero(_matches(text, r"[^\x00-\x7f]")):
            try:
                sizes[at] = len(text[at].as_py().encode(self.limits.encoding))
            except UnicodeEncodeError:
                sizes[at] = np.inf
        return sizes

    def _fits_integer(self, text: Column) -> np.ndarray:
        bits = _BITS.get(re.split(r"\W", self.sql.lower())[0], 64)
        low = 0 if "unsigned" in self.sql.lower() else -(2 ** (bits - 1))
        exact = pa.decimal128(21, 0)  # a double cannot tell 2**63 from the largest bigint
        values = pc.if_else(_matches(text, _WHOLE), text, None).cast(exact)
        from_low = pc.greater_equal(values, pa.scalar(Decimal(low), exact))
        below_top = pc.less(values, pa.scalar(Decimal(low + 2**bits), exact))
        return pc.and_(from_low, below_top).fill_null(False).to_numpy(zero_copy_only=False)

    def convert(self, ids: Column) -> Column:
        """As the driver should send them."""
        if self.kind == "text" and ids.type != pa.large_binary():
            return ids.cast(pa.large_string())
        return ids


def _matches(text: Column, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
