"""Side features as one sparse matrix. Categories and tags are 0/1; the other kinds have rows of unit length."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, suggestion
from ..linalg.lanczos import largest_eigenpairs
from ..linalg.matrices import (
    Array,
    Sparse,
    column_counts,
    csr,
    entries_where,
    entry_rows,
    product,
    row_counts,
    rows_of,
    scale_columns,
    sparse_hstack,
    unit_rows,
    with_values,
)
from ..resources import serial_blas
from ..settings import Clock, Feature
from ..storage import storable
from .parsing.columns import Column, as_text, distinct, filled, folded, is_text, numbers, plain, positions, present
from .parsing.ids import without_zero_fraction
from .parsing.times import UNKNOWN, instants

_BINS = 10
storable(Feature)


@dataclass(frozen=True)
class Cells:
    """One feature as read: values[i] belongs to row rows[i]. Only a `long` tag table names a row twice."""

    name: str
    feature: Feature
    values: Column
    rows: Array
    long: bool = False


@storable
@dataclass(frozen=True, eq=False)
class Encoder:
    """What encoding learned about one feature, so that later rows get the same columns."""

    name: str
    vocabulary: Column | None = None
    levels: Array | None = None  # a word's IDF, or a number's bin edges
    width: int = 0  # before `projection`
    projection: Array | None = None


@storable
@dataclass(frozen=True, eq=False)
class Features:
    matrix: Sparse  # rows x columns
    names: tuple[str, ...]
    owner: Array  # for each column, its feature's place in `names`
    missing: Sparse  # rows x features: where the value is unknown, which differs from an absent tag
    encoders: tuple[Encoder, ...] = ()

    @classmethod
    def from_matrix(cls, matrix: Any, rows: int) -> "Features":
        """Values as given; NaN is missing."""
        matrix = csr((rows, 0)) if matrix is None else csr(matrix.copy())
        if matrix.shape[0] != rows or np.isinf(matrix.data).any():
            raise InputError(f"Features must be finite or NaN, in {rows:,} rows; these have {matrix.shape[0]:,} rows.")
        gaps = entries_where(matrix, np.isnan(matrix.data))
        patchy = np.flatnonzero(column_counts(gaps))
        owner = np.zeros(matrix.shape[1], np.int32)
        owner[patchy] = 1 + np.arange(len(patchy))
        names = ("features", *(f"column {column}" for column in patchy)) if matrix.shape[1] else ()
        missing = csr((np.ones(gaps.nnz), owner[gaps.indices], gaps.indptr), (rows, len(names)))
        return cls(entries_where(matrix, np.nan_to_num(matrix.data) != 0), names, owner, missing)

    @property
    def described(self) -> Array:
        return row_counts(self.matrix) > 0

    @property
    def observed(self) -> int:
        """The number of cells that are not missing."""
        widths = np.bincount(self.owner, minlength=len(self.names))
        return int(self.matrix.shape[0] * widths.sum() - column_counts(self.missing) @ widths)

    @cached_property
    def across(self) -> Sparse:
        return csr(self.matrix.T)

    def take(self, rows: Array) -> "Features":
        return replace(self, matrix=rows_of(self.matrix, rows), missing=rows_of(self.missing, rows))

    def weighted(self, weights: Mapping[str, float]) -> "Features":
        factors = np.array([weights.get(name, 1.0) for name in self.names], np.float32)
        if np.all(factors == 1):
            return self
        matrix = scale_columns(self.matrix, factors[self.owner])
        return replace(self, matrix=entries_where(matrix, matrix.data != 0))

    def column_label(self, column: int) -> str:
        """Such as `brand: acme`."""
        owner = self.owner[column]
        encoder = self.encoders[owner] if self.encoders else None
        if encoder is None or encoder.vocabulary is None or encoder.projection is not None:
            return self.names[owner]
        return f"{encoder.name}: {encoder.vocabulary[int(column - np.argmax(self.owner == owner))].as_py()}"


def require_known(weights: Mapping[str, float], names: Sequence[str]) -> None:
    for name in weights:
        if name not in names:
            raise InputError(
                f"feature_weights names '{name}', which is not a feature in use. {suggestion(name, names)}"
            )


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


def idf(matrix: Sparse) -> Array:
    return 1 + np.log((1 + np.count_nonzero(row_counts(matrix))) / (1 + column_counts(matrix)))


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
