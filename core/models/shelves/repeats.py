"""Which of a user's own items are due. A network weighs how often and how lately they had each, against its cycle."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from ...data.dataset import Dataset
from ...data.splits import WARM, Cases, Split
from ...data.steps import Steps
from ...linalg.matrices import Array, Sparse, contains, entries_where, entry_rows, row_counts, with_values
from ...ranking import network
from ...ranking.evidence import Evidence, Proposer
from ...ranking.network import Examples, Network
from ...ranking.scores import Scores
from ...ranking.top_n import Limits
from ...ranking.two_stage import TwoStage
from ...resources import serial_blas
from ...storage import storable
from ..ranker.histories import Histories
from ..ranker.item_facts import best_sellers, for_items, item_facts
from ..ranker.lessons import MOST_CUTS, cuts, examples_from, protocol_with_cases
from ..ranker.traits import Traits
from ..workspace import Workspace

_CANDIDATES = 100
_HIDDEN_UNITS = 32
_LESSON_EVENTS = 1_500_000  # larger data gives its labels from a sample of the users
_ENOUGH_ROWS = 5000
_PRIOR_GAPS = 3  # an item's cycle is drawn toward everyone's as by so many repurchases
_CYCLE = "repeats cycle"


@storable
@dataclass(frozen=True, eq=False)
class Repeats:
    traits: Traits
    item_facts: dict[str, Array]
    network: Network | None = None

    @classmethod
    def fit(cls, data: Dataset, seed: int = 0) -> Repeats:
        workspace = Workspace()
        sample = data.sample(_LESSON_EVENTS, seed)
        untrained = cls._untrained(data)
        names = untrained.scores(data, np.arange(0)).input_names
        pieces = []
        with serial_blas():
            splits = cuts(sample, protocol_with_cases(sample, True, workspace), True, workspace)
            for examples in map(partial(_examples, seed=seed), islice(splits, MOST_CUTS)):
                if examples and examples.names == names:
                    pieces.append(examples)
                if sum(map(len, pieces)) >= _ENOUGH_ROWS:
                    break
        (trained,) = network.train(names, pieces, (_HIDDEN_UNITS,), seed)
        return replace(untrained, network=trained)

    @classmethod
    def _untrained(cls, data: Dataset) -> Repeats:
        traits = Traits.of(data, repeat_items=True)
        facts = item_facts(Steps(data), traits)
        if traits.end is not None:
            facts[_CYCLE] = _cycles(data, traits)
        return cls(traits, facts)

    def scores(self, data: Dataset, users: Array) -> TwoStage:
        everything = np.ones(len(data.items), bool)
        describe = partial(self._evidence, data)
        has_history = data.user_counts[users] > 0
        plainer = partial(self._usual, data)
        return TwoStage(users, describe, self.network, _CANDIDATES, has_history, everything, plainer=plainer)

    def _usual(self, data: Dataset, users: Array) -> Scores:
        return self._usual_of(Histories(data.of_users(users), self.traits))

    def _usual_of(self, histories: Histories) -> Scores:
        sellers = best_sellers(for_items(self.item_facts, len(histories.data.items)))
        usual = histories.usual_items()
        return Scores.of_entries(entries_where(usual, had(histories.data, usual)), sellers**0.1)  # which breaks ties

    def _evidence(self, data: Dataset, users: Array) -> Evidence:
        histories = Histories(data.of_users(users), self.traits)
        facts = for_items(self.item_facts, len(data.items))
        own = histories.own_item_facts()
        if _CYCLE in facts:
            since = own["repeats paces since"]
            own["repeats due"] = with_values(since, since.data - facts[_CYCLE][since.indices])
        usual = self._usual_of(histories)
        return Evidence(
            [Proposer(usual)], {"usual: lately": usual}, histories.user_facts(facts["popularity"]), facts, own
        )


def had(data: Dataset, entries: Sparse) -> Array:
    """For each entry: whether the user has had the item, and not only looked at it."""
    rows = entry_rows(entries)
    return contains(data.liked, rows, entries.indices) & contains(data.barred(False), rows, entries.indices)


def repeated(split: Split) -> Cases:
    """The warm cases, with only those true items that the user had before."""
    cases = split.cases[WARM]
    truth = entries_where(cases.truth, had(split.train.of_users(cases.rows), cases.truth))
    kept = np.flatnonzero(row_counts(truth))
    return Cases(cases.rows[kept], truth[kept])


def _examples(split: Split, seed: int) -> Examples | None:
    train = split.train
    cases = repeated(split)
    if not len(cases.rows):
        return None

    def limits(users: Array) -> Limits:
        return Limits(train.items.eligible, train.barred(True)[users])

    return examples_from(cases, partial(Repeats._untrained(train).scores, train), limits, seed)


def _cycles(data: Dataset, traits: Traits) -> Array:
    """Each item's usual time between one user's purchases, as the mean of log(1 + paces). See `for_items`."""
    gaps = Histories(data, traits).gaps_in_paces()
    items = data.seen.indices[gaps > 0]
    logarithms = np.log1p(gaps[gaps > 0])
    size = len(data.items) + 1
    overall = logarithms.mean() if len(logarithms) else 0
    totals = np.bincount(items, logarithms, size) + _PRIOR_GAPS * overall
    return (totals / (np.bincount(items, minlength=size) + _PRIOR_GAPS)).astype(np.float32)
