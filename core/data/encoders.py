"""Encoding the columns of a catalogue as features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..linalg.lanczos import largest_eigenpairs
from ..linalg.matrices import (
    Array,
    Sparse,
    csr,
    entries_where,
    entry_rows,
    product,
    row_counts,
    scale_columns,
    sparse_hstack,
    unit_rows,
    with_values,
)
from ..resources import serial_blas
from ..settings import Clock, Feature
from .features import Encoder, Features, idf
from .parsing.columns import Column, as_text, distinct, filled, folded, is_text, numbers, plain, positions, present
from .parsing.ids import without_zero_fraction
from .parsing.times import UNKNOWN, instants

_BINS = 10


@dataclass(frozen=True)
class Cells:
    """One feature as read: values[i] belongs to row rows[i]. Only a `long` tag table names a row twice."""

    name: str
    feature: Feature
    values: Column
    rows: Array
    long: bool = False


def encode(cells: Sequence[Cells], rows: int, clock: Clock, like: Features | None = None) -> Features:
    """Encode the features that tell rows apart, or exactly those of `like`."""
    known = {encoder.name: encoder for encoder in like.encoders} if like else {}
    blocks, gaps, encoders = [csr((rows, 0))], [csr((rows, 0))], []
    # The order in a config means nothing: columns follow the names, or stand where `like` has them.
    ordered = _in_order_of(like, cells, rows, clock) if like else sorted(cells, key=lambda source: source.name)
    for source in ordered:
        block, encoder = _ENCODE[source.feature.kind](source, rows, clock, known.get(source.name))
        if not like and _is_constant(block, len(np.unique(source.rows)) if not source.long else rows):
            continue
        gaps.append(csr(((row_counts(block) == 0) & (not source.long))[:, None]))
        if not like and (source.feature.components or np.inf) < block.shape[1]:
            encoder = replace(encoder, projection=_components(block, source.feature.components or 0))
        blocks.append(_projected(block, encoder) * np.float32(source.feature.weight))
        encoders.append(encoder)
    owner = np.repeat(np.arange(len(encoders), dtype=np.int32), [block.shape[1] for block in blocks[1:]])
    names = tuple(encoder.name for encoder in encoders)
    return Features(sparse_hstack(blocks), names, owner, sparse_hstack(gaps), tuple(encoders))


def _in_order_of(like: Features, cells: Sequence[Cells], rows: int, clock: Clock) -> list[Cells]:
    by_name = {source.name: source for source in cells}
    # Tag tables with one name are numbered in the config's order ("tags", "tags 2"), so only their rows identify them.
    for stem in list(by_name):
        numbered = re.compile(rf"{re.escape(stem)}( \d+)?")
        namesakes = [source for source in cells if source.long and numbered.fullmatch(source.name)]
        encoders = [encoder for encoder in like.encoders if numbered.fullmatch(encoder.name)]
        encoders = [encoder for encoder in encoders if encoder.name not in by_name or by_name[encoder.name].long]
        if len(namesakes) > 1 and encoders:
            from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

            similarity_tiers = [
                [_likeness(source, encoder, like, rows, clock) for source in namesakes] for encoder in encoders
            ]
            for encoder, source in zip(*linear_sum_assignment(similarity_tiers, maximize=True), strict=True):
                by_name[encoders[encoder].name] = replace(namesakes[source], name=encoders[encoder].name)
    return [by_name[encoder.name] for encoder in like.encoders if encoder.name in by_name]


def _likeness(source: Cells, encoder: Encoder, like: Features, rows: int, clock: Clock) -> float:
    """The cosine between a tag table as it is now, and the columns that the encoder made before."""
    before = like.matrix[:, like.owner == like.names.index(encoder.name)]
    now = _projected(_tokens(source, rows, clock, encoder)[0], encoder)[: before.shape[0]]
    lengths = np.linalg.norm(now.data) * np.linalg.norm(before.data)
    cosine = now.multiply(before).sum() / lengths if lengths else 0.0
    return float(cosine) + 1e-6 * (source.name == encoder.name)  # a tie leaves the names as they are


def _projected(block: Sparse, encoder: Encoder) -> Sparse:
    return block if encoder.projection is None else csr(unit_rows(block @ encoder.projection))


def _is_constant(block: Sparse, rows: int) -> bool:
    first = block[[int(np.argmax(row_counts(block)))]]
    return block.nnz == 0 or (
        block.nnz == first.nnz * rows
        and np.array_equal(block.indices, np.tile(first.indices, rows))
        and np.array_equal(block.data, np.tile(first.data, rows))
    )


def _components(block: Sparse, count: int) -> Array:
    across = csr(block.T)
    with serial_blas():
        _, vectors = largest_eigenpairs(lambda x: product(across, product(block, x)), block.shape[1], count)
    return vectors.astype(np.float32)


def _is_list(column: Column) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _exploded(lists: Column) -> tuple[Column, Array]:
    return lists.flatten(), np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())


def _tokens(cells: Cells, rows: int, _: Clock, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    what, kind = f"Feature '{cells.name}'", cells.feature.kind
    tokens, owners = plain(cells.values), np.arange(len(cells.rows))
    if kind == "text":
        tokens = pc.split_pattern_regex(folded(tokens, what), r"[^\p{L}\p{M}\p{N}]+")
    elif kind == "tags" and not cells.long and not _is_list(tokens):
        text = as_text(tokens, what)
        unwrapped = pc.replace_substring_regex(text, r'^\s*\[|\]\s*$|"', "")
        is_json = pc.match_substring_regex(text, r"^\s*\[.*\]\s*$")
        tokens = pc.split_pattern(pc.if_else(is_json, unwrapped, text), cells.feature.separator)
    if _is_list(tokens):
        tokens, owners = _exploded(tokens)
    tokens = folded(tokens, what)
    vocabulary = encoder.vocabulary if encoder else distinct(tokens)
    assert vocabulary is not None
    columns = positions(tokens, vocabulary)
    if encoder and (columns < 0).any():  # a category 3 may have been learned as 3.0
        columns = np.where(columns < 0, positions(tokens, without_zero_fraction(vocabulary)), columns)
    found = columns >= 0
    counts = csr((np.ones(found.sum()), (cells.rows[owners[found]], columns[found])), (rows, len(vocabulary)))
    encoder = encoder or Encoder(cells.name, vocabulary, idf(counts) if kind == "text" else None, len(vocabulary))
    if encoder.levels is None:
        return with_values(counts, np.ones(counts.nnz)), encoder
    return unit_rows(scale_columns(with_values(counts, 1 + np.log(counts.data)), encoder.levels)), encoder


def _number(cells: Cells, rows: int, clock: Clock, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    """Shared between the two nearest quantiles, so that near values are alike and an outlier moves nothing."""
    what, column = f"Feature '{cells.name}'", plain(cells.values)
    if is_text(column) and pc.any(pc.match_substring_regex(column, r"\d[-/]\w+[-/]\d")).as_py():
        times = instants(column, clock, what)
        values = np.where(times == UNKNOWN, np.nan, times / 1e6)
    else:
        values = numbers(column, what)
    owners, values = cells.rows[~np.isnan(values)], values[~np.isnan(values)]
    if encoder is None:
        edges = np.unique(np.quantile(values, (np.arange(_BINS) + 0.5) / _BINS, method="lower")) if len(values) else []
        edges = np.unique([values.min(), values.max()]) if len(edges) == 1 else np.asarray(edges)
        encoder = Encoder(cells.name, levels=edges, width=len(edges))
    if encoder.levels is None or encoder.width < 2:
        return csr((rows, 0)), encoder
    place = np.interp(values, encoder.levels, np.arange(encoder.width))
    lower = np.minimum(place.astype(np.int32), encoder.width - 2)
    entries = np.concatenate([1 - place + lower, place - lower])
    block = csr((entries, (np.tile(owners, 2), np.concatenate([lower, lower + 1]))), (rows, encoder.width))
    return unit_rows(entries_where(block, block.data != 0)), encoder


def _vector(cells: Cells, rows: int, _: Clock, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    what, lists = f"Feature '{cells.name}'", plain(cells.values)
    if not _is_list(lists):
        lists = pc.split_pattern(filled(pc.utf8_trim(as_text(lists, what), "[]{}() \t\r\n"), what), ",")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    widths = np.union1d(lengths[lengths > 0], [encoder.width] if encoder else []).astype(int)
    if len(widths) > 1:
        raise InputError(f"{what} holds vectors of lengths {widths[0]} and {widths[-1]}. Give them all one length.")
    width, has = int(widths.max(initial=0)), present(lists) & (lengths > 0)
    values = numbers(lists.flatten(), what).reshape(has.sum(), width)
    vectors = csr(unit_rows(np.where(np.isnan(values).any(axis=1, keepdims=True), 0, values)))
    block = csr((vectors.data, (cells.rows[has][entry_rows(vectors)], vectors.indices)), (rows, width))
    return block, encoder or Encoder(cells.name, width=width)


_ENCODE = {"category": _tokens, "tags": _tokens, "text": _tokens, "number": _number, "vector": _vector}
