"""Blanking users in what is stored. Their positions stay, empty and nameless, so that everyone else's do too."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.dataset import Dataset
from ..data.features import Features
from ..linalg.matrices import Array, Sparse, column_counts, entries_where, entry_rows
from ..models.baselines.simple import FittedTable
from ..models.fitted import Fitted
from ..recommend.list_kinds import LISTS, USER
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from .edition import Edition
from .forgotten import Forgotten


def without(content: Any, forgotten: Forgotten) -> Any:
    """A stored model, edition or overview with no trace of these users; the same object if it had none."""
    if isinstance(content, dict):
        samples = [sample for sample in content["samples"] if sample["user"] not in forgotten]
        return content if len(samples) == len(content["samples"]) else content | {"samples": samples}
    is_model = isinstance(content, Recommender)
    frame = content.data if is_model else content.frame
    if not (users := forgotten(frame.users.ids)):
        return content
    return recommender_without(content, users) if is_model else edition_without(content, users)


def _without_orphaned_words(features: Features, before: Sparse) -> Features:
    """A category, tag or word that only these users had goes too. Its column stays, under a name that no text has."""
    orphaned = (column_counts(before) > 0) & (column_counts(features.matrix) == 0)
    encoders = list(features.encoders)
    for number, encoder in enumerate(encoders):
        if encoder.vocabulary is not None and encoder.projection is None:
            words = pc.if_else(orphaned[features.owner == number], "", encoder.vocabulary)
            encoders[number] = replace(encoder, vocabulary=words)
    return replace(features, encoders=tuple(encoders))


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
    features = replace(side.features, matrix=blank(side.features.matrix), missing=blank(side.features.missing))
    side = replace(
        side,
        ids=pc.if_else(gone, stand_ins, side.ids),
        features=_without_orphaned_words(features, side.features.matrix),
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
    lists = dict(edition.lists)
    for name, own in edition.lists.items():
        if LISTS[name].owner == USER:
            lists[name] = own.take(~np.isin(own.rows, users))
        elif LISTS[name].member == USER:
            lists[name] = _without_members(own, users)
    fingerprints = edition.user_prints.copy()
    fingerprints[users] = 0
    return replace(edition, lists=lists, frame=_frame_without(edition.frame, users), user_prints=fingerprints)


def _without_members(lists: Lists, members: list[int]) -> Lists:
    """The later entries move up."""
    gone = np.isin(lists.columns, members)
    order = np.argsort(gone, axis=1, kind="stable")
    columns = np.take_along_axis(np.where(gone, -1, lists.columns), order, 1)
    scores = np.take_along_axis(np.where(gone, -np.inf, lists.scores), order, 1)
    return replace(lists, columns=columns, scores=scores)
