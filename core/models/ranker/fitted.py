"""A fitted ranker: the evidence about each user's candidates, and the network that weighs it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.any_dataset import AnyDataset
from ...data.steps import Steps
from ...errors import InputError
from ...linalg.matrices import (
    Array,
    Matrix,
    Sparse,
    csr,
    entries_where,
    product,
    resized,
    row_counts,
    row_lengths,
    rows_of,
    sparse_product,
    unit_rows,
    unit_sparse_rows,
    widened,
)
from ...ranking.evidence import Evidence, Proposer
from ...ranking.network import Network
from ...ranking.scores import Scores
from ...ranking.two_stage import TwoStage
from ...storage import storable
from ..fitted import Fitted, item_property
from .histories import Histories
from .item_facts import best_sellers, for_items
from .scorers import Scorers
from .traits import Traits

# The views of a history that each scorer is applied to, where the data has both.
_VIEWS = {
    "neighbours": ("all", "rare", "strong", "disliked", "last", "recent", "lately"),
    "neighbours reversed": ("all",),
    "neighbours twice": ("all", "recent"),
    "neighbours basket": ("last", "lately"),
    "sequence": ("last", "previous", "recent", "lately"),
    "sequence next": ("last", "previous"),
    "sequence before": ("last", "lately"),
    "sequence features": ("last", "lately"),
    "hybrid_svd": ("all", "rare", "strong", "disliked", "last", "recent", "lately"),
    "hybrid_svd cosine": ("all", "last", "recent"),
    "cmf cosine": ("all", "recent"),
    "ease": ("all", "strong", "recent"),
    "content": ("all", "last", "recent"),
}
# The signals that propose candidates, with the weight of their votes. Of alternatives, the first that exists does.
_PROPOSERS = {
    ("neighbours: all",): 1.0,
    ("neighbours: recent", "neighbours twice: all"): 1.0,
    ("sequence: recent",): 1.0,
    ("sequence features: last",): 0.5,
    ("hybrid_svd: lately", "hybrid_svd: all"): 1.0,
    ("cmf",): 1.5,
    ("ease: all",): 1.0,
}
_BEST_SELLERS_WEIGHT = 0.15
_OWN_ITEMS_WEIGHT = 5.0
_NEW_ITEMS_WEIGHT = 2.0  # no other scorer votes for them
_NEW_ITEMS_SHARE = 1 / 16
_TREND_POWER = 0.5  # proposals are multiplied by the trend to this power


@storable
@dataclass(frozen=True, eq=False)
class FittedRanker(Fitted):
    """`factors` are HybridSVD's, which therefore gives similar items, warm items' audiences and newcomers' factors."""

    scorers: Scorers
    item_facts: dict[str, Array]
    traits: Traits
    networks: tuple[Network, ...] = ()  # with the hidden layer, and without

    def fold_in(self, users: Array, history: Sparse) -> Array:
        return product(history, self.scorers.svd_right)

    def on(self, data: AnyDataset) -> Self:
        if (self.traits.has_order and not data.has_order) or (self.traits.end is not None and not data.has_times):
            raise InputError("The ranker was trained with a `time` or `order` column. Restore it, or train again.")
        return super().on(data)

    def scores(self, users: Array) -> TwoStage:
        is_known = self._is_known
        liked = rows_of(self.local_data.liked, users)
        has_history = row_counts(entries_where(liked, is_known[liked.indices])) > 0
        network = self.networks[self.settings.linear] if self.networks else None
        count = self.settings.candidates
        return TwoStage(users, self.evidence, network, count, has_history, is_known, self.boost, plainer=self._by_taste)

    def _by_taste(self, users: Array) -> Scores:
        """HybridSVD's scores, with the trend."""
        return Scores.of(self.history_factors(users), self.item_factors, self.boost).boosted(self._rise)

    def predict_at(self, users: Array, items: Array) -> Array:
        raise InputError("predict needs a factor model, and a ranker scores only its candidates. Use `recommend`.")

    def evidence(self, users: Array) -> Evidence:
        histories = Histories(self.data_of(users), self.traits)
        popularity = self._item_facts["popularity"]
        signals = self._signals(users, histories, histories.views(popularity))
        own_item_facts = histories.own_item_facts() if self.traits.offers_own_items else {}
        proposers = self._proposers(signals, histories)
        return Evidence(proposers, signals, histories.user_facts(popularity), self._item_facts, own_item_facts)

    def _signals(self, users: Array, histories: Histories, views: dict[str, Sparse]) -> dict[str, Scores]:
        signals = {}
        for scorer, wanted in _VIEWS.items():
            for view in (view for view in wanted if view in views):
                if scores := self._applied(scorer, views[view]):
                    signals[f"{scorer}: {view}"] = scores

        # The largest singular values carry broad taste, which says more about a short history than the detail does.
        emphasis = (self.scorers.singular_values / self.scorers.singular_values[0]) ** 2
        user_factors, _ = signals["hybrid_svd: all"].terms[0]
        signals["hybrid_svd broad"] = Scores.of(user_factors * emphasis, self.item_factors)

        cmf = self._cmf.for_users(histories.data)
        signals["cmf"] = Scores.of(cmf.fold_in(np.arange(len(users)), self.history(users)), self._cmf_factors)
        if self.traits.has_user_features:
            nothing = Scores.zeros(len(users), len(self.data.items))
            signals["attributes"] = self.feature_scores(users) or nothing
        return signals

    def _applied(self, scorer: str, view: Sparse) -> Scores | None:
        """None if this data has no such scorer."""
        scorers = self.scorers
        trained = resized(view, view.shape[0], len(self.factors))
        if scorer in scorers.links:
            sources = sparse_product(trained, scorers.profiles) if scorer == "sequence features" else trained
            return Scores.of(sources, self._links_by_target[scorer])
        match scorer:
            case "hybrid_svd":
                return Scores.of(product(trained, scorers.svd_right), self.item_factors)
            case "hybrid_svd cosine" | "cmf cosine":
                directions = self._directions[scorer]
                return Scores.of(unit_rows(product(view, directions)), directions)
            case "ease" if self._ease is not None:
                return Scores.of(trained, self._ease)
            case "content" if self.traits.has_item_features:
                return Scores.of(unit_sparse_rows(sparse_product(view, self._content)), self._content)
        return None

    def _proposers(self, signals: dict[str, Scores], histories: Histories) -> list[Proposer]:
        sellers = self._best_sellers
        proposers = [Proposer(Scores.same_for_all(len(histories.data.users), sellers), _BEST_SELLERS_WEIGHT)]
        for alternatives, weight in _PROPOSERS.items():
            if name := next((name for name in alternatives if name in signals), None):
                proposers.append(Proposer(signals[name].boosted(self._rise), weight))
        proposers.append(Proposer(signals["hybrid_svd cosine: all"], _NEW_ITEMS_WEIGHT, self._is_new, _NEW_ITEMS_SHARE))
        if self.traits.offers_own_items:
            usual_items = Scores.of_entries(histories.usual_items(), boost=self._tie_break)
            proposers.append(Proposer(usual_items, _OWN_ITEMS_WEIGHT))
        return proposers

    # The scorers' arrays, for today's catalogue.

    @item_property
    def _item_facts(self) -> dict[str, Array]:
        return for_items(self.item_facts, len(self.data.items))

    @item_property
    def _is_new(self) -> Array:
        return self._item_facts["popularity none"] > 0

    @item_property
    def _is_known(self) -> Array:
        return (row_lengths(self.item_factors) > 0) | ~self._is_new

    @item_property
    def _best_sellers(self) -> Array:
        return best_sellers(self._item_facts)

    @item_property
    def _tie_break(self) -> Array:
        return self._best_sellers**0.1

    @item_property
    def _links_by_target(self) -> dict[str, Sparse]:
        return {name: widened(links, len(self.data.items)).T for name, links in self.scorers.links.items()}

    @item_property
    def _cmf(self) -> Fitted:
        return self.scorers.cmf.with_data(self.data)

    @item_property
    def _rise(self) -> Array:
        return (self._best_sellers / np.exp(self._item_facts["popularity"])) ** _TREND_POWER

    @item_property
    def _cmf_factors(self) -> Array:
        return resized(self.scorers.cmf.factors, len(self.data.items))

    @item_property
    def _directions(self) -> dict[str, Array]:
        return {"hybrid_svd cosine": unit_rows(self.item_factors), "cmf cosine": unit_rows(self._cmf_factors)}

    @item_property
    def _ease(self) -> Array | None:
        weights = self.scorers.ease
        return None if weights is None else np.ascontiguousarray(resized(weights, len(weights), len(self.data.items))).T

    @item_property
    def _content(self) -> Sparse:
        return self.ridge_start.item_design[:, :-1]  # without the intercept

    # Reasons: the strongest link from the history, or if there is none, the largest part of HybridSVD's score.

    def item_weights(self) -> Sparse:
        return self._reason_links

    @item_property
    def _reason_links(self) -> Sparse:
        links = self.scorers.links
        return csr(links["neighbours"] + links["sequence"]) if "sequence" in links else links["neighbours"]

    def event_factors(self) -> Array:
        return self.scorers.svd_right

    # What a refresh must compare.

    def user_inputs(self) -> list[Matrix]:
        return [*super().user_inputs(), Steps(self.local_data).fingerprints]

    def item_inputs(self) -> list[Matrix]:
        return [*super().item_inputs(), self.item_factors]

    @property
    def items_can_reorder(self) -> bool:
        """An item that enters or leaves the candidates changes the others' inputs."""
        return True
