"""A CSV file as people save it, as a DuckDB query that gives the clean file's rows in text.

DuckDB does all the parsing. Its sniffer is not used: one ragged line makes it read a file as a single column, and it
takes a line that starts with # for a comment.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low, mode
from typing import Any

from ...core.errors import InputError
from ...core.settings import ZERO_FRACTION
from .names import names_an_id

_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"  # 1.200
_SEPARATORS = ",;\t|"
_TOP_ROWS = 200  # that show the separator and the header
_SPARE_FIELDS = 4  # read beyond the header's, to tell trailing separators from a value too many
_PADDED = "null_padding = true, nullstr = chr(2)"  # an empty field is '', and one that the row lacks is NULL
_CAUSES = {
    "utf-8": "is not UTF-8 text. Save the file with that encoding",
    "unterminated quote": 'has a quote that is not closed. Close it, and write a quote inside a value as ""',
    "Expected Number of Columns": "has more or fewer fields than the header. Correct it",
    "Maximum line size": "is too long, perhaps because a quote is not closed. Correct it",
}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def line_error(error: BaseException, file: str) -> InputError | None:
    """Without DuckDB's copy of the line, which may name a user."""
    if not (line := re.search(r"CSV Error on Line: (\d+)", str(error))):
        return None
    unfit = "has a value that does not fit its column's type. Correct it, or pass all_varchar = true"
    cause = next((cause for sign, cause in _CAUSES.items() if sign in str(error)), unfit)
    return InputError(f"Line {line[1]} of {file} {cause}.")


@dataclass(frozen=True)
class _File:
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
        return [f"c{at}" for at in range(self.width)]

    def scan(self, options: str = _PADDED) -> str:
        """On one thread, since DuckDB cannot otherwise pad the rows of a file with line breaks in its values."""
        columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in self.cells)
        return (
            f"read_csv({literal(str(self.path))}, auto_detect = false, header = false, columns = {{{columns}}}, "
            f"delim = {literal(self.separator)}, quote = {literal(self.quote)}, escape = {literal(self.escape)}, "
            f"parallel = false, strict_mode = {self.strict}, {options})"
        )

    @property
    def rows(self) -> str:
        """Those below the header, but for blank ones and copies of the header."""
        is_header = " AND ".join(
            f"trim(coalesce(c{at}, ''), chr(65279) || ' ') = {literal(name)}" for at, name in enumerate(self.header)
        )
        is_blank = " AND ".join(f"regexp_full_match(coalesce({cell}, ''), '[\\s\\x1a]*')" for cell in self.cells)
        numbered = f"SELECT *, row_number() OVER () AS n FROM {self.scan()}"
        return f"(SELECT * FROM ({numbered}) WHERE n > {self.header_row} AND NOT ({is_header}) AND NOT ({is_blank}))"

    def value(self, at: int) -> str:
        """Without the spaces after a separator."""
        return f"ltrim(c{at}, ' ')" if at else "c0"


def tidy_query(connection: Any, path: Path) -> str:
    import duckdb

    try:
        file, columns = _inspected(connection, _with_header(connection, path))
    except duckdb.InvalidInputException as error:
        if clearer := line_error(error, path.name):
            raise clearer from None
        raise
    seen: Counter[str] = Counter()
    selected = []
    for at, (name, column) in enumerate(zip(file.header, columns, strict=True)):
        name = name or f"column{at}"
        unique = f"{name}_{seen[name.lower()]}" if seen[name.lower()] else name
        seen[name.lower()] += 1
        selected.append(f"{_tidied(connection, file, at, column)} AS {identifier(unique)}")
    return f"SELECT {', '.join(selected)} FROM {file.rows}"


def _lines(path: Path) -> str:
    """The file's lines, whole, in the column `c0`. With one column, DuckDB keeps the blank ones."""
    return _File(path, "\x01", 1, quote="", escape="", strict=False).scan("null_padding = false")


