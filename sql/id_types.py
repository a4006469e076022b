"""The SQL type that ids are published in."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.data.columns import Column
from .database import Database
from .sqlite import Sqlite

_WHOLE = r"^(0|-?[1-9]\d{0,19})$"
_REAL = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}


@dataclass(frozen=True)
class IdType:
    sql: str
    loose: bool  # SQLite keeps any value in any column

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
        return cls(sql, isinstance(output, Sqlite))

    def typed(self, text: str) -> tuple[list[str], Any]:
        """An id from the command line: each way that ingest may spell it, and as a value for this column or None."""
        text = text.lower() if self.kind == "uuid" else text
        if self.kind == "binary" and re.fullmatch(r"([0-9a-fA-F]{2})+", text):
            return [text.lower()], bytes.fromhex(text)
        return [text], text if self.fits(pa.array([text], pa.large_string()))[0] else None

    @property
    def kind(self) -> str:
        patterns = {"uuid": "^uuid", "text": "char|text|clob", "integer": "int", "binary": "blob|byte|binary"}
        return next((kind for kind, pattern in patterns.items() if re.search(pattern, self.sql.lower())), "number")

    def fits(self, ids: Column) -> np.ndarray:
        """Which ids the type holds exactly. An id from the events may not fit the catalogue's type."""
        if ids.type == pa.large_binary() or (self.loose and self.kind in ("text", "binary")):
            return np.ones(len(ids), bool)
        text, kind = ids.cast(pa.large_string()), self.kind

        def matches(pattern: str) -> np.ndarray:
            return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)

        if kind == "text":
            length = re.search(r"\((\d+)\)", self.sql)
            return pc.utf8_length(text).to_numpy() <= (int(length[1]) if length else 2000)
        if self.loose:  # only text that SQLite would turn into another number is lost
            return matches(_WHOLE) | ~matches(_REAL) | matches(r"^-?\d+\.\d*[1-9]$")
        if kind != "integer":
            return matches(_UUID if kind == "uuid" else _REAL)
        bits, unsigned = _BITS.get(re.split(r"\W", self.sql.lower())[0], 64), "unsigned" in self.sql.lower()
        values = pc.if_else(matches(_WHOLE), text, "nan").cast(pa.float64()).to_numpy()
        low, high = (0, 2**bits - 1) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        return (values >= float(low)) & (values <= float(high))

    def convert(self, ids: Column) -> Column:
        """As the driver should send them."""
        if self.kind == "text" and ids.type != pa.large_binary():
            return ids.cast(pa.large_string())
        return ids
