"""How a CSV file is laid out: its separator, its quotes and its header.

DuckDB does all the parsing. Its sniffer is not used: one ragged line makes it read a file as a single column, and it
takes a line that starts with # for a comment.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low, mode
from typing import Any, NamedTuple

from ...core.errors import InputError
from .database import text_literal

_SEPARATORS = ",;\t|"
_TOP_ROWS = 200  # that show the separator and the header
_SPARE_FIELDS = 4  # read beyond the header's, to tell trailing separators from a value too many
# On one thread, since DuckDB cannot otherwise pad the rows of a file with line breaks in its values.
_IN_ORDER = "header = false, parallel = false"
# An empty field is '', and one that the row lacks is NULL.
_PADDED = f"{_IN_ORDER}, null_padding = true, nullstr = chr(2)"
_BYTE_ORDER_MARK = "chr(65279)"
_BLANK = r"[\s\x1a]*"  # DOS ends a file with \x1a


@dataclass(frozen=True)
class Layout:
    """In its SQL, the fields are the text columns c0, c1 and so on."""

    path: Path
    separator: str
    width: int  # fields to read: more than the header has, so that a long row shows
    quote: str = '"'
    escape: str = '"'
    strict: bool = True
    header: tuple[str, ...] = ()
    header_row: int = 0  # counting from 1

    @property
    def cells(self) -> list[str]:
        return [f"c{index}" for index in range(self.width)]

    def scan(self, options: str) -> str:
        columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in self.cells)
        return (
            f"read_csv({text_literal(str(self.path))}, auto_detect = false, columns = {{{columns}}}, "
            f"delim = {text_literal(self.separator)}, quote = {text_literal(self.quote)}, "
            f"escape = {text_literal(self.escape)}, strict_mode = {self.strict}, {options})"
        )

    @property
    def rows(self) -> str:
        """Those below the header, but for blank ones and copies of the header. The column `n` numbers them."""
        numbered = f"SELECT *, row_number() OVER () AS n FROM {self.scan(_PADDED)}"
        return f"(SELECT * FROM ({numbered}) WHERE n > {self.header_row} AND NOT ({self.holds_no_data}))"

    @property
    def holds_no_data(self) -> str:
        """Whether a row is blank, or a copy of the header."""
        header_cells = [
            f"trim(coalesce(c{index}, ''), {_BYTE_ORDER_MARK} || ' ') = {text_literal(name)}"
            for index, name in enumerate(self.header)
        ]
        blank_cells = [f"regexp_full_match(coalesce({cell}, ''), '{_BLANK}')" for cell in self.cells]
        # A look at the first cell clears most rows, at a small part of the cost. '!' follows the space in ASCII.
        is_data = f"c0 >= '!' AND NOT contains(c0, {text_literal(self.header[0])})"
        in_full = f"({' AND '.join(header_cells)}) OR ({' AND '.join(blank_cells)})"
        return f"CASE WHEN {is_data} THEN false ELSE {in_full} END"

    def value(self, index: int) -> str:
        """Without the spaces after a separator."""
        return f"ltrim(c{index}, ' ')" if index else "c0"


class _Fit(NamedTuple):
    """How well a separator fits a file's top rows. Earlier fields count first."""

    splits_rows: bool  # into several fields, regularly in over a quarter of the rows
    regular_rows: int
    fields: int


def lines_of(path: Path) -> str:
    """The file's lines, whole, in the column `c0`. With one column, DuckDB keeps the blank ones."""
    unsplit = Layout(path, separator="\x01", width=1, quote="", escape="", strict=False)
    return unsplit.scan(f"{_IN_ORDER}, null_padding = false")


def find_layout(connection: Any, path: Path) -> Layout:
    """With the separator that gives the most rows of one width."""
    lines = [line or "" for (line,) in connection.execute(f"FROM {lines_of(path)} LIMIT {_TOP_ROWS}").fetchall()]
    if not any(line.strip() for line in lines):
        raise InputError(f"{path.name} is empty. It needs at least a header row.")
    quote = "'" if re.fullmatch("'.*'", lines[0]) else '"'
    fits: dict[Layout, _Fit] = {}
    for separator in _SEPARATORS:
        most_separators = max(line.count(separator) for line in lines)
        if not most_separators and separator != ",":  # a file with none has one column
            continue
        layout = Layout(path, separator, width=most_separators + 2, quote=quote, escape=quote)
        if rows := _top_rows(connection, layout):
            layout = _with_header(layout, rows)
            fits[layout] = _fit(layout, rows)
    if not fits:
        raise InputError(f"{path.name} has no header row. Name the columns in its first line.")
    return max(fits, key=lambda layout: fits[layout])


def _top_rows(connection: Any, layout: Layout) -> dict[int, list[str]]:
    """Those that are not blank, by their number."""
    lenient = replace(layout, strict=False).scan(f"{_PADDED}, ignore_errors = true")
    rows = {}
    for number, padded in enumerate(connection.execute(f"FROM {lenient} LIMIT {_TOP_ROWS}").fetchall(), 1):
        row = [cell.strip() for cell in padded if cell is not None]
        if any(row):
            rows[number] = row
    return rows


def _with_header(layout: Layout, rows: dict[int, list[str]]) -> Layout:
    """The header is the first row that is as full as most. A title above it is shorter."""
    usual_width = mode(len(row) for row in rows.values())
    usual_filled = median_low(_filled_width(row) for row in rows.values())

    def is_full(row: list[str]) -> bool:
        # The rows may end in a separator that the header lacks.
        return _filled_width(row) >= usual_filled and len(row) >= usual_width - 1

    number, row = next((number, row) for number, row in rows.items() if is_full(row))
    header = tuple(row[: _filled_width(row)])
    return replace(layout, header=header, header_row=number, width=len(header) + _SPARE_FIELDS)


def _fit(layout: Layout, rows: dict[int, list[str]]) -> _Fit:
    fields = len(layout.header)
    from_header = [row for number, row in rows.items() if number >= layout.header_row]
    regular_rows = sum(_filled_width(row) <= fields <= len(row) for row in from_header)
    return _Fit(fields > 1 and regular_rows > len(rows) / 4, regular_rows, fields)


def _filled_width(row: list[str]) -> int:
    """Up to the last field that holds something."""
    return max(index for index, cell in enumerate(row) if cell) + 1
