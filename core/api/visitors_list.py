"""One visitor's list as a pandas table. Through Arrow and `to_pandas`, that would take as long as scoring it."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from ..data.parsing.columns import Column, is_text
from ..linalg.matrices import Array
from ..recommend.list_kinds import RECOMMENDATIONS, USER
from ..recommend.lists import Lists
from ..recommend.sources import SOURCES

_COLUMNS = pd.Index([name for name in RECOMMENDATIONS.columns if name != USER.name])
_TEXT = pd.StringDtype("pyarrow", np.nan)


class ListWriter:
    """For one catalogue."""

    def __init__(self, item_ids: Column) -> None:
        self._are_text = is_text(item_ids)
        self._are_numbers = pa.types.is_integer(item_ids.type)
        self._ids = item_ids.to_numpy(zero_copy_only=False)

    def frame(self, lists: Lists) -> pd.DataFrame:
        """The recommendations view's columns, but for the user's."""
        count = np.count_nonzero(lists.is_filled)
        items = self._ids[lists.columns[0, :count]]
        columns = [
            np.arange(1, count + 1, dtype=np.int32),
            _text(items) if self._are_text else items,
            lists.scores[0, :count],
            _text([SOURCES[source] for source in lists.sources[0, :count].tolist()]),
            self._reasons(lists.because[0, :count]),
        ]
        blocks = [(_as_block(values), np.array([place])) for place, values in enumerate(columns)]
        return create_dataframe_from_blocks(blocks, pd.RangeIndex(count), _COLUMNS.view())

    def _reasons(self, items: Array) -> Any:
        if self._are_numbers:  # which a missing one must not turn into floats
            return pd.arrays.IntegerArray(self._ids[items], items < 0)
        ids = np.where(items < 0, None, self._ids[items])  # pyright: ignore[reportCallIssue, reportArgumentType]
        return _text(ids) if self._are_text else ids


def _text(values: Any) -> Any:
    return pd.arrays.ArrowStringArray(pa.array(values, pa.large_string()), dtype=_TEXT)


def _as_block(values: Any) -> Any:
    return values[None, :] if isinstance(values, np.ndarray) else values
