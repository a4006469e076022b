"""A CSV file as people save it, as a DuckDB query that gives the clean file's rows in text."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.settings import ZERO_FRACTION
from .csv_layout import Layout, find_layout, lines_of
from .database import text_literal
from .names import names_an_id

_FRACTION = r"^-?\d*\.\d+$"
_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"  # 1.200
_SAMPLE_ROWS = 2000  # in which a column of decimals shows that it is one
# By the words in DuckDB's message.
_CAUSES = {
    "utf-8": "is not UTF-8 text. Save the file with that encoding",
    "unterminated quote": 'has a quote that is not closed. Close it, and write a quote inside a value as ""',
    "Expected Number of Columns": "has more or fewer fields than the header. Correct it",
    "Maximum line size": "is too long, perhaps because a quote is not closed. Correct it",
}
_OTHER_CAUSE = "has a value that does not fit its column's type. Correct it, or pass all_varchar = true"


@dataclass(frozen=True)
class _Counts:
    """Of one column's cells."""

    filled: int
    numbers: int
    fractions: int  # numbers with a point
    zero_fractions: int  # such as 1001.0
    thousands: int  # such as 1.200


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def line_error(error: BaseException, file: str) -> InputError | None:
    """Without DuckDB's copy of the line, which may name a user."""
    line = re.search(r"CSV Error on Line: (\d+)", str(error))
    if not line:
        return None
    cause = next((cause for words, cause in _CAUSES.items() if words in str(error)), _OTHER_CAUSE)
    return InputError(f"Line {line[1]} of {file} {cause}.")


def tidy_query(connection: Any, path: Path) -> str:
    """It takes a pass over the file, so that a faulty line is refused before any row is used."""
    import duckdb

    try:
        layout = find_layout(connection, path)
        return _query_if_clean(connection, layout) or _tidying_query(connection, layout)
    except duckdb.InvalidInputException as error:
        if clearer := line_error(error, path.name):
            raise clearer from None
        raise


def _select(layout: Layout, values: list[str], rows: str) -> str:
    """Names the values by the header. An empty or repeated name gets a number."""
    times_seen: Counter[str] = Counter()
    selected = []
    for index, (heading, value) in enumerate(zip(layout.header, values, strict=True)):
        name = heading or f"column{index}"
        repeats = times_seen[name.lower()]
        times_seen[name.lower()] += 1
        selected.append(f"{value} AS {identifier(f'{name}_{repeats}' if repeats else name)}")
    return f"SELECT {', '.join(selected)} FROM {rows}"


def _matches(cell: str, value: str, pattern: str) -> str:
    """For a pattern with a point in it. CASE spares the regular expression the cells that have none."""
    return f"CASE WHEN contains({cell}, '.') THEN regexp_matches({value}, '{pattern}') ELSE false END"


def _may_group_thousands(layout: Layout, index: int) -> bool:
    """Semicolons are for places that write a decimal comma, and a point between thousands."""
    return layout.separator == ";" and not names_an_id(layout.header[index])


# A clean file.


def _query_if_clean(connection: Any, layout: Layout) -> str | None:
    """DuckDB's plain, parallel read, if `_tidying_query` would change no cell and refuse no row."""
    import duckdb

    if layout.header_row != 1:
        return None
    exact = replace(layout, width=len(layout.header))  # so that DuckDB itself refuses a ragged row
    # The header is left out as its copies are. DuckDB's own skipping loses rows if a name holds a line break.
    scan = exact.scan("header = false")
    rows = f"(FROM {scan} WHERE NOT ({exact.holds_no_data}))"
    with suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):  # the second: not in parallel
        (header_is_left_out,) = connection.execute(f"SELECT {exact.holds_no_data} FROM {scan} LIMIT 1").fetchone()
        if header_is_left_out and not _has_untidy_cell(connection, exact, scan):
            return _select(exact, exact.cells, rows)
    return None


def _has_untidy_cell(connection: Any, layout: Layout, scan: str) -> bool:
    """A space after a separator, or a number whose point may be no decimal point."""
    signs = [f"starts_with({cell}, ' ')" for cell in layout.cells]
    for cell, holds_decimals in zip(layout.cells, _hold_decimals(connection, layout, scan), strict=True):
        if not holds_decimals:
            signs.append(_matches(cell, cell, _FRACTION))
    return bool(connection.execute(f"SELECT 1 FROM {scan} WHERE {' OR '.join(signs)} LIMIT 1").fetchall())


def _hold_decimals(connection: Any, layout: Layout, scan: str) -> tuple[bool | None, ...]:
    """For each column, whether a top row has a value such as 1.25. One is enough for `_tidied` to leave it alone."""
    tests = []
    for index, cell in enumerate(layout.cells):
        is_decimal = f"regexp_matches({cell}, '{_FRACTION}') AND NOT regexp_matches({cell}, '{ZERO_FRACTION}')"
        if _may_group_thousands(layout, index):
            is_decimal += f" AND NOT regexp_matches({cell}, '{_THOUSANDS}')"
        tests.append(f"bool_or({is_decimal})")
    top_rows = f"(FROM {scan} LIMIT {_SAMPLE_ROWS} OFFSET 1)"
    return connection.execute(f"SELECT {', '.join(tests)} FROM {top_rows}").fetchone()