def _with_header(connection: Any, path: Path) -> _File:
    """The separator that gives the most rows of one width, and the first full row under any title."""
    lines = [line or "" for (line,) in connection.execute(f"FROM {_lines(path)} LIMIT {_TOP_ROWS}").fetchall()]
    if not any(line.strip() for line in lines):
        raise InputError(f"{path.name} is empty. It needs at least a header row.")
    quote = "'" if re.fullmatch("'.*'", lines[0]) else '"'
    candidates = []
    for separator in _SEPARATORS:
        most = max(line.count(separator) for line in lines)
        if not most and separator != ",":
            continue
        file = _File(path, separator, most + 2, quote, quote)
        lenient = replace(file, strict=False).scan(f"{_PADDED}, ignore_errors = true")
        top = connection.execute(f"FROM {lenient} LIMIT {_TOP_ROWS}")
        rows = {n: [cell.strip() for cell in row if cell is not None] for n, row in enumerate(top.fetchall(), 1)}
        rows = {n: row for n, row in rows.items() if any(row)}
        if not rows:
            continue
        usual = mode(len(row) for row in rows.values())
        full = median_low(len(_filled(row)) for row in rows.values())
        at = next(n for n, row in rows.items() if len(_filled(row)) >= full and (len(row) >= usual - 1))
        header = tuple(_filled(rows[at]))
        regular = sum(len(_filled(row)) <= len(header) <= len(row) for n, row in rows.items() if n >= at)
        validation_score = (len(header) > 1 and regular > len(rows) / 4, regular, len(header))
        candidates.append(
            (validation_score, replace(file, header=header, header_row=at, width=len(header) + _SPARE_FIELDS))
        )
    if not candidates:
        raise InputError(f"{path.name} has no header row. Name the columns in its first line.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _filled(row: list[str]) -> list[str]:
    """Up to the last field that holds something."""
    return row[: max(at for at, cell in enumerate(row) if cell) + 1]


def _inspected(connection: Any, file: _File) -> tuple[_File, list[dict[str, Any]]]:
    """The options that read the whole file, and what `_figures` says of each column."""
    import duckdb

    try:
        return file, _figures(connection, file)
    except duckdb.InvalidInputException:
        with suppress(duckdb.InvalidInputException, InputError):
            escaped = replace(file, escape="\\")  # as MySQL writes quotes
            return escaped, _figures(connection, escaped)
    lenient = replace(file, strict=False)  # which mixed line ends need
    return lenient, _figures(connection, lenient)


def _figures(connection: Any, file: _File) -> list[dict[str, Any]]:
    """One pass, which also refuses a row with too few or too many fields."""
    last = len(file.header) - 1
    spare = ", ".join(file.cells[last + 1 :])
    has_break = " OR ".join(f"contains({cell}, chr(10))" for cell in file.cells)
    figures = [f"min(n) FILTER (c{last} IS NULL OR trim(concat({spare})) <> '')", f"min(n) FILTER ({has_break})"]
    for at in range(len(file.header)):
        value = file.value(at)
        dotted = f"contains(c{at}, '.')"
        fraction = f"{dotted} AND regexp_matches({value}, '^-?\\d*\\.\\d+$')"
        figures.append(
            f"{{filled: count(*) FILTER (c{at} <> ''), "
            f"numbers: count(TRY_CAST(c{at} AS DOUBLE)), "
            f"fractions: count(*) FILTER ({fraction}), "
            f"zero_fractions: count(*) FILTER ({dotted} AND regexp_matches({value}, '{ZERO_FRACTION}')), "
            f"thousands: count(*) FILTER ({dotted} AND regexp_matches({value}, '{_THOUSANDS}'))}}"
        )
    ragged, broken, *columns = connection.execute(f"SELECT {', '.join(figures)} FROM {file.rows}").fetchall()[0]
    if broken and not file.strict:  # the value may have swallowed rows
        line, _ = _row(connection, file, f"n = {broken}")
        raise InputError(
            f"Line {line} of {file.path.name} has a quote that is not closed on that line, in a file with stray quotes "
            "or mixed line ends. Correct the quotes, and save it with one kind of line end."
        )
    if ragged:
        line, cells = _row(connection, file, f"n = {ragged}")
        problem = "fewer fields than the header's {}. Add the missing ones, even if empty, or close its quote"
        if len(cells) > len(file.header):
            problem = "more fields than the header's {}. Put quotes around a value that holds the separator"
        raise InputError(f"Line {line} of {file.path.name} has {problem.format(len(file.header))}.")
    return columns


def _tidied(connection: Any, file: _File, at: int, figures: dict[str, Any]) -> str:
    value, name = f"nullif({file.value(at)}, '')", file.header[at]
    if not figures["fractions"] or figures["numbers"] <= figures["filled"] / 2:
        return value
    if figures["zero_fractions"] == figures["fractions"]:
        return f"regexp_replace({value}, '{ZERO_FRACTION}', '\\1')"
    # Semicolons are for places that write a decimal comma. A value such as 1.25 or 0.125 shows that this is not one.
    if file.separator == ";" and figures["thousands"] == figures["fractions"] and not names_an_id(name):
        line, _ = _row(connection, file, f"regexp_matches({value}, '{_THOUSANDS}')")
        problem = (
            f"Line {line} of {file.path.name} has a number like 1.200 in '{name}', which in a file with semicolons "
            "may mean 1200 or 1.2. Save it with no thousands separator, or convert it in a query on read_csv."
        )
        return f"CASE WHEN n > 0 THEN error({literal(problem)})::VARCHAR END"  # only if the column is read
    return value


def _row(connection: Any, file: _File, where: str) -> tuple[int, list[str]]:
    """The first such row's line and fields. Rows and lines differ by blank lines and line breaks in values."""
    *cells, number = connection.execute(f"SELECT * FROM {file.rows} WHERE {where} LIMIT 1").fetchall()[0]
    cells = [cell for cell in cells if cell is not None]
    text = file.separator.join(cells).replace(file.quote, "").partition("\n")[0]
    lines = f"SELECT replace(c0, ?, '') AS text, row_number() OVER () AS n FROM {_lines(file.path)}"
    finding = f"SELECT min(n) FROM ({lines}) WHERE n >= {number} AND text = ?"
    (line,) = connection.execute(finding, [file.quote, text]).fetchall()[0]
    return line or number, cells
