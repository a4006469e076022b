"""What shares an item's baskets. Pairs are counted in several ways, and a network weighs the counts.

Its labels are the latest baskets, which its counts have not seen.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ...data.baskets import Baskets
from ...data.dataset import Dataset
from ...linalg.matrices import Array, Sparse, column_counts, csr, row_counts, scale_columns, scale_rows
from ...ranking import network
from ...ranking.evidence import Evidence, Proposer
from ...ranking.scores import Scores
from ...ranking.top_n import Limits
from ...ranking.two_stage import TwoStage
from ...resources import serial_blas
from ..cold_start import idf_profiles
from ..links import inverse_power, strongest_links
from ..recency import decay

LARGEST_BASKET = 30  # to be tested on. A larger one is a wholesaler's, and says little about any pair
_LINKS = 150  # that each way of counting keeps for an item
_CANDIDATES = 100
_HIDDEN_UNITS = 32
_MOST_ROWS = 6000
_SHELF = 10  # a basket counts in full up to so many other items, as in NDCG@10
_RECENT_SHARES = {"just now": 0.03, "recent": 0.12, "lately": 0.4}  # half-lives: the time that these last shares took
_PROPOSERS = {"pairs: all": 1.0, "pairs: recent": 1.0, "pairs: cosine": 0.7, "pairs: twice": 0.5}
_BEST_SELLERS_WEIGHT = 0.3


def fit_together(data: Dataset, seed: int = 0) -> Sparse:
    """items x items: each item's likeliest companions."""
    return companions(Baskets.of(data), idf_profiles(data.items.features.matrix), seed)


def companions(baskets: Baskets, content: Sparse, seed: int) -> Sparse:
    with serial_blas():
        earlier, later = baskets.split(seed)
        truth = _labels(later)
        untrained = _Counts(earlier, content).ranked()
        rows = np.flatnonzero((row_counts(truth) > 0) & untrained.known_rows)
        rows = np.sort(np.random.default_rng(seed).permutation(rows)[:_MOST_ROWS])
        examples = untrained.take(rows).examples(_all_but_itself(truth).take(rows), truth[rows])
        ranked = _Counts(baskets, content).ranked()
        (trained,) = network.train(ranked.input_names, examples, (_HIDDEN_UNITS,), seed)
        links, _ = replace(ranked, network=trained).drawn(1, _all_but_itself(truth), None).terms[0]
    return csr(links)


def _all_but_itself(square: Sparse) -> Limits:
    return Limits(np.ones(square.shape[0], bool), csr(sp.eye_array(square.shape[0])))


def _labels(baskets: Baskets) -> Sparse:
    """What each companion is worth to each item's list. A much sold item's list counts more, by the root."""
    sizes = baskets.sizes
    weights = (sizes <= LARGEST_BASKET) / np.clip(sizes - 1, 1, _SHELF)
    pairs = strongest_links(scale_rows(baskets.items, weights), baskets.items, _LINKS)
    return scale_rows(pairs, inverse_power(pairs.sum(axis=1), 0.5))


@dataclass(frozen=True, eq=False)
class _Counts:
    baskets: Baskets
    content: Sparse

    def ranked(self) -> TwoStage:
        has_pairs = row_counts(self._links["pairs: all"]) > 0
        return TwoStage(np.arange(len(has_pairs)), self._evidence, None, _CANDIDATES, has_pairs, has_pairs)

    def _evidence(self, items: Array) -> Evidence:
        signals = {name: Scores.of_entries(links[items]) for name, links in self._links.items()}
        proposers = [Proposer(signals[name], weight) for name, weight in _PROPOSERS.items() if name in signals]
        sales = self._sales
        sellers = Scores.same_for_all(len(items), sales.get("recent", sales["all"]))
        proposers.append(Proposer(sellers, _BEST_SELLERS_WEIGHT))
        if self.content.nnz:
            signals["content"] = Scores.of(self.content[items], self.content)
        facts = {f"popularity {name}": values for name, values in self._popularity.items()}
        own_facts = {f"own {name}": values[items] for name, values in facts.items()}
        return Evidence(proposers, signals, own_facts, facts)

    @cached_property
    def _weighted(self) -> dict[str, Sparse]:
        """baskets x items. In a large basket each pair counts less, and with times, in an old one."""
        weights = {"all": inverse_power(self.baskets.sizes, 1)}
        times = self.baskets.times
        if times is not None:
            ages = times.max(initial=0) - times.astype(np.float64)
            for name, share in _RECENT_SHARES.items():
                half_life = np.quantile(ages, share) if len(ages) else 0
                weights[name] = weights["all"] * decay(ages, max(half_life, 1)).clip(1e-6)
        return {name: scale_rows(self.baskets.items, values) for name, values in weights.items()}

    @cached_property
    def _sales(self) -> dict[str, Array]:
        return {name: column_counts(matrix, matrix.data) for name, matrix in self._weighted.items()}

    @cached_property
    def _popularity(self) -> dict[str, Array]:
        counts = {"baskets": column_counts(self.baskets.items), **self._sales}
        return {name: np.log(values / (values.mean() + 1e-9) + 0.01) for name, values in counts.items()}

    @cached_property
    def _links(self) -> dict[str, Sparse]:
        """Most give the share of an item's baskets that hold the other, drawn toward 0 where those are few."""
        items = self.baskets.items
        links = {}
        for name, weighted in self._weighted.items():
            shares = scale_columns(weighted, 1 / (self._sales[name] + 0.2))
            links[f"pairs: {name}"] = strongest_links(shares, items, _LINKS)
        root_counts = inverse_power(column_counts(items), 0.5)
        normal = scale_columns(scale_rows(items, inverse_power(self.baskets.sizes, 0.25)), root_counts)
        cosines = links["pairs: cosine"] = strongest_links(normal, normal, _LINKS)
        links["pairs: twice"] = strongest_links(csr(cosines.T), links["pairs: all"], _LINKS)
        return links
