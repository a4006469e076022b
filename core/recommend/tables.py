"""Lists as long tables of the source's ids."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..data.parsing.columns import Column
from .list_kinds import ITEM_GROUP, LIST_NAME, REASON, Layout, Role
from .lists import Lists
from .sources import SOURCES


def as_table(
    layout: Layout, lists: Lists, ids: Mapping[Role, Column], name: str = "", item_groups: Column | None = None
) -> pa.Table:
    """A row for each filled place of each list. A named list gives its `name`, and those of its `item_groups`."""
    cells = np.nonzero(lists.is_filled)
    rows, places = cells
    groups, places = np.divmod(places, lists.length // (1 if item_groups is None else len(item_groups)))
    columns = {
        "position": (places + 1).astype(np.int32),
        layout.member.name: ids[layout.member.role].take(lists.columns[cells]),
        "score": lists.scores[cells],
    }
    if layout.owner:
        columns[layout.owner.name] = ids[layout.owner.role].take(lists.rows[rows])
    if layout.is_shared and item_groups is not None:
        columns[LIST_NAME] = pa.repeat(pa.scalar(name, pa.large_string()), len(rows))
        columns[ITEM_GROUP.name] = item_groups.take(groups)
    if layout.has_reasons:
        reasons = lists.because[cells]
        columns["source"] = pa.array(SOURCES).take(lists.sources[cells])
        columns[REASON.name] = ids[REASON.role].take(pa.array(reasons, mask=reasons < 0))
    return pa.table(columns).select(layout.columns)
