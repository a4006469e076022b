"""Ids of any type, matched exactly across tables. Inside the library they are int64, text or bytes."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...resources import blocks
from ...settings import ZERO_FRACTION
from .columns import Column, as_text, plain, positions

_IDS_AT_ONCE = 250_000  # each becomes a Python object
_LEAST_OVERLAP = 0.05  # of the smaller table's ids


def clean_ids(column: Column, what: str) -> Column:
    """Ids as given, never trimmed or case-folded. A blank one is missing, and a whole real number is an integer."""
    column = plain(column)
    kind = column.type
    if isinstance(kind, pa.UuidType):
        column = pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.large_string())
    elif pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return column.cast(pa.large_binary())
    elif pa.types.is_floating(kind):
        column = pc.if_else(pc.is_nan(column), None, column)
        significand_bits = 53 if kind == pa.float64() else 24
        largest = pc.max(pc.abs(column)).as_py() or 0
        if largest >= 2**significand_bits:
            raise InputError(f"{what} holds floating-point ids too large to be exact. Store them as integers or text.")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        with suppress(pa.ArrowInvalid):  # one is a fraction, or too large: all become text
            return column.cast(pa.int64())
    text = as_text(column, what)
    blank = pc.or_(pc.equal(pc.binary_length(text), 0), pc.utf8_is_space(text))
    return pc.if_else(blank, None, text) if pc.any(blank).as_py() else text


def same_type(columns: Sequence[Column], what: str) -> list[Column]:
    """Clean id columns in one type: the first column's if it holds them all exactly, else text."""
    for kind in (columns[0].type, pa.large_string()):
        try:
            converted = [column.cast(kind) for column in columns]
            # Casting back shows any loss: "007" becomes 7, and then "7".
            if all(new.cast(old.type).equals(old) for new, old in zip(converted, columns, strict=True)):
                return converted
        except pa.ArrowException:
            continue
    raise InputError(f"{what} are binary in one table and not in another. Cast them to one type in a query.")


def made_up_ids(numbers: np.ndarray, like: Column) -> Column:
    """Numbers as ids of the type of `like`."""
    ids = pa.array(numbers)
    return ids if pa.types.is_integer(like.type) else ids.cast(pa.large_string()).cast(like.type)


def id_hashes(ids: Column) -> np.ndarray:
    """Of the ids as text, since one odd id turns a column of integers into text."""
    text = ids.cast(pa.large_string()) if pa.types.is_integer(ids.type) else ids
    hashes = np.empty(len(ids), np.uint64)
    for block in blocks(len(ids), _IDS_AT_ONCE):
        hashes[block] = pd.util.hash_array(text[block].to_numpy(zero_copy_only=False), categorize=False)
    return hashes


def without_zero_fraction(text: Column) -> Column:
    """1001.0 becomes 1001."""
    return pc.replace_substring_regex(text, ZERO_FRACTION, r"\1")


def other_spellings(ids: Column) -> list[Column]:
    """How the same ids may have stood in a CSV file. A spelling that is another of the ids is missing."""
    if ids.type == pa.large_binary():
        return []
    text = ids.cast(pa.large_string())
    bare = without_zero_fraction(pc.utf8_ltrim(text, " "))
    with_fraction = pc.replace_substring_regex(bare, r"^(-?\d+)$", r"\1.0")
    spellings = [bare, with_fraction]
    spellings += [pc.replace_substring_regex(spelling, r"^(.)", r" \1") for spelling in spellings]  # as after ", "
    return [pc.if_else(positions(spelling, text) < 0, spelling, None) for spelling in spellings]


def _shared(left: Column, right: Column) -> int:
    return int((positions(left, right) >= 0).sum())


def overlap(left: Column, right: Column) -> bool:
    """Two tables that share almost no ids are joined on the wrong columns, or spell ids differently."""
    smaller = min(len(left), len(right))
    if not smaller:
        return True
    return _shared(left, right) >= max(1, _LEAST_OVERLAP * smaller)


def require_overlap(left: Column, right: Column, left_name: str, right_name: str, role: str) -> None:
    if overlap(left, right):
        return
    shared = _shared(left, right)
    examples = [str(ids[:3].to_pylist()) for ids in (left, right)]
    raise InputError(
        f"Only {shared:,} ids are in both {left_name} (such as {examples[0]}) and {right_name} (such as "
        f"{examples[1]}). Check that the right columns are named; ids must match in case and spacing.",
        user_ids=examples if role == "user" else (),
    )
