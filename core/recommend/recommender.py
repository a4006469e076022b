"""From fitted models to lists. Publishing and evaluation both come through here, so they see the same lists."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import scipy.sparse as sp

from ..data.dataset import Dataset
from ..data.partitioned import DatasetOf, Frame, FrameOf, map_partitions
from ..linalg.matrices import Array, Sparse, csr, entries_where, entry_rows, resized, rows_of, scale_rows, union
from ..models.cold_start import MAX_CELLS
from ..models.fitted import Fitted, ModelPiece
from ..models.shelves.list_models import ListModels
from ..ranking.permitted import Permitted
from ..ranking.scores import Scores
from ..ranking.top_n import AnyScores, Limits, Ranked, Shortlisting, first_of, top_n
from ..resources import blocks
from ..settings import ListOptions
from ..storage import storable
from . import list_kinds
from .list_kinds import AUDIENCES, SIMILAR_ITEMS
from .lists import Lists, best_of, concatenated, require_places
from .reasons import liked_history, strongest_reasons
from .rules import Rules
from .scope import Scope
from .similar_items import similarity_tiers
from .variants import own_variants

SOURCES = ("history", "user_features", "popular", "item_features", "pinned", "baskets", "likeness")
HISTORY, USER_FEATURES, POPULAR, ITEM_FEATURES, PINNED, BASKETS, LIKENESS = range(len(SOURCES))
_USERS_AT_ONCE = 100_000
_SHORT_HISTORY = 10  # with more liked items, a user's own evidence always fills a list
_PLACES_AT_ONCE = 5_000_000  # ranking a block takes several copies of its lists
_POPULAR_SIMILARITY = 1e-3  # the most that an item scores as similar by popularity alone: below any real similarity
storable(ListOptions)


@dataclass(frozen=True, eq=False)
class _Piece:
    """What a recommender holds about one range of users."""

    frame: Frame
    rules: Rules
    models: list[ModelPiece]


@storable
@dataclass(frozen=True, eq=False)
class Recommender:
    """A model for each cohort, over one dataset."""

    data: Dataset
    warm: Fitted
    cold_users: Fitted
    cold_items: Fitted
    popularity: Array  # of each item, for those about whom nothing is known
    options: ListOptions
    partner: Fitted | None = None  # blended with `warm`, in a model that 0.1.0 stored
    partner_weight: float = 0.0
    rules: Rules = field(default_factory=Rules)
    list_models: ListModels = field(default_factory=ListModels)
    arm_models: dict[str, Fitted] = field(default_factory=dict)  # of an experiment's arms that are keys of [models]

    @classmethod
    def of(
        cls, data: Dataset, options: ListOptions, warm: Fitted, cold: tuple[Fitted, Fitted] | None = None
    ) -> Recommender:
        """`cold` is the models for new users and for new items, if they are not `warm`."""
        cold_users, cold_items = cold or (warm, warm)
        popularity = data.item_counts if cold_users.IS_PERSONAL else cold_users.popularity
        if cold_users.boost is not None:
            popularity = popularity * cold_users.boost
        return cls(data, warm, cold_users, cold_items, popularity.astype(np.float32), options)

    @property
    def models(self) -> list[Fitted]:
        """Each once, though it may serve several cohorts."""
        by_role = (self.warm, self.partner, self.cold_users, self.cold_items, *self.arm_models.values())
        return list(dict.fromkeys(model for model in by_role if model is not None))

    def with_models(self, change: Callable[[Fitted], Fitted]) -> Self:
        """With change(model) in place of each. Cohorts that shared a model still do."""
        changed = {model: change(model) for model in self.models}
        return replace(
            self,
            warm=changed[self.warm],
            partner=None if self.partner is None else changed[self.partner],
            cold_users=changed[self.cold_users],
            cold_items=changed[self.cold_items],
            arm_models={name: changed[model] for name, model in self.arm_models.items()},
        )

    def on(self, data: Dataset, rules: Rules) -> Self:
        """The same models over newer data. A list that they cannot make waits for the next training."""
        lists = {name: each for name, each in rules.lists.items() if self.list_models.serves(each.settings.kind)}
        rules = replace(rules, lists=lists)
        popularity = np.pad(self.popularity, (0, max(len(data.items) - len(self.popularity), 0)))
        return replace(self.with_models(lambda model: model.on(data)), data=data, popularity=popularity, rules=rules)

    def by_arm(self, users: Array) -> list[tuple[Self, Array]]:
        """The recommender that serves each arm of an experiment, and which of `users` it serves. None is empty."""
        arms = self.rules.arms
        if arms is None or not len(users):
            return [(self, users)]
        own = arms.of[users]
        return [(self.for_arm(arms.names[arm] if arm >= 0 else ""), users[own == arm]) for arm in np.unique(own)]

    def for_arm(self, name: str) -> Self:
        given = self.rules.arms.given.get(name) if self.rules.arms else None
        served = replace(self, rules=replace(self.rules, arms=None, given=given))
        if given:
            return replace(served, options=self.options.but(new_item_slots=0))
        model = self.arm_models.get(name)
        return served if model is None else replace(served, warm=model, cold_users=model, partner=None)

    # For `map_partitions`.

    def ready_to_divide(self) -> Self:
        return self.with_models(Fitted.ready_to_score)

    def piece(self, users: slice, frame_of: FrameOf) -> _Piece:
        models = [model.piece(users, frame_of) for model in self.models]
        return _Piece(frame_of(self.data), self.rules.of_users(users), models)

    def with_piece(self, piece: _Piece, dataset_of: DatasetOf) -> Self:
        pieces = dict(zip(self.models, piece.models, strict=True))
        cut = self.with_models(lambda model: model.with_piece(pieces[model], dataset_of))
        return replace(cut, data=dataset_of(piece.frame), rules=piece.rules)

    # Who gets lists.

    @property
    def scope(self) -> Scope:
        return Scope(self.data, self.rules, self.options)

    @cached_property
    def users(self) -> Array:
        return self.scope.users

    # Lists for users.

    def recommendations(self, users: Array, n: int | None = None, reasons: bool = False) -> Lists:
        n = n or self.options.length
        require_places(len(users) * n)  # here, since each partition sees only its own users
        pieces = map_partitions(self, Recommender._recommend_in_blocks, users, n, reasons)
        return replace(concatenated(pieces), rows=users)

    def _recommend_in_blocks(self, users: Array, n: int, reasons: bool) -> Lists:
        lists = Lists.empty(users, n)
        for block in user_blocks(len(users), n):
            self.fill(lists.take(block), self.drawn_tiers(users[block], n), reasons)
        return lists

    def fill(self, lists: Lists, tiers: list[list[Scores]], reasons: bool) -> None:
        """Writes the recommendations of the users `lists.rows`, from their `drawn_tiers`."""
        limits = self.limits(lists.rows)
        reserved = self._new_item_slots(lists.rows, lists.length, limits)
        leading = [scores.boosted(self.rules.boost) for scores, *_ in tiers]
        only_positive = self.lists_positive_scores_only
        lists.put(slice(None), *first_of(leading, lists.length, self.narrowed(limits), reserved, only_positive))
        self.name_sources(lists, reasons)

    def name_sources(self, lists: Lists, reasons: bool) -> None:
        """For users' lists whose sources are so far those of the tiers."""
        products = self.data.items.products(lists.columns)
        if self.rules.given:
            return
        if reasons:
            lists.because[:] = self._reasons(lists.rows, np.where(lists.sources == HISTORY, products, -1))
        is_personal = self.warm.IS_PERSONAL or self.partner or self.options.repeat_items
        if not is_personal:
            lists.sources[lists.sources == HISTORY] = POPULAR
        is_new_item = (self.data.item_counts == 0)[products]
        lists.sources[(lists.sources == HISTORY) & is_new_item] = ITEM_FEATURES

    def _reasons(self, users: Array, products: Array) -> Array:
        """Each is an available item that the user liked, or -1."""
        history = liked_history(self.warm, self.data.liked, users)
        had = own_variants(self.data, users, entry_rows(history), history.indices)
        nameable = entries_where(history, self.data.items.available[had])
        reasons = np.where(products >= 0, strongest_reasons(self.warm, nameable, products), -1)
        cells = np.nonzero(reasons >= 0)
        reasons[cells] = own_variants(self.data, users, cells[0], reasons[cells])
        return reasons

    @property
    def lists_positive_scores_only(self) -> bool:
        """A score of 0 means no evidence, so the next source knows better. A predicted rating may be anything."""
        models = [model for model in (self.warm, self.partner, self.cold_users, self.cold_items) if model]
        return all(model.HAS_TRUE_ZERO and not model.predicts_ratings for model in models)

    def _new_item_slots(self, users: Array, n: int, limits: Limits) -> Ranked | None:
        """Each user's best new items, for the places that are reserved for those."""
        slots = min(self.options.new_item_slots, n)
        if not slots:
            return None
        limits = replace(limits, allowed=limits.allowed & self.scope.is_new_item)
        by_history = self.drawn(self._model_tiers(users)[HISTORY], slots, limits)[0].boosted(self.rules.boost)
        limits = self.narrowed(limits)
        reserved = top_n(by_history, slots, replace(limits, allowed=limits.allowed & by_history.known(1)))
        has_no_history = ~by_history.known(0)
        reserved.columns[has_no_history] = -1
        reserved.scores[has_no_history] = -np.inf
        return reserved

    def tiers(self, users: Array, repeats: bool = True) -> list[AnyScores]:
        """users x products, in the order of SOURCES: by history, by the user's features, by popularity."""
        return [tier.boosted(self.rules.boost) for tier in self._model_tiers(users, repeats)]

    def _model_tiers(self, users: Array, repeats: bool = True) -> list[AnyScores]:
        by_popularity = Scores.same_for_all(len(users), self.popularity)
        by_nothing = Scores.same_for_all(len(users), 0 * self.popularity)
        if self.rules.given:
            return [Scores.of_entries(self.rules.given.rows(users)), by_nothing, by_popularity]
        by_history = self.warm.scores(users)
        if isinstance(by_history, Scores):  # a ranker has weighed all that these add
            if self.partner:
                by_history = by_history.plus(cast(Scores, self.partner.scores(users)), self.partner_weight)
            if repeats and self.options.repeat_items and self.warm.settings.repeats:
                by_history = self._with_repeats(by_history, users)
        return [by_history, self.cold_users.newcomer_scores(users) or by_nothing, by_popularity]

    def drawn_tiers(self, users: Array, n: int, beyond: bool = False) -> list[list[Scores]]:
        """The tiers as `drawn` gives them. All of a user's lists share these, so a ranker runs once."""
        limits = self.limits(users)
        by_history, by_features, by_popularity = self._model_tiers(users)
        may_run_short = ~by_history.known(0) | (self.data.user_counts[users] < _SHORT_HISTORY)
        return [
            self.drawn(by_history, n, limits, beyond=beyond),
            self.drawn(by_features, n, limits, may_run_short, beyond),
            self.drawn(by_popularity, n, limits),
        ]

    def drawn(
        self, tier: AnyScores, n: int, limits: Limits, wanted: Array | bool = True, beyond: bool = False
    ) -> list[Scores]:
        """As plain scores of every variant, with no rule's boost. A ranker gives its candidates, then any `beyond`."""
        variants = self.rules.variants
        if isinstance(tier, Shortlisting):
            candidates = tier.drawn(n, variants.of_products(limits) if variants else limits, self.rules.boost, wanted)
            plain = [candidates, *(tier.beyond() if beyond else [])]
        else:
            plain = [tier]
        return [scores.of_columns(variants.leads) for scores in plain] if variants else plain

    def _with_repeats(self, scores: Scores, users: Array) -> Scores:
        """The model's scores, scaled so that each user's best is 1, plus how often the user had each item."""
        items = scores.shape[1]
        no_limits = Limits(np.ones(items, bool), csr(scores.shape))
        best = top_n(replace(scores, boost=None), 1, no_limits).scores[:, 0]
        scale = np.divide(1, best, where=best > 0, out=np.ones_like(best))
        scaled = replace(scores, terms=tuple((scale_rows(left, scale), right) for left, right in scores.terms))
        frequencies = self.warm.faded(self.warm.local_data.frequencies, users)
        return scaled.plus(Scores.of_entries(frequencies), self.warm.settings.repeats)

    def limits(self, users: Array) -> Limits:
        """What these users' lists may hold."""
        return self._limits(self.excluded(users, self.options.repeat_items), self.rules.for_users(users))

    def item_limits(self, items: Array) -> Limits:
        """What may stand beside each of these."""
        itself = sp.eye_array(len(self.popularity), format="csr", dtype=np.float32)[items]
        return self._limits(itself, self.rules.for_similar_items(items))

    def _limits(self, excluded: Sparse, permitted: Permitted | None) -> Limits:
        limits = Limits(self.scope.available, excluded, permitted=permitted)
        return limits if self.rules.groups is None else replace(limits, groups=self.rules.groups, cap=self.rules.cap)

    def narrowed(self, limits: Limits) -> Limits:
        """To one variant of each product."""
        return self.rules.variants.one_each(limits) if self.rules.variants else limits

    def excluded(self, users: Array, repeats: bool) -> Sparse:
        """users x items: the pairs that no list may hold."""
        barred = rows_of(self.data.barred(repeats), users)
        return barred if self.rules.excluded is None else union(barred, self.rules.excluded[users])

    # Lists for visitors that the run did not know.

    def popular(self) -> Lists:
        """One list."""
        return self._popular(np.array([-1]), list_kinds.POPULAR.length(self.options))

    def segment_popular(self) -> Lists:
        """A list for each of `rules.segment_names`."""
        return self._popular(self.rules.segment_rows, list_kinds.SEGMENT_POPULAR.length(self.options))

    def _popular(self, segments: Array, n: int) -> Lists:
        count = len(segments)
        lists = Lists.empty(np.arange(count), max(n, 1))
        if n:
            limits = self._limits(csr((count, len(self.popularity))), self.rules.for_segments(segments))
            (scores,) = self.drawn(Scores.same_for_all(count, self.popularity), n, limits)
            lists.put(lists.rows, *first_of([scores.boosted(self.rules.boost)], n, self.narrowed(limits)))
        return lists

    # Lists for items.

    def similar_items(self, items: Array, n: int | None = None) -> Lists:
        n = n or SIMILAR_ITEMS.length(self.options)
        lists = Lists.empty(items, n)
        limits = self.item_limits(items)
        tiers = [scores.boosted(self.rules.boost) for scores in self.likeness_tiers(items, n, limits)]
        lists.put(slice(None), *first_of(tiers, n, self.narrowed(limits)))
        return lists

    def likeness_tiers(self, items: Array, n: int, limits: Limits) -> list[Scores]:
        """`items` x every variant, with no rule's boost. The last tier is popularity."""
        products = self.data.items.products(items)
        variants = self.rules.variants
        count = len(self.popularity)
        tiers = similarity_tiers(self.warm, products, n, variants.of_products(limits) if variants else limits)
        if (fresh := self.list_models.freshness) is not None:
            tiers = [scores.boosted(np.pad(fresh, (0, count - len(fresh)), constant_values=1)) for scores in tiers]
        if (substitutes := self.list_models.substitutes) is not None:
            tiers.insert(0, Scores.of_entries(resized(substitutes, count, count)[products]))
        return [self.drawn(scores, n, limits)[0] for scores in (*tiers, self.faint_popularity(len(items)))]

    def faint_popularity(self, rows: int) -> Scores:
        """For what an item's list cannot fill otherwise."""
        return Scores.same_for_all(rows, self.popularity / max(self.popularity.max(), 1e-30) * _POPULAR_SIMILARITY)

    def audiences(self, items: Array, n: int | None = None) -> Lists:
        n = n or AUDIENCES.length(self.options)
        if not len(items):
            return Lists.empty(items, n)
        require_places(len(items) * n)
        by_partition = map_partitions(self, Recommender._audiences, np.arange(len(self.data.users)), items, n)
        return best_of(by_partition, [span.start for span in self.data.partitions.ranges])

    def _audiences(self, everyone: Array, items: Array, n: int) -> Lists:
        """Among one partition's users. The most active fill what the model leaves."""
        lists = Lists.empty(items, n)
        is_reachable = np.zeros(len(everyone), bool)
        is_reachable[self.scope.audience_users] = True
        excluded = self.excluded(everyone, self.options.repeat_items)
        if self.rules.variants:
            excluded = self.rules.variants.whole_products(excluded)
        limits = Limits(is_reachable, csr(excluded[:, items].T), permitted=self.rules.for_audiences(items))
        items = self.data.items.products(items)
        has_users = self.data.item_counts[items] > 0
        at_once = max(MAX_CELLS // len(self.data.items), 16)  # each new item's mix is a dense row of all the items
        for cohort, model in ((np.flatnonzero(has_users), self.warm), (np.flatnonzero(~has_users), self.cold_items)):
            for block in blocks(len(cohort), at_once):
                places = cohort[block]
                tiers = [model.audience_scores(items[places]), Scores.same_for_all(len(places), self.data.user_counts)]
                lists.put(places, *first_of(tiers, n, limits.take(places)))
        return lists


def user_blocks(users: int, places: int) -> list[slice]:
    """Of users who each have so many places in their lists."""
    return blocks(users, max(min(_USERS_AT_ONCE, _PLACES_AT_ONCE // places), 1))
