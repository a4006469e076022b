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
    pattern,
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
from .parsing.words import words

_QUANTILES = 10
_JSON_LIST = r"^\s*\[.*\]\s*$"
_JSON_PUNCTUATION = r'^\s*\[|\]\s*$|"'
_DATE = r"\d[-/]\w+[-/]\d"


@dataclass(frozen=True)
class Cells:
    """One feature as read: values[i] belongs to row rows[i]. Only a tag table names a row twice."""

    name: str
    feature: Feature
    values: Column
    rows: Array
    from_tag_table: bool = False

    @property
    def what(self) -> str:
        """Names it in errors."""
        return f"Feature '{self.name}'"


def encode(sources: Sequence[Cells], rows: int, clock: Clock, like: Features | None = None) -> Features:
    """Encode the features that tell rows apart, or exactly those of `like`."""
    # The order in a config means nothing: columns follow the names, or stand where `like` has them.
    if like is None:
        ordered = [(cells, None) for cells in sorted(sources, key=lambda cells: cells.name)]
    else:
        ordered = _with_encoders_of(like, sources, rows)

    blocks, gaps, encoders = [], [], []
    for cells, learned in ordered:
        block, encoder = _encode_feature(cells, rows, clock, learned)
        if learned is None:
            rows_described = rows if cells.from_tag_table else len(np.unique(cells.rows))
            if _is_constant(block, rows_described):
                continue
            components = cells.feature.components
            if components and components < block.shape[1]:
                encoder = replace(encoder, projection=_right_singular_vectors(block, components))
        # A row that a tag table leaves out is known to have no tags.
        is_missing = np.zeros(rows, bool) if cells.from_tag_table else row_counts(block) == 0
        gaps.append(csr(is_missing[:, None]))
        blocks.append(_projected(block, encoder) * np.float32(cells.feature.weight))
        encoders.append(encoder)

    names = tuple(encoder.name for encoder in encoders)
    owner = np.repeat(np.arange(len(encoders), dtype=np.int32), [block.shape[1] for block in blocks])
    no_columns = csr((rows, 0))  # gives the shape when there is no feature
    matrix = sparse_hstack([no_columns, *blocks])
    missing = sparse_hstack([no_columns, *gaps])
    return Features(matrix, names, owner, missing, tuple(encoders))


def _with_encoders_of(like: Features, sources: Sequence[Cells], rows: int) -> list[tuple[Cells, Encoder]]:
    """The features that `like` has, in its order, each with the encoder that it learned."""
    by_name = {cells.name: cells for cells in sources}
    column_names = {cells.name for cells in sources if not cells.from_tag_table}
    # Tag tables with one name are numbered in the config's order ("tags", "tags 2"), so only their rows identify them.
    for stem in list(by_name):
        numbered = re.compile(rf"{re.escape(stem)}( \d+)?")
        tables = [cells for cells in sources if cells.from_tag_table and numbered.fullmatch(cells.name)]
        encoders = [encoder for encoder in like.encoders if numbered.fullmatch(encoder.name)]
        encoders = [encoder for encoder in encoders if encoder.name not in column_names]
        if len(tables) > 1 and encoders:
            by_name |= _matched(tables, encoders, like, rows)
    return [(by_name[encoder.name], encoder) for encoder in like.encoders if encoder.name in by_name]


def _matched(tables: list[Cells], encoders: list[Encoder], like: Features, rows: int) -> dict[str, Cells]:
    """Tag tables under the names of the encoders whose earlier columns they most resemble."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    cosines = [[_cosine(table, encoder, like, rows) for table in tables] for encoder in encoders]
    matched = {}
    for encoder_index, table_index in zip(*linear_sum_assignment(cosines, maximize=True), strict=True):
        name = encoders[encoder_index].name
        matched[name] = replace(tables[table_index], name=name)
    return matched


def _cosine(table: Cells, encoder: Encoder, like: Features, rows: int) -> float:
    """Between a tag table as it is now, and the columns that the encoder made before."""
    before = like.matrix[:, like.owner == like.names.index(encoder.name)]
    block, _ = _encode_tokens(table, rows, encoder)
    now = _projected(block, encoder)[: before.shape[0]]
    lengths = np.linalg.norm(now.data) * np.linalg.norm(before.data)
    cosine = now.multiply(before).sum() / lengths if lengths else 0.0
    tie_break = 1e-6 if table.name == encoder.name else 0.0  # a tie leaves the names as they are
    return float(cosine) + tie_break


def _projected(block: Sparse, encoder: Encoder) -> Sparse:
    return block if encoder.projection is None else csr(unit_rows(block @ encoder.projection))


def _is_constant(block: Sparse, rows: int) -> bool:
    """Whether the block is empty, or holds one and the same row `rows` times."""
    if block.nnz == 0:
        return True
    fullest = block[[int(np.argmax(row_counts(block)))]]
    return (
        block.nnz == fullest.nnz * rows
        and np.array_equal(block.indices, np.tile(fullest.indices, rows))
        and np.array_equal(block.data, np.tile(fullest.data, rows))
    )


def _right_singular_vectors(block: Sparse, count: int) -> Array:
    transposed = csr(block.T)
    with serial_blas():
        _, vectors = largest_eigenpairs(lambda x: product(transposed, product(block, x)), block.shape[1], count)
    return vectors.astype(np.float32)


def _encode_feature(cells: Cells, rows: int, clock: Clock, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    """The feature's block of columns, and the encoder, which is learned now if none is given."""
    match cells.feature.kind:
        case "category" | "tags" | "text":
            return _encode_tokens(cells, rows, encoder)
        case "number":
            return _encode_number(cells, rows, clock, encoder)
        case "vector":
            return _encode_vector(cells, rows, encoder)


