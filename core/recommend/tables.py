"""Lists as long tables of the source's ids."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..data.parsing.columns import Column
from .list_kinds import REASON, ListKind, Role
from .lists import Lists
from .recommender import SOURCES


def as_table(kind: ListKind, lists: Lists, ids: Mapping[Role, Column]) -> pa.Table:
    """A row for each filled place of each list."""
    cells = np.nonzero(lists.is_filled)
    rows, places = cells
    columns = {
        "position": (places + 1).astype(np.int32),
        kind.member.name: ids[kind.member.role].take(lists.columns[cells]),
        "score": lists.scores[cells],
    }
    if kind.owner:
        columns[kind.owner.name] = ids[kind.owner.role].take(lists.rows[rows])
    if kind.has_reasons:
        reasons = lists.because[cells]
        columns["source"] = pa.array(SOURCES).take(lists.sources[cells])
        columns[REASON.name] = ids[REASON.role].take(pa.array(reasons, mask=reasons < 0))
    return pa.table(columns).select(kind.columns)
