"""All the lists of one run, and how to bring them up to date by rescoring only what a change can reach."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .data.dataset import Dataset
from .data.split import by_part
from .kernels.fingerprints import add_dense, add_sparse
from .linalg.matrices import Array, Matrix, csr, parts, with_values
from .linalg.row_blocks import stacked
from .lists import Lists, concatenated
from .models.popular import FittedPopular
from .recommender import HISTORY, ITEM_FEATURES, Recommender
from .storage import storable


@storable
@dataclass(frozen=True, eq=False)
class Edition:
    lists: dict[str, Lists]  # by table
    frame: Dataset  # the users and items, without events
    user_prints: Array
    item_prints: Array

    def facts(self) -> dict[str, Any]:
        """What the gate and the record of runs want to know."""
        lists, popular = self.lists["recommendations"], self.lists["popular"]
        return {
            "users": len(lists.rows),
            "items": int(self.frame.items.eligible.sum()),
            "top_n": lists.columns.shape[1],
            "recommendations": int((lists.columns >= 0).sum()),
            "popular": int((popular.columns >= 0).sum()),
            "distinct": int(np.count_nonzero(np.bincount(lists.columns[lists.columns >= 0]))),
            "finite": all(bool(np.isfinite(found.scores[found.columns >= 0]).all()) for found in self.lists.values()),
        }


@dataclass(frozen=True)
class Change:
    retired: Array  # the rows whose old lists end
    lists: Lists  # the lists that begin


def first_edition(recommender: Recommender, recommendations_only: bool = False) -> Edition:
    lists = {
        "recommendations": recommender.recommendations(recommender.users, reasons=True),
        "popular": recommender.popular(),
    }
    if not recommendations_only:
        lists["similar_items"] = recommender.similar_items(recommender.similar_item_rows)
        lists["audiences"] = recommender.audiences(recommender.audience_items)
    return Edition(lists, recommender.data.without_events(), _user_prints(recommender), _item_prints(recommender))


def next_edition(recommender: Recommender, old: Edition) -> tuple[Edition, dict[str, Change]]:
    """`recommender` is the old edition's, `on` newer data."""
    data, user_prints, item_prints = recommender.data, _user_prints(recommender), _item_prints(recommender)
    users, items = _differing(user_prints, old.user_prints), _differing(item_prints, old.item_prints)
    only_changed = replace(data.items, eligible=data.items.eligible & items)
    entrants = replace(
        recommender, data=data.with_sides(data.users, only_changed), options=recommender.options.but(new_item_slots=0)
    )
    # In these cases an item can reorder a list without outscoring its last entry.
    reorders = (
        recommender.options.repeat_items
        or recommender.options.new_item_slots
        or isinstance(recommender.warm, FittedPopular)
    )
    users |= bool(reorders and items.any())

    def stale(name: str, rows: Array, changed: Array, best_entrant: Callable[[Array, int], Lists]) -> Array:
        before = old.lists[name]
        kept = before.take(
            np.isin(before.rows, rows)
            & ~changed[before.rows]
            & ~(items[before.columns] & (before.columns >= 0)).any(axis=1)
        )
        safe = (
            ~_enters(best_entrant(kept.rows, 1), kept)
            if only_changed.eligible.any() and len(kept.rows)
            else slice(None)
        )
        return np.setdiff1d(rows, kept.rows[safe], assume_unique=True)

    rows = {
        "recommendations": recommender.users,
        "similar_items": recommender.similar_item_rows,
        "audiences": recommender.audience_items,
        "popular": np.zeros(1, int),
    }
    fresh = {
        "recommendations": recommender.recommendations(
            stale("recommendations", rows["recommendations"], users, entrants.recommendations), reasons=True
        ),
        "similar_items": recommender.similar_items(
            stale("similar_items", rows["similar_items"], items, entrants.similar_items)
        ),
        "audiences": recommender.audiences(rows["audiences"]),
        "popular": recommender.popular(),
    }
    merged = {name: _merged(old.lists[name], fresh[name], rows[name], exact=name == "recommendations") for name in rows}
    lists = {name: whole for name, (whole, _) in merged.items()}
    return Edition(lists, data.without_events(), user_prints, item_prints), {
        name: change for name, (_, change) in merged.items()
    }


