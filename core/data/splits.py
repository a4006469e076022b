"""The protocols: what is hidden from training, and what counts as right."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from ..errors import InputError
from ..linalg.matrices import Array, Sparse, contains, csr, entries_where, entry_rows, row_counts
from ..settings import Evaluation, Protocol
from .any_dataset import AnyDataset
from .dataset import Dataset
from .parsing.times import DAY, NEVER
from .steps import Steps

# The cohorts.
WARM = "warm"
COLD_USER = "cold_user"
COLD_ITEM = "cold_item"
BOTH_COLD = "both_cold"

FOLDS = 5
_HIDDEN_SHARE = 0.1
_HOLDOUT_USERS = 20_000
# Unless `folds` is set, no more are made after either of these.
_ENOUGH_CASES = 3000  # more add more time than certainty
_MOST_EVENTS = 4_000_000  # in all folds together, each being a copy


@dataclass(frozen=True)
class Cases:
    rows: Array  # users; items in the cold-item cohort of a ranking protocol
    truth: Sparse  # one row for each


@dataclass(frozen=True)
class Split:
    train: Dataset
    cases: dict[str, Cases]  # by cohort
    one_truth: bool = False  # score as if one random true entry were the truth, averaged over all of them
    cut: int | None = None  # if it is one in time


def protocol_for(data: AnyDataset, plan: Evaluation) -> Protocol:
    if plan.protocol:
        return plan.protocol
    if data.timeline is not None:
        return "temporal"
    return "next_item" if data.has_order and not data.has_times else "holdout"


def splits(data: Dataset, plan: Evaluation, repeats: bool = False, given: Iterator[Split] | None = None) -> list[Split]:
    """The folds that have anything to test: those of the plan's protocol, or else of the `given` ones."""
    protocol = protocol_for(data, plan)
    random = np.random.default_rng(plan.seed)
    made = []
    case_count = 0
    for split in islice(given or all_splits(data, plan, repeats, random=random), plan.folds or FOLDS):
        cohorts = [cohort for cohort, cases in split.cases.items() if len(cases.rows)]
        cases = {cohort: sampled(split.cases[cohort], plan.sample, random) for cohort in cohorts}
        if cases and split.train.liked.nnz:
            made.append(replace(split, cases=cases))
            counted = [cohort for cohort in cohorts if cohort == WARM or protocol != "temporal"]
            case_count += sum(len(cases[cohort].rows) for cohort in counted)
        has_enough = case_count >= _ENOUGH_CASES or len(made) * len(data.events.user) > _MOST_EVENTS
        if has_enough and not plan.folds:
            break
    return made


def sampled(cases: Cases, most: int, random: np.random.Generator) -> Cases:
    if len(cases.rows) <= most:
        return cases
    chosen = np.sort(random.choice(len(cases.rows), most, replace=False))
    return Cases(cases.rows[chosen], cases.truth[chosen])


def latest_cut(data: Dataset, protocol: Protocol, repeats: bool) -> Split:
    """The first split of a protocol, with all of its cases. Holdout hides a share of many users' likes at once."""
    plan = Evaluation(protocol=protocol, sample=_HOLDOUT_USERS)
    # Seeded by the size, so that a cut of what a cut leaves does not draw the same users.
    return next(all_splits(data, plan, repeats, _HIDDEN_SHARE, np.random.default_rng(data.event_count)))


def cut_at(data: Dataset, cut: int, stop: int, repeats: bool) -> Split:
    """Train before `cut`, and test from there until `stop`."""
    times = data.events.time
    assert times is not None
    return replace(_tested_on(data.before(cut), data.keeping((times >= cut) & (times < stop)), repeats), cut=cut)


def _tested_on(train: Dataset, hidden: Dataset, repeats: bool) -> Split:
    """Each cohort's cases among the `hidden` events, which follow those of `train`."""
    later = hidden.liked
    users = entry_rows(later)
    has_history = row_counts(train.seen) > 0

    could_be_recommended = train.items.eligible[later.indices] & ~train.users.guests[users]
    if not repeats:
        could_be_recommended &= ~contains(train.barred(False), users, later.indices)
    if train.events.is_consumed is not None:  # one more view of a viewed item is no success
        is_consumed = contains(hidden.barred(False), users, later.indices)
        could_be_recommended &= is_consumed | ~contains(train.seen, users, later.indices)
    truth = entries_where(later, could_be_recommended)

    could_be_in_audience = (has_history & train.reachable)[users]
    is_of_new_item = ~train.item_has_events[later.indices]
    audiences = csr(entries_where(later, could_be_in_audience & is_of_new_item).T)
    cases = {
        WARM: _cases(truth, has_history),
        COLD_USER: _cases(truth, ~has_history),
        COLD_ITEM: _cases(audiences, hidden.items.eligible),
    }
    return Split(train, cases)


def all_splits(
    data: Dataset,
    plan: Evaluation,
    repeats: bool = False,
    hidden_share: float = 0,
    random: np.random.Generator | None = None,
) -> Iterator[Split]:
    """Each made when it is asked for. With `hidden_share`, holdout hides that much of each user's history at once."""
    random = random or np.random.default_rng(plan.seed)
    match protocol_for(data, plan):
        case "temporal":
            return _temporal(data, plan, repeats)
        case "next_item":
            return _next_item(data, repeats)
        case "holdout":
            return _holdout(data, plan, repeats, hidden_share, random)
        case "cold_items":
            return _cold_items(data, random)
        case "cold_users":
            return _cold_users(data, random)
        case "ratings":
            return _ratings(data, random)


