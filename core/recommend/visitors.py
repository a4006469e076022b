"""Lists for visitors whom the data does not know. Each is scored as the only user of a partition of that data."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.events import Events
from ..data.features import Features
from ..data.parsing.times import NEVER
from ..data.partitioned import Frame
from ..data.side import Side
from ..linalg.matrices import Array, column_counts, csr, pattern
from ..linalg.reuse import Memo
from ..models.fitted import Fitted
from ..resources import serial_blas
from .lists import Lists
from .recommender import Recommender

_THE_VISITOR = np.arange(1)


class Visitors:
    """It keeps all that depends only on the models and the catalogue. Threads may share one."""

    def __init__(self, recommender: Recommender) -> None:
        self._recommender = replace(recommender, rules=recommender.rules.without_users(), arm_models={})
        self._frame = _frame(recommender.data)
        self._frames = {model: _frame(model.data) for model in self._recommender.models}
        self._memo = Memo()

    def recommendations(self, events: Events, n: int) -> Lists:
        """One list. The events are all of user 0, and in the order of their items."""
        history = replace(self._frame.empty, events=events)

        def for_visitor(model: Fitted) -> Fitted:
            return model.for_stranger(self._frames[model].filled(history))

        recommender = replace(self._recommender.with_models(for_visitor), data=self._frame.filled(history))
        with self._memo.in_use(), serial_blas():
            return recommender.recommendations(_THE_VISITOR, n, reasons=True)


def _frame(data: AnyDataset) -> Frame:
    empty: Dataset = data.without_events()
    return Frame(replace(empty, users=stranger(data.users)), data.statistics)


def stranger(users: Side) -> Side:
    """One user of whom nothing is known, as one who is not in the users' table is read."""
    features = users.features
    nothing = csr((1, features.matrix.shape[1]))
    missing = csr(~_are_tag_tables(features)[None, :])
    exists = np.ones(1, bool)
    blank = Features(nothing, features.names, features.owner, missing)
    return Side(pa.array([0]), blank, listed=exists, eligible=exists, since=np.full(1, NEVER))


def _are_tag_tables(features: Features) -> Array:
    """For each feature. Only in a tag table can a row have no value and yet not be missing."""
    width = len(features.owner)
    owners = csr((np.ones(width), features.owner, np.arange(width + 1)), (width, len(features.names)))
    rows_with_values = column_counts(pattern(features.matrix) @ owners)
    return rows_with_values + column_counts(features.missing) < features.matrix.shape[0]