# Any other file.


def _tidying_query(connection: Any, layout: Layout) -> str:
    layout, columns = _readable_layout(connection, layout)
    values = [_tidied(connection, layout, index, counts) for index, counts in enumerate(columns)]
    return _select(layout, values, layout.rows)


def _readable_layout(connection: Any, layout: Layout) -> tuple[Layout, list[_Counts]]:
    """With the options that read the whole file, and what that reading counted."""
    import duckdb

    try:
        return layout, _check_and_count(connection, layout)
    except duckdb.InvalidInputException:
        with suppress(duckdb.InvalidInputException, InputError):
            escaped = replace(layout, escape="\\")  # as MySQL writes quotes
            return escaped, _check_and_count(connection, escaped)
    lenient = replace(layout, strict=False)  # which mixed line ends need
    return lenient, _check_and_count(connection, lenient)


def _check_and_count(connection: Any, layout: Layout) -> list[_Counts]:
    """One pass, which refuses a row with too few or too many fields."""
    fields = len(layout.header)
    is_short = f"{layout.cells[fields - 1]} IS NULL"
    is_long = f"trim(concat({', '.join(layout.cells[fields:])})) <> ''"
    has_line_break = " OR ".join(f"contains({cell}, chr(10))" for cell in layout.cells)
    aggregates = [f"min(n) FILTER ({is_short} OR {is_long})", f"min(n) FILTER ({has_line_break})"]
    aggregates += [_counting(layout, index) for index in range(fields)]
    select = f"SELECT {', '.join(aggregates)} FROM {layout.rows}"
    first_ragged, first_with_break, *columns = connection.execute(select).fetchall()[0]

    if first_with_break and not layout.strict:  # the value may have swallowed rows
        line, _ = _first_row(connection, layout, f"n = {first_with_break}")
        raise InputError(
            f"Line {line} of {layout.path.name} has a quote that is not closed on that line, in a file with stray "
            "quotes or mixed line ends. Correct the quotes, and save it with one kind of line end."
        )
    if first_ragged:
        line, cells = _first_row(connection, layout, f"n = {first_ragged}")
        if len(cells) > fields:
            problem = f"more fields than the header's {fields}. Put quotes around a value that holds the separator"
        else:
            problem = (
                f"fewer fields than the header's {fields}. Add the missing ones, even if empty, or close its quote"
            )
        raise InputError(f"Line {line} of {layout.path.name} has {problem}.")
    return [_Counts(**column) for column in columns]


def _counting(layout: Layout, index: int) -> str:
    """A struct with the fields of `_Counts`."""
    cell = layout.cells[index]
    value = layout.value(index)
    return (
        f"{{filled: count(*) FILTER ({cell} <> ''), "
        f"numbers: count(TRY_CAST({cell} AS DOUBLE)), "
        f"fractions: count(*) FILTER ({_matches(cell, value, _FRACTION)}), "
        f"zero_fractions: count(*) FILTER ({_matches(cell, value, ZERO_FRACTION)}), "
        f"thousands: count(*) FILTER ({_matches(cell, value, _THOUSANDS)})}}"
    )


def _tidied(connection: Any, layout: Layout, index: int, counts: _Counts) -> str:
    value = f"nullif({layout.value(index)}, '')"
    is_numeric = counts.numbers > counts.filled / 2
    if not (is_numeric and counts.fractions):
        return value
    if counts.zero_fractions == counts.fractions:
        return f"regexp_replace({value}, '{ZERO_FRACTION}', '\\1')"
    # A value such as 1.25 or 0.125 would show that the point is a decimal one.
    if counts.thousands == counts.fractions and _may_group_thousands(layout, index):
        line, _ = _first_row(connection, layout, f"regexp_matches({value}, '{_THOUSANDS}')")
        problem = (
            f"Line {line} of {layout.path.name} has a number like 1.200 in '{layout.header[index]}', which in a file "
            "with semicolons may mean 1200 or 1.2. Save it with no thousands separator, or convert it in a query on "
            "read_csv."
        )
        return f"CASE WHEN n > 0 THEN error({text_literal(problem)})::VARCHAR END"  # only if the column is read
    return value


def _first_row(connection: Any, layout: Layout, where: str) -> tuple[int, list[str]]:
    """The first such row's line and fields. Rows and lines differ by blank lines and line breaks in values."""
    *padded, row_number = connection.execute(f"SELECT * FROM {layout.rows} WHERE {where} LIMIT 1").fetchall()[0]
    cells = [cell for cell in padded if cell is not None]
    # Its line is the first from there on with the same text, quotes aside.
    unquoted = layout.separator.join(cells).replace(layout.quote, "")
    first_line = unquoted.partition("\n")[0]
    lines = f"SELECT replace(c0, ?, '') AS text, row_number() OVER () AS n FROM {lines_of(layout.path)}"
    search = f"SELECT min(n) FROM ({lines}) WHERE n >= {row_number} AND text = ?"
    (line,) = connection.execute(search, [layout.quote, first_line]).fetchall()[0]
    return line or row_number, cells
