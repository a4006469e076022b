"""Blanking users in what is stored. Their positions stay, empty and nameless, so that everyone else's do too."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .data.dataset import Dataset
from .edition import Edition
from .linalg.matrices import Array, Sparse, entries_where, entry_rows
from .models.baselines import FittedTable
from .models.fitted import Fitted
from .recommender import Recommender


def _frame_without(frame: Dataset, users: list[int]) -> Dataset:
    side, gone = frame.users, np.isin(np.arange(len(frame.users)), users)

    def blank(matrix: Sparse, columns: Array | None = None) -> Sparse:
        return entries_where(
            matrix, ~gone[entry_rows(matrix)] & (True if columns is None else ~columns[matrix.indices])
        )

    stand_ins = pa.array(np.iinfo(np.int64).min + np.arange(len(side)))
    stand_ins = (
        stand_ins if pa.types.is_integer(side.ids.type) else stand_ins.cast(pa.large_string()).cast(side.ids.type)
    )
    side = replace(
        side,
        ids=pc.if_else(gone, stand_ins, side.ids),
        features=replace(side.features, matrix=blank(side.features.matrix), missing=blank(side.features.missing)),
        listed=side.listed & ~gone,
        eligible=side.eligible & ~gone,
        since=np.where(gone, 0, side.since),
        links=None if side.links is None else blank(side.links, gone),
        labels=None if side.labels is None else side.labels.take(pa.array(np.arange(len(side)), mask=gone)),
    )
    return replace(frame, users=side)


def recommender_without(stored: Recommender, users: list[int]) -> Recommender:
    def blanked(model: Fitted) -> Fitted:
        model = replace(model, data=_frame_without(model.data, users))
        if isinstance(model, FittedTable):
            return replace(model, users=model.users * ~np.isin(np.arange(len(model.users)), users)[:, None])
        return model

    return replace(stored.with_models(blanked), data=_frame_without(stored.data, users))


def edition_without(edition: Edition, users: list[int]) -> Edition:
    own, audiences = edition.lists["recommendations"], edition.lists["audiences"]
    gone = np.isin(audiences.columns, users)
    order = np.argsort(gone, axis=1, kind="stable")
    columns, scores = (
        np.take_along_axis(np.where(gone, empty, held), order, 1)
        for empty, held in ((-1, audiences.columns), (-np.inf, audiences.scores))
    )
    lists = {
        "recommendations": own.take(~np.isin(own.rows, users)),
        "audiences": replace(audiences, columns=columns, scores=scores),
    }
    prints = edition.user_prints.copy()
    prints[users] = 0
    return Edition(edition.lists | lists, _frame_without(edition.frame, users), prints, edition.item_prints)
