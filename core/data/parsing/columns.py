"""Reading a column as people really fill it: text, numbers and true/false."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...settings import fold

type Column = Any  # a pyarrow Array or ChunkedArray

# In lower case. \N is how MySQL and PostgreSQL dump a NULL, and #N/A comes from spreadsheets.
_NOTHING = pa.array(["", "na", "n/a", "nan", "nat", "null", "none", "-", "\\n", "#n/a"], pa.large_string())
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_TRUE = {"1", "1.0", "true", "t", "y", "yes"}
_FALSE = {"0", "0.0", "false", "f", "n", "no"}


def plain(column: Column) -> Column:
    """One contiguous array without dictionary encoding."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def as_text(column: Column, what: str) -> Column:
    """Here and below, `what` names the column in errors."""
    try:
        return plain(column).cast(pa.large_string())
    except pa.ArrowException:
        raise InputError(f"{what} holds {column.type} values, not text. Cast it in a query.") from None


def folded(column: Column, what: str) -> Column:
    """Text without case or stray spaces; empty text is missing."""
    encoded = as_text(column, what).dictionary_encode()  # so that each distinct value is folded once
    values = [fold(value) or None for value in encoded.dictionary.to_pylist()]
    return pa.array(values, pa.large_string()).take(encoded.indices)


def filled(column: Column, what: str) -> Column:
    """Trimmed text, with the usual spellings of "no value" missing."""
    text = pc.utf8_trim_whitespace(as_text(column, what))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _NOTHING), None, text)


def matches(text: Column, pattern: str) -> np.ndarray:
    """In any case. A missing value does not match."""
    return pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False).to_numpy(zero_copy_only=False)


def numbers(column: Column, what: str) -> np.ndarray:
    """float64, NaN where missing or infinite. Dates and times become epoch seconds."""
    column = plain(column)
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
    elif not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()):
        column = filled(column, what)
        invalid = column.filter(present(column) & ~matches(column, NUMBER))
        if len(invalid):
            raise InputError(
                f"{what} holds {invalid[0].as_py()!r}, which is not a plain number. Write numbers like 1234.5, with "
                "no thousands separator, decimal comma or unit, or convert the column in a query."
            )
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def whole_numbers(column: Column, what: str, missing: int) -> np.ndarray:
    """int64, exact even where float64 is not, and `missing` where there is none."""
    column = plain(column)
    if not pa.types.is_temporal(column.type):
        with suppress(pa.ArrowException):
            exact = filled(column, what) if is_text(column) else column
            return exact.cast(pa.int64()).fill_null(missing).to_numpy()
    values = numbers(column, what)  # such as "7.0", or floats with a NaN
    is_known = ~np.isnan(values)
    invalid = values[is_known & ((values != np.round(values)) | (np.abs(values) >= 2.0**63))]
    if len(invalid):
        raise InputError(
            f"{what} holds {invalid[0]}, which is not a whole number of at most 18 digits. "
            "Scale and round the column in a query."
        )
    return np.where(is_known, np.nan_to_num(values).astype(np.int64), missing)


def flags(column: Column, what: str) -> np.ndarray:
    """Booleans; a missing value is false, as in an SQL WHERE."""
    text = folded(column, what)
    for value in text.unique().drop_null().to_pylist():
        if value not in _TRUE | _FALSE:
            raise InputError(
                f"{what} holds {value!r}, which is neither true nor false. Use a boolean, 0/1, true/false or Y/N, "
                "or compute one in a query (such as `stock > 0 AS available`)."
            )
    return pc.is_in(text, pa.array(sorted(_TRUE), pa.large_string())).to_numpy(zero_copy_only=False)


def present(column: Column) -> np.ndarray:
    return column.is_valid().to_numpy(zero_copy_only=False)


def positions(values: Column, among: Column) -> np.ndarray:
    """Where each value stands in `among`, or -1."""
    return pc.index_in(values, among).fill_null(-1).to_numpy()


def distinct(values: Column) -> Column:
    """Sorted, and without the missing value."""
    return values.unique().drop_null().sort()


def concatenated(pieces: list[Column]) -> Column:
    """One column from batches whose types were inferred apart."""
    if not pieces:
        return pa.nulls(0)
    try:
        # Arrow widens types only when it joins tables.
        tables = [pa.table([piece], ["values"]) for piece in pieces]
        return plain(pa.concat_tables(tables, promote_options="permissive")[0])
    except pa.ArrowException:
        return pa.concat_arrays([as_text(piece, "A column") for piece in pieces])


def from_values(values: Any) -> Column:
    """Python or pandas values as one array. A mix of types, which SQLite and pandas allow, becomes text."""
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        return pa.array([_spelled(value) for value in values], pa.large_string())


def _spelled(value: Any) -> str | None:
    if value is None or value is pd.NA or value != value:  # the last holds for NaN and NaT
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
