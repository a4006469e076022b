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

_WHOLE = r"^(0|-?[1-9]\d{0,19})$"
_REAL = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
# As clients show bytes: 00ff, \x00ff, 0x00FF or X'00FF'.
_HEX = re.compile(r"(?:\\x|0x|x')?((?:[0-9a-f]{2})+)'?", re.IGNORECASE)
_ANY_UUID = re.compile(r"\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_MAX_CHARACTERS = 2000  # in a text type that names no length
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}
# What a type's name says of its values. The first match counts, and a type with none holds numbers.
_KIND_PATTERNS = {"uuid": "^uuid", "text": "char|text|clob", "integer": "int", "binary": "blob|byte|binary"}


@dataclass(frozen=True)
class IdType:
    sql: str
    loose: bool  # SQLite keeps any value in any column
    limits: IdLimits = field(default_factory=IdLimits)

    @classmethod
    def of(cls, declared: str | None, ids: Column, source: Database, output: Database) -> IdType:
        """The source column's own type if the output is the same kind of database, else the output's nearest."""
        if not declared or type(source) is not type(output):
            declared = output.ID_TYPES[_portable_kind(declared, ids)]
        return cls.stored(output.id_type(declared), output)

    @classmethod
    def stored(cls, sql: str, output: Database) -> IdType:
        return cls(sql, loose=not output.ENFORCES_TYPES, limits=output.id_limits())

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
        if not self.loose and self.kind == "integer":
            return spellings, int(value)
        if not self.loose and self._digits:
            return spellings, Decimal(value)
        return spellings, value

    def _typed_bytes(self, text: str) -> tuple[list[str], Any]:
        if hexadecimal := _HEX.fullmatch(text):
            value = bytes.fromhex(hexadecimal[1])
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
        _, scale = self._digits or (0, 0)
        if scale > len(fraction):
            spellings.append(f"{whole}.{fraction.ljust(scale, '0')}")
        return spellings

    @property
    def _digits(self) -> tuple[int, int] | None:
        """The precision and scale of a decimal type."""
        match = re.match(r"(?:numeric|decimal)\((\d+), ?(\d+)\)", self.sql, re.IGNORECASE)
        return (int(match[1]), int(match[2])) if match else None

    @property
    def _is_padded(self) -> bool:
        """CHAR(n) pads with spaces, and ignores them."""
        return not self.loose and bool(re.match(r"(char|character)\(|bpchar", self.sql, re.IGNORECASE))

    @property
    def _length(self) -> int | None:
        match = re.search(r"\((\d+)\)", self.sql)
        return int(match[1]) if match else None

    @property
    def kind(self) -> str:
        return _kind(self.sql)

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
        is_beyond_ascii = _matches(text, r"[^\x00-\x7f]")
        for row in np.flatnonzero(is_beyond_ascii):
            try:
                sizes[row] = len(text[row].as_py().encode(self.limits.encoding))
            except UnicodeEncodeError:
                sizes[row] = np.inf
        return sizes

    def _fits_integer(self, text: Column) -> np.ndarray:
        type_name = re.split(r"\W", self.sql.lower())[0]
        bits = _BITS.get(type_name, 64)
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


def _kind(sql_type: str) -> str:
    for kind, pattern in _KIND_PATTERNS.items():
        if re.search(pattern, sql_type.lower()):
            return kind
    return "number"


def _portable_kind(declared: str | None, ids: Column) -> str:
    """A key of `Database.ID_TYPES`. Ids that were declared as text stay text, even if all of them are digits."""
    if ids.type == pa.large_binary():
        return "binary"
    if declared and _kind(declared) in ("text", "uuid"):
        return _kind(declared)
    return "integer" if pa.types.is_integer(ids.type) else "text"


def _matches(text: Column, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