def _temporal(data: Dataset, plan: Evaluation, repeats: bool) -> Iterator[Split]:
    """One window after another, back from the end of the events."""
    if data.timeline is None:
        raise InputError("The temporal protocol needs event times. Name a `time` column, or use protocol 'holdout'.")
    end, pace = data.timeline
    window = int(plan.window_days * DAY) if plan.window_days else pace
    stop = NEVER  # the first window takes the stray events after the end too
    for cut in count(end - window, -window):
        yield cut_at(data, cut, stop, repeats)
        stop = cut


def _next_item(data: Dataset, repeats: bool) -> Iterator[Split]:
    """Hides each user's last step, then the one before it too, and so on. A user's first step always stays."""
    if not data.has_order:
        raise InputError("The next_item protocol needs a `time` or an `order` column. Name one, or use 'holdout'.")
    while True:
        steps = Steps(data)
        is_hidden = (steps.ages == 0) & (steps.counts > 1)[data.events.user]
        split = _tested_on(data.keeping(~is_hidden), data.keeping(is_hidden), repeats)
        yield replace(split, cases={WARM: split.cases[WARM]})
        data = split.train


def _holdout(
    data: Dataset, plan: Evaluation, repeats: bool, share: float, random: np.random.Generator
) -> Iterator[Split]:
    """Hides one entry of each user in a fold; or with `share`, that much of each user in a sample."""
    # An entry is a whole pair; or with repeats one event, so that the item may stay in the history.
    if repeats:
        users = data.events.user
        items = data.events.item
        is_liked = np.repeat(data.is_liked, np.diff(data.pair_starts))
        keeping = data.keeping
    else:
        users = entry_rows(data.seen)
        items = data.seen.indices
        is_liked = data.is_liked
        keeping = data.keeping_pairs
    may_be_hidden = is_liked & data.items.eligible[items] & ((data.user_counts >= 2) & ~data.users.guests)[users]
    fold_of_user = _random_folds(np.ones(len(data.users), bool), random)
    active_users = np.count_nonzero(data.user_counts)

    for fold in range(FOLDS):
        is_tested = random.random(len(data.users)) < plan.sample / active_users if share else fold_of_user == fold
        entries = np.flatnonzero(may_be_hidden & is_tested[users])
        owners = users[entries]  # rising
        quotas = np.maximum(share * data.user_counts[owners], 1).astype(int)
        # Adding a fraction to the owner shuffles each user's entries in place. The first few are then hidden.
        shuffled = entries[np.argsort(owners + random.random(len(entries)))]
        place_in_history = np.arange(len(entries)) - np.searchsorted(owners, owners)
        hidden = shuffled[place_in_history < quotas]
        stays = np.ones(len(users), bool)
        stays[hidden] = False
        truth = csr((np.ones(len(hidden)), (users[hidden], items[hidden])), data.shape)
        yield Split(keeping(stays), {WARM: _cases(truth)}, one_truth=True)


def _cold_users(data: Dataset, random: np.random.Generator) -> Iterator[Split]:
    fold_of_user = _random_folds((data.user_counts > 0) & ~data.users.guests, random)
    truth = entries_where(data.liked, data.items.eligible[data.liked.indices])
    for fold in range(FOLDS):
        is_held_out = fold_of_user == fold
        train = data.keeping(~is_held_out[data.events.user])
        yield Split(train, {COLD_USER: _cases(truth, is_held_out)})


def _cold_items(data: Dataset, random: np.random.Generator) -> Iterator[Split]:
    fold_of_item = _random_folds(data.item_counts > 0, random)
    for fold in range(FOLDS):
        is_held_out = fold_of_item == fold
        train = data.keeping(~is_held_out[data.events.item])
        could_be_in_audience = (train.user_counts > 0) & train.reachable
        audiences = csr(entries_where(data.liked, could_be_in_audience[entry_rows(data.liked)]).T)
        yield Split(train, {COLD_ITEM: _cases(audiences, is_held_out)}, one_truth=True)


def _ratings(data: Dataset, random: np.random.Generator) -> Iterator[Split]:
    """A fifth of the users and of the items are held out whole, then a fifth of the remaining ratings."""
    if not data.is_ratings:
        raise InputError("The ratings protocol needs feedback = 'ratings' in [interactions]. Use another protocol.")
    seen = data.seen
    is_rated = ~np.isnan(seen.data)
    fold_of_user = _random_folds(row_counts(seen) > 0, random)
    fold_of_item = _random_folds(data.item_has_events, random)
    for fold in range(FOLDS):
        # Each of these has a flag for each entry of `seen`.
        new_user = (fold_of_user == fold)[entry_rows(seen)]
        new_item = (fold_of_item == fold)[seen.indices]
        hidden = random.random(seen.nnz) < 1 / FOLDS
        train = data.keeping_pairs(~new_user & ~new_item & ~hidden)
        both_trained = (row_counts(train.seen) > 0)[entry_rows(seen)] & train.item_has_events[seen.indices]
        tested = {
            WARM: hidden & both_trained,
            COLD_USER: new_user & ~new_item,
            COLD_ITEM: new_item & ~new_user,
            BOTH_COLD: new_user & new_item,
        }
        cases = {cohort: _cases(entries_where(seen, entries & is_rated)) for cohort, entries in tested.items()}
        yield Split(train, cases)


def _cases(truth: Sparse, wanted: Array | bool = True) -> Cases:
    """The wanted rows that have any truth."""
    rows = np.flatnonzero((row_counts(truth) > 0) & wanted)
    return Cases(rows, truth[rows])


def _random_folds(members: Array, random: np.random.Generator) -> Array:
    """A fold for each flagged member, in equal numbers; -1 for the rest."""
    fold_of = np.full(len(members), -1)
    fold_of[random.permutation(np.flatnonzero(members))] = np.arange(members.sum()) % FOLDS
    return fold_of