def _enters(entrant: Lists, lists: Lists) -> Array:
    tier, last_tier = (
        np.where(found == ITEM_FEATURES, HISTORY, found) for found in (entrant.sources[:, 0], lists.sources[:, -1])
    )
    last = lists.scores[:, -1]
    outscores = (tier == last_tier) & (entrant.scores[:, 0] >= last - 1e-3 * np.abs(last))
    return (entrant.columns[:, 0] >= 0) & ((lists.columns[:, -1] < 0) | (tier < last_tier) | outscores)


def _merged(old: Lists, fresh: Lists, rows: Array, exact: bool) -> tuple[Lists, Change]:
    """Unless `exact`, a list whose scores moved but whose order did not is left as it is."""
    _, before, after = np.intersect1d(old.rows, fresh.rows, assume_unique=True, return_indices=True)
    was, now = old.take(before), fresh.take(after)
    same = was.columns == now.columns
    if exact:
        same &= (
            np.isclose(was.scores, now.scores, rtol=1e-4, atol=0)
            & (was.sources == now.sources)
            & (was.because == now.because)
        )
    begun = fresh.take(~np.isin(fresh.rows, now.rows[same.all(axis=1)]))
    stays = np.isin(old.rows, rows) & ~np.isin(old.rows, begun.rows)
    whole = concatenated([old.take(stays), begun])
    return whole.take(np.argsort(whole.rows, kind="stable")), Change(old.rows[~stays], begun)


def _differing(prints: Array, old: Array) -> Array:
    return np.append(prints[: len(old)] != old, np.ones(len(prints) - len(old), bool))


def row_prints(rows: int, matrices: Iterable[Matrix | None], begun: Array | None = None) -> Array:
    """Absent matrices count as zeros. It goes on from the prints `begun` on earlier ones."""
    prints = np.zeros(rows, np.uint64) if begun is None else begun
    for matrix in matrices:
        if sp.issparse(matrix):
            indptr, indices, values = parts(matrix)
            add_sparse(indptr, indices, values.view(np.uint32), prints)
        else:
            values = np.zeros((rows, 0)) if matrix is None else matrix if matrix.ndim == 2 else matrix[:, None]
            add_dense(np.ascontiguousarray(values, np.float32).view(np.uint32), prints)
    return prints


def _user_prints(recommender: Recommender) -> Array:
    users, rules = recommender.data.users, recommender.rules
    allowed = None if rules.segments is None else rules.segments + 2
    begun = stacked(by_part(recommender, _history_prints, np.arange(len(users))))
    return row_prints(
        len(users), [users.features.matrix, users.features.missing, users.links, rules.excluded, allowed], begun
    )


def _history_prints(recommender: Recommender, everyone: Array) -> Array:
    data, models = recommender.data, recommender.models
    histories = [model.data.liked for model in models]
    for faded in (model.data for model in models if model.settings.fade_days):
        histories.append(with_values(faded.liked, (faded.liked_at // 10**6 % (2**24 - 3)).astype(np.float32)))
    counts = data.frequencies if recommender.options.repeat_items else None
    return row_prints(len(everyone), [data.seen, *histories, counts])


def _item_prints(recommender: Recommender) -> Array:
    data, rules = recommender.data, recommender.rules
    scoring = [
        part
        for tier in recommender.tiers(np.empty(0, int), repeats=False)
        for part in (tier.boost, *(right for _, right in tier.terms))
    ]
    flags = [
        data.items.eligible,
        data.item_counts > 0,
        data.item_has_events,
        rules.groups,
        None if rules.allowed is None else csr(rules.allowed.T),
    ]
    return row_prints(len(data.items), [*scoring, *flags, data.items.features.matrix])
