"""Blanking users in what is stored. Their positions stay, empty and nameless, so that everyone else's do too."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.dataset import Dataset
from ..data.features import Features
from ..data.parsing.columns import Column
from ..data.parsing.ids import made_up_ids
from ..linalg.matrices import Array, Sparse, column_counts, entries_where, entry_rows
from ..models.fitted import Fitted
from ..recommend.list_kinds import USER, Layout
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from .edition import Edition
from .forgotten import Forgotten
from .overview import Overview


def without(content: Any, forgotten: Forgotten) -> Any:
    """A stored recommender, edition or overview with no trace of these users; the same object if it had none."""
    match content:
        case Recommender():
            users = forgotten(content.data.users.ids)
            return _recommender_without(content, users) if users else content
        case Edition():
            users = forgotten(content.frame.users.ids)
            return _edition_without(content, users) if users else content
        case _:
            return _overview_without(content, forgotten)


def _overview_without(overview: Overview, forgotten: Forgotten) -> Overview:
    samples = [sample for sample in overview["samples"] if sample["user"] not in forgotten]
    if len(samples) == len(overview["samples"]):
        return overview
    return {**overview, "samples": samples}


def _recommender_without(recommender: Recommender, users: list[int]) -> Recommender:
    def blanked(model: Fitted) -> Fitted:
        assert isinstance(model.data, Dataset)  # a stored model's data has no events, so none are on a cluster
        return replace(model.without_users(np.array(users)), data=_frame_without(model.data, users))

    return replace(recommender.with_models(blanked), data=_frame_without(recommender.data, users))


def _edition_without(edition: Edition, users: list[int]) -> Edition:
    lists = {name: _lists_without(edition.layout(name), lists, users) for name, lists in edition.lists.items()}
    fingerprints = edition.user_prints.copy()
    fingerprints[users] = 0
    named = dict(edition.named)
    for name, each in named.items():
        if each.shown is not None and edition.layout(name).owner == USER:
            named[name] = replace(each, shown=_rows_emptied(each.shown, np.isin(np.arange(each.shown.shape[0]), users)))
    frame = _frame_without(edition.frame, users)
    return replace(edition, lists=lists, frame=frame, user_prints=fingerprints, named=named)


def _lists_without(kind: Layout, lists: Lists, users: list[int]) -> Lists:
    if kind.owner == USER:
        return lists.take(~np.isin(lists.rows, users))
    if kind.member == USER:
        return lists.without(np.array(users))
    return lists


def _frame_without(frame: Dataset, users: list[int]) -> Dataset:
    """`frame` is a dataset without events."""
    before = frame.users
    everyone = np.arange(len(before))
    gone = np.isin(everyone, users)
    blanked = replace(
        before,
        ids=pc.if_else(gone, _placeholder_ids(before.ids), before.ids),
        features=_features_without(before.features, gone),
        listed=before.listed & ~gone,
        eligible=before.eligible & ~gone,
        since=np.where(gone, 0, before.since),
        links=None if before.links is None else _links_without(before.links, gone),
        labels=None if before.labels is None else before.labels.take(pa.array(everyone, mask=gone)),
    )
    return replace(frame, users=blanked)


def _placeholder_ids(ids: Column) -> Column:
    """A different one for each position, from the bottom of the 64-bit integers, where no real id is expected."""
    return made_up_ids(np.iinfo(np.int64).min + np.arange(len(ids)), like=ids)


def _features_without(features: Features, gone: Array) -> Features:
    """A category, tag or word that only these users had goes too. Its column stays, under a name that no text has."""
    matrix = _rows_emptied(features.matrix, gone)
    orphaned = (column_counts(features.matrix) > 0) & (column_counts(matrix) == 0)
    encoders = list(features.encoders)
    for number, encoder in enumerate(encoders):
        if encoder.vocabulary is not None and encoder.projection is None:
            words = pc.if_else(orphaned[features.owner == number], "", encoder.vocabulary)
            encoders[number] = replace(encoder, vocabulary=words)
    return replace(features, matrix=matrix, missing=_rows_emptied(features.missing, gone), encoders=tuple(encoders))


def _links_without(links: Sparse, gone: Array) -> Sparse:
    return entries_where(links, ~gone[entry_rows(links)] & ~gone[links.indices])


def _rows_emptied(matrix: Sparse, gone: Array) -> Sparse:
    return entries_where(matrix, ~gone[entry_rows(matrix)])
