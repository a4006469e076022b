"""From fitted models to lists. Publishing and evaluation both come through here, so they see the same lists."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import scipy.sparse as sp

from ..data.dataset import Dataset
from ..data.partitioned import DatasetOf, Frame, FrameOf, map_partitions
from ..linalg.matrices import Array, Sparse, csr, entries_where, rows_of, scale_rows, union
from ..models.cold_start import MAX_CELLS
from ..models.fitted import Fitted, ModelPiece
from ..ranking.permitted import Permitted
from ..ranking.scores import Scores
from ..ranking.top_n import AnyScores, Limits, Ranked, first_of, top_n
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

SOURCES = ("history", "user_features", "popular", "item_features")
HISTORY, USER_FEATURES, POPULAR, ITEM_FEATURES = range(4)
_USERS_AT_ONCE = 250_000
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
        by_role = (self.warm, self.partner, self.cold_users, self.cold_items)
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
        )

    def on(self, data: Dataset, rules: Rules) -> Self:
        """The same models over newer data."""
        popularity = np.pad(self.popularity, (0, max(len(data.items) - len(self.popularity), 0)))
        return replace(self.with_models(lambda model: model.on(data)), data=data, popularity=popularity, rules=rules)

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
        n = n or self.options.top_n
        require_places(len(users) * n)  # here, since each partition sees only its own users
        pieces = map_partitions(self, Recommender._recommend_in_blocks, users, n, reasons)
        return replace(concatenated(pieces), rows=users)

    def _recommend_in_blocks(self, users: Array, n: int, reasons: bool) -> Lists:
        lists = Lists.empty(users, n)
        for block in blocks(len(users), min(_USERS_AT_ONCE, _PLACES_AT_ONCE // n)):
            self._fill(lists.take(block), reasons)
        return lists

    def _fill(self, lists: Lists, reasons: bool) -> None:
        """Writes the lists of the users `lists.rows`."""
        users = lists.rows
        tiers = self.tiers(users)
        limits = self.limits(users)
        reserved = self._new_item_slots(tiers[HISTORY], lists.length, limits)
        lists.put(slice(None), *first_of(tiers, lists.length, limits, reserved, self.lists_positive_scores_only))
        if reasons:
            history = liked_history(self.warm, self.data.liked, users)
            available = entries_where(history, self.data.items.eligible[history.indices])
            strongest = strongest_reasons(self.warm, available, lists.columns)
            lists.because[:] = np.where(lists.sources == HISTORY, strongest, -1)
        is_personal = self.warm.IS_PERSONAL or self.partner or self.options.repeat_items
        if not is_personal:
            lists.sources[lists.sources == HISTORY] = POPULAR
        is_new_item = (self.data.item_counts == 0)[lists.columns]
        lists.sources[(lists.sources == HISTORY) & is_new_item] = ITEM_FEATURES

    @property
    def lists_positive_scores_only(self) -> bool:
        """A score of 0 means no evidence, so the next source knows better. A predicted rating may be anything."""
        return all(model.HAS_TRUE_ZERO and not model.predicts_ratings for model in self.models)

    def _new_item_slots(self, by_history: AnyScores, n: int, limits: Limits) -> Ranked | None:
        """Each user's best new items, for the places that are reserved for those."""
        slots = min(self.options.new_item_slots, n)
        if not slots:
            return None
        new_items = limits.allowed & self.scope.is_new_item & by_history.known(1)
        reserved = top_n(by_history, slots, replace(limits, allowed=new_items))
        has_no_history = ~by_history.known(0)
        reserved.columns[has_no_history] = -1
        reserved.scores[has_no_history] = -np.inf
        return reserved

    def tiers(self, users: Array, repeats: bool = True) -> list[AnyScores]:
        """users x items, in the order of SOURCES: by history, by the user's features, by popularity."""
        by_history = self.warm.scores(users)
        if isinstance(by_history, Scores):  # a ranker has weighed all that these add
            if self.partner:
                by_history = by_history.plus(cast(Scores, self.partner.scores(users)), self.partner_weight)
            if repeats and self.options.repeat_items and self.warm.settings.repeats:
                by_history = self._with_repeats(by_history, users)
        by_features = self.cold_users.newcomer_scores(users) or Scores.same_for_all(len(users), 0 * self.popularity)
        by_popularity = Scores.same_for_all(len(users), self.popularity)
        return [tier.boosted(self.rules.boost) for tier in (by_history, by_features, by_popularity)]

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
        return self._limits(self._excluded(users), self.rules.for_users(users))

    def _limits(self, excluded: Sparse, permitted: Permitted | None) -> Limits:
        limits = Limits(self.data.items.eligible, excluded, permitted=permitted)
        return limits if self.rules.groups is None else replace(limits, groups=self.rules.groups, cap=self.rules.cap)

    def _excluded(self, users: Array) -> Sparse:
        """users x items: the pairs that no list may hold."""
        barred = rows_of(self.data.barred(self.options.repeat_items), users)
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
            scores = Scores.same_for_all(count, self.popularity).boosted(self.rules.boost)
            lists.put(lists.rows, *first_of([scores], n, limits))
        return lists

    # Lists for items.

    def similar_items(self, items: Array, n: int | None = None) -> Lists:
        n = n or SIMILAR_ITEMS.length(self.options)
        lists = Lists.empty(items, n)
        itself = sp.eye_array(len(self.popularity), format="csr", dtype=np.float32)[items]
        limits = Limits(self.data.items.eligible, itself, permitted=self.rules.for_similar_items(items))
        popularity = self.popularity / max(self.popularity.max(), 1e-30) * _POPULAR_SIMILARITY
        tiers = [*similarity_tiers(self.warm, items, n, limits), Scores.same_for_all(len(items), popularity)]
        lists.put(slice(None), *first_of(tiers, n, limits))
        return lists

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
        excluded = csr(self._excluded(everyone)[:, items].T)
        limits = Limits(is_reachable, excluded, permitted=self.rules.for_audiences(items))
        has_users = self.data.item_counts[items] > 0
        at_once = max(MAX_CELLS // len(self.data.items), 16)  # each new item's mix is a dense row of all the items
        for cohort, model in ((np.flatnonzero(has_users), self.warm), (np.flatnonzero(~has_users), self.cold_items)):
            for block in blocks(len(cohort), at_once):
                places = cohort[block]
                tiers = [model.audience_scores(items[places]), Scores.same_for_all(len(places), self.data.user_counts)]
                lists.put(places, *first_of(tiers, n, limits.take(places)))
        return lists
