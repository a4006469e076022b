"""The protocols: what is hidden from training, and what counts as right."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..data.dataset import Dataset
from ..data.parsing.times import DAY, NEVER
from ..errors import InputError
from ..linalg.matrices import Array, Sparse, contains, csr, entries_where, entry_rows, row_counts
from ..settings import Evaluation, Protocol

WARM, COLD_USER, COLD_ITEM, BOTH_COLD = "warm", "cold_user", "cold_item", "both_cold"
FOLDS = 5
_ENOUGH = 3000  # test cases, after which more folds add more time than certainty


@dataclass(frozen=True)
class Cases:
    rows: Array  # users; items in the cold-item cohort of a ranking protocol
    truth: Sparse  # one row for each


@dataclass(frozen=True)
class Split:
    train: Dataset
    cases: dict[str, Cases]
    one_truth: bool = False  # score as if one random true entry were the truth, averaged over all of them


def protocol_for(data: Dataset, plan: Evaluation) -> Protocol:
    return plan.protocol or ("holdout" if data.timeline is None else "temporal")


def splits(data: Dataset, plan: Evaluation, repeats: bool = False, hidden_share: float = 0) -> list[Split]:
    """The folds that have anything to test.

    With `hidden_share`, holdout hides that much of every user's history at once.
    """
    protocol, random, made, tested = protocol_for(data, plan), np.random.default_rng(plan.seed), [], 0
    folds = {
        "temporal": lambda: _temporal(data, plan, repeats),
        "holdout": lambda: _holdout(data, plan, repeats, hidden_share, random),
        "cold_items": lambda: _cold(data, COLD_ITEM, random),
        "cold_users": lambda: _cold(data, COLD_USER, random),
        "ratings": lambda: _ratings(data, random),
    }[protocol]()
    for _, split in zip(range(plan.folds or FOLDS), folds, strict=False):
        cases = {cohort: sampled(found, plan.sample, random) for cohort, found in split.cases.items()}
        cases = {cohort: found for cohort, found in cases.items() if len(found.rows)}
        if cases and split.train.liked.nnz:
            made.append(replace(split, cases=cases))
            counted = [WARM] if protocol == "temporal" else cases
            tested += sum(len(cases[cohort].rows) for cohort in counted if cohort in cases)
        if not plan.folds and (tested >= _ENOUGH or len(made) * len(data.events.user) > 4e6):
            break
    return made


def _cases(truth: Sparse, wanted: Array | bool = True) -> Cases:
    rows = np.flatnonzero((row_counts(truth) > 0) & wanted)
    return Cases(rows, truth[rows])


def sampled(cases: Cases, most: int, random: np.random.Generator) -> Cases:
    if len(cases.rows) <= most:
        return cases
    chosen = np.sort(random.choice(len(cases.rows), most, replace=False))
    return Cases(cases.rows[chosen], cases.truth[chosen])


def _temporal(data: Dataset, plan: Evaluation, repeats: bool) -> Iterator[Split]:
    if data.timeline is None:
        raise InputError("The temporal protocol needs event times. Name a `time` column, or use protocol 'holdout'.")
    end, pace = data.timeline
    window = int(plan.window_days * DAY) if plan.window_days else pace
    for back in count(1):
        yield cut_at(data, end - back * window, NEVER if back == 1 else end - (back - 1) * window, repeats)


def cut_at(data: Dataset, cut: int, stop: int, repeats: bool) -> Split:
    """Train before `cut`, and test from there until `stop`."""
    times = data.events.time
    assert times is not None
    train, later = data.before(cut), data.keeping((times >= cut) & (times < stop)).liked
    wanted = train.items.eligible[later.indices]
    if not repeats:
        wanted &= ~contains(train.seen, entry_rows(later), later.indices)
    truth, known = entries_where(later, wanted), row_counts(train.seen) > 0
    reachable = known & train.reachable
    audiences = csr(entries_where(later, reachable[entry_rows(later)] & ~train.item_has_events[later.indices]).T)
    cases = {
        WARM: _cases(truth, known),
        COLD_USER: _cases(truth, ~known),
        COLD_ITEM: _cases(audiences, data.items.eligible),
    }
    return Split(train, cases)


def _holdout(
    data: Dataset, plan: Evaluation, repeats: bool, share: float, random: np.random.Generator
) -> Iterator[Split]:
    fold_of, active = _folds(np.ones(len(data.users), bool), random), np.count_nonzero(data.user_counts)
    # What gets hidden is a whole pair; or with repeats one event, so that the item may stay in the history.
    users, items, liked, keeping = entry_rows(data.seen), data.seen.indices, data.is_liked, data.keeping_pairs
    if repeats:
        users, items, keeping = data.events.user, data.events.item, data.keeping
        liked = np.repeat(liked, np.diff(data.pair_starts))
    testable = liked & data.items.eligible[items] & (data.user_counts >= 2)[users]
    for fold in range(FOLDS):
        tested = random.random(len(fold_of)) < plan.sample / active if share else fold_of == fold
        units = np.flatnonzero(testable & tested[users])
        owners = users[units]
        place = np.arange(len(units)) - np.searchsorted(owners, owners)
        shuffled = units[np.argsort(owners + random.random(len(units)))]
        hidden = shuffled[place < np.maximum(share * data.user_counts[owners], 1).astype(int)]
        kept = np.ones(len(users), bool)
        kept[hidden] = False
        truth = csr((np.ones(len(hidden)), (users[hidden], items[hidden])), data.shape)
        yield Split(keeping(kept), {WARM: _cases(truth)}, one_truth=True)


def _folds(members: Array, random: np.random.Generator) -> Array:
    fold_of = np.full(len(members), -1)
    fold_of[random.permutation(np.flatnonzero(members))] = np.arange(members.sum()) % FOLDS
    return fold_of


def _cold(data: Dataset, cohort: str, random: np.random.Generator) -> Iterator[Split]:
    of_items, liked = cohort == COLD_ITEM, data.liked
    fold_of = _folds((data.item_counts if of_items else data.user_counts) > 0, random)
    for fold in range(FOLDS):
        removed = fold_of == fold
        train = data.keeping(~removed[data.events.item if of_items else data.events.user])
        if of_items:
            truth = csr(entries_where(liked, ((train.user_counts > 0) & train.reachable)[entry_rows(liked)]).T)
        else:
            truth = entries_where(liked, data.items.eligible[liked.indices])
        yield Split(train, {cohort: _cases(truth, removed)}, one_truth=of_items)


def _ratings(data: Dataset, random: np.random.Generator) -> Iterator[Split]:
    """A fifth of the users and of the items are held out whole, then a fifth of the remaining ratings."""
    if not data.is_ratings:
        raise InputError("The ratings protocol needs feedback = 'ratings' in [interactions]. Use another protocol.")
    seen, rated = data.seen, ~np.isnan(data.seen.data)
    user_folds, item_folds = _folds(row_counts(seen) > 0, random), _folds(data.item_has_events, random)
    for fold in range(FOLDS):
        new_user, new_item = (user_folds == fold)[entry_rows(seen)], (item_folds == fold)[seen.indices]
        hidden = random.random(seen.nnz) < 1 / FOLDS
        train = data.keeping_pairs(~new_user & ~new_item & ~hidden)
        trained = (row_counts(train.seen) > 0)[entry_rows(seen)] & train.item_has_events[seen.indices]
        sets = {WARM: hidden & trained, COLD_USER: new_user & ~new_item, COLD_ITEM: new_item & ~new_user}
        sets[BOTH_COLD] = new_user & new_item
        yield Split(train, {cohort: _cases(entries_where(seen, cells & rated)) for cohort, cells in sets.items()})