def _is_list(column: Column) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _list_lengths(lists: Column) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _tokens(cells: Cells, character_pairs: bool) -> tuple[Column, Array]:
    """Every category, tag or word, and the row that it belongs to."""
    values = plain(cells.values)
    if cells.feature.kind == "text":
        values = words(folded(values, cells.what), character_pairs)
    elif cells.feature.kind == "tags" and not cells.from_tag_table and not _is_list(values):
        text = as_text(values, cells.what)
        is_json = pc.match_substring_regex(text, _JSON_LIST)
        unwrapped = pc.replace_substring_regex(text, _JSON_PUNCTUATION, "")
        values = pc.split_pattern(pc.if_else(is_json, unwrapped, text), cells.feature.separator)
    if _is_list(values):
        return folded(values.flatten(), cells.what), np.repeat(cells.rows, _list_lengths(values))
    return folded(values, cells.what), cells.rows


def _encode_tokens(cells: Cells, rows: int, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    """A column for each token: 0/1 for categories and tags, and TF-IDF for text."""
    tokens, token_rows = _tokens(cells, encoder.character_pairs if encoder else True)
    vocabulary = encoder.vocabulary if encoder else distinct(tokens)
    assert vocabulary is not None
    columns = positions(tokens, vocabulary)
    if encoder and (columns < 0).any():  # a category 3 may have been learned as 3.0
        columns = np.where(columns < 0, positions(tokens, without_zero_fraction(vocabulary)), columns)
    is_known = columns >= 0
    counts = csr((np.ones(is_known.sum()), (token_rows[is_known], columns[is_known])), (rows, len(vocabulary)))
    if encoder is None:
        levels = idf(counts) if cells.feature.kind == "text" else None
        encoder = Encoder(cells.name, vocabulary, levels, len(vocabulary), character_pairs=True)
    if encoder.levels is None:
        return pattern(counts), encoder
    term_frequencies = with_values(counts, 1 + np.log(counts.data))
    return unit_rows(scale_columns(term_frequencies, encoder.levels)), encoder


def _numbers_or_dates(cells: Cells, clock: Clock) -> Array:
    """Dates become epoch seconds. NaN is missing."""
    column = plain(cells.values)
    if is_text(column) and pc.any(pc.match_substring_regex(column, _DATE)).as_py():
        times = instants(column, clock, cells.what)
        return np.where(times == UNKNOWN, np.nan, times / 1e6)
    return numbers(column, cells.what)


def _quantiles(values: Array) -> Array:
    """The distinct values at 5%, 15%... 95%. If those are all one, the lowest and the highest."""
    if not len(values):
        return np.empty(0)
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    quantiles = np.unique(np.quantile(values, shares, method="lower"))
    return quantiles if len(quantiles) > 1 else np.unique([values.min(), values.max()])


def _encode_number(cells: Cells, rows: int, clock: Clock, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    """Shared between the two nearest quantiles, so that near values are alike and an outlier moves nothing."""
    values = _numbers_or_dates(cells, clock)
    has_value = ~np.isnan(values)
    values = values[has_value]
    if encoder is None:
        quantiles = _quantiles(values)
        encoder = Encoder(cells.name, levels=quantiles, width=len(quantiles))
    if encoder.levels is None or encoder.width < 2:
        return csr((rows, 0)), encoder
    # A value at place 2.3 puts 0.7 in column 2 and 0.3 in column 3.
    place = np.interp(values, encoder.levels, np.arange(encoder.width))
    lower = np.minimum(place.astype(np.int32), encoder.width - 2)
    shares = np.concatenate([1 - place + lower, place - lower])
    columns = np.concatenate([lower, lower + 1])
    block = csr((shares, (np.tile(cells.rows[has_value], 2), columns)), (rows, encoder.width))
    return unit_rows(entries_where(block, block.data != 0)), encoder


def _encode_vector(cells: Cells, rows: int, encoder: Encoder | None) -> tuple[Sparse, Encoder]:
    """An embedding, as a list or as text such as "[0.1, 0.2]". One that holds a NaN is missing."""
    lists = plain(cells.values)
    if not _is_list(lists):
        text = pc.utf8_trim(as_text(lists, cells.what), "[]{}() \t\r\n")
        lists = pc.split_pattern(filled(text, cells.what), ",")
    lengths = _list_lengths(lists)
    learned_width = [encoder.width] if encoder else []
    widths = np.union1d(lengths[lengths > 0], learned_width).astype(int)
    if len(widths) > 1:
        raise InputError(
            f"{cells.what} holds vectors of lengths {widths[0]} and {widths[-1]}. Give them all one length."
        )
    width = int(widths.max(initial=0))

    has_vector = present(lists) & (lengths > 0)
    values = numbers(lists.flatten(), cells.what).reshape(has_vector.sum(), width)
    has_gap = np.isnan(values).any(axis=1, keepdims=True)
    vectors = csr(unit_rows(np.where(has_gap, 0, values)))
    vector_rows = cells.rows[has_vector]
    block = csr((vectors.data, (vector_rows[entry_rows(vectors)], vectors.indices)), (rows, width))
    return block, encoder or Encoder(cells.name, width=width)
