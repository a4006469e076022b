"""From fitted models to lists. Publishing and evaluation both come through here, so they see the same lists."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from ..data.dataset import Dataset
from ..data.partitioned import DatasetOf, Frame, FrameOf, map_partitions
from ..linalg.matrices import Array, Sparse, csr, entries_where, rows_of, scale_rows, union
from ..models.cold_start import MAX_CELLS
from ..models.fitted import Fitted, ModelPiece
from ..ranking.permitted import Permitted
from ..ranking.top_n import Limits, Scores, first_of, top_n
from ..resources import blocks
from ..settings import ListOptions
from ..storage import storable
from .lists import Lists, best_of, concatenated, require_places
from .reasons import liked_history, strongest_reasons
from .rules import Rules
from .scope import Scope
from .similar_items import similarity_tiers

SOURCES = ("history", "user_features", "popular", "item_features")
HISTORY, USER_FEATURES, POPULAR, ITEM_FEATURES = range(4)
_ROLES = ("warm", "partner", "cold_users", "cold_items")
_USERS_AT_ONCE = 250_000
_PLACES_AT_ONCE = 5_000_000  # ranking a block takes several copies of its lists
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
    popularity: Array
    options: ListOptions
    partner: Fitted | None = None  # blended with `warm`
    partner_weight: float = 0.0
    rules: Rules = field(default_factory=Rules)

    @classmethod
    def of(
        cls, data: Dataset, options: ListOptions, warm: Fitted, cold: tuple[Fitted, Fitted] | None = None
    ) -> "Recommender":
        cold_users, cold_items = cold or (warm, warm)
        popularity = data.item_counts if cold_users.IS_PERSONAL else cold_users.popularity
        popularity = popularity * (1 if cold_users.boost is None else cold_users.boost)
        return cls(data, warm, cold_users, cold_items, np.asarray(popularity, np.float32), options)

    def blended(self, partner: Fitted, share: float) -> Self:
        """With `partner` making up `share` of a typical top score."""
        active = np.flatnonzero(self.data.user_counts)
        sample = active[:: 1 + len(active) // 500]

        def typical(model: Fitted) -> float:
            return sum(map_partitions(replace(self, warm=model), Recommender._top_scores, sample)) + 1e-12

        return replace(
            self, partner=partner, partner_weight=share / (1 - share) * typical(self.warm) / typical(partner)
        )

    def _top_scores(self, users: Array) -> float:
        best = top_n(replace(self.warm.scores(users), boost=None), 10, self.limits(users)).scores
        return float(np.abs(best[np.isfinite(best)]).sum())

    @property
    def models(self) -> list[Fitted]:
        return list(dict.fromkeys(model for role in _ROLES if (model := getattr(self, role))))

    def with_models(self, change: Callable[[Fitted], Fitted]) -> Self:
        changed = {model: change(model) for model in self.models}
        return replace(self, **{role: changed.get(getattr(self, role)) for role in _ROLES})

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

    @property
    def audience_users(self) -> Array:
        return self.scope.audience_users

    @property
    def audience_items(self) -> Array:
        return self.scope.audience_items

    @property
    def similar_item_rows(self) -> Array:
        return self.scope.similar_item_rows

    def notes(self) -> list[str]:
        return self.scope.notes()

    def tiers(self, users: Array, repeats: bool = True) -> list[Scores]:
        """users x items, in the order of SOURCES: by history, by the user's features, by popularity."""
        by_history = self.warm.scores(users)
        if self.partner:
            by_history = by_history.plus(self.partner.scores(users), self.partner_weight)
        if repeats and self.options.repeat_items and self.warm.settings.repeats:
            by_history = self._with_repeats(by_history, users)
        by_features = self.cold_users.feature_scores(users) or Scores.same_for_all(len(users), 0 * self.popularity)
        tiers = by_history, by_features, Scores.same_for_all(len(users), self.popularity)
        return [tier.boosted(self.rules.boost) for tier in tiers]

    def recommendations(self, users: Array, n: int | None = None, reasons: bool = False) -> Lists:
        n = n or self.options.top_n
        require_places(len(users) * n)  # the parts each see only their own
        pieces = map_partitions(self, Recommender._in_blocks, users, n, reasons)
        return replace(concatenated(pieces), rows=users)

    def _in_blocks(self, users: Array, n: int, reasons: bool) -> Lists:
        out = Lists.empty(users, n)
        for part in blocks(len(users), min(_USERS_AT_ONCE, _PLACES_AT_ONCE // n)):
            self._recommend(out.take(part), reasons)
        return out

    def _recommend(self, out: Lists, reasons: bool) -> None:
        """Fills in the lists of the users `out.rows`."""
        users, n = out.rows, out.columns.shape[1]
        tiers, limits, reserved = self.tiers(users), self.limits(users), None
        if slots := min(self.options.new_item_slots, n):
            new_items = limits.allowed & ~self.data.item_has_events & tiers[0].known(1)
            reserved = top_n(tiers[0], slots, replace(limits, allowed=new_items))
            unknown = ~tiers[0].known(0)
            reserved.columns[unknown], reserved.scores[unknown] = -1, -np.inf
        out.put(slice(None), *first_of(tiers, n, limits, reserved))
        if reasons:
            history = liked_history(self.warm, self.data.liked, users)
            available = entries_where(history, self.data.items.eligible[history.indices])
            out.because[:] = np.where(out.sources == HISTORY, strongest_reasons(self.warm, available, out.columns), -1)
        if not self.warm.IS_PERSONAL and not self.partner and not self.options.repeat_items:
            out.sources[out.sources == HISTORY] = POPULAR
        out.sources[(out.sources == HISTORY) & (self.data.item_counts == 0)[out.columns]] = ITEM_FEATURES

    def popular(self) -> Lists:
        """One list, for visitors that the run did not know."""
        return self._popular(segments=np.array([-1]))

    def segment_popular(self) -> Lists:
        """The popular list of each of `rules.segment_names`."""
        return self._popular(self.rules.segment_rows)

    def _popular(self, segments: Array) -> Lists:
        count, n = len(segments), self.scope.popular_length
        out = Lists.empty(np.arange(count), max(n, 1))
        if n:
            limits = self._limits(csr((count, len(self.popularity))), self.rules.for_segments(segments))
            scores = Scores.same_for_all(count, self.popularity).boosted(self.rules.boost)
            out.put(out.rows, *first_of([scores], n, limits))
        return out

    def similar_items(self, items: Array, n: int | None = None) -> Lists:
        n = n or self.options.similar_items or self.options.top_n
        out = Lists.empty(items, n)
        share = self.popularity / max(self.popularity.max(), 1e-30) * 1e-3  # scores below any real likeness
        itself = sp.eye_array(len(share), format="csr", dtype=np.float32)[items]
        limits = Limits(self.data.items.eligible, itself, permitted=self.rules.for_similar_items(items))
        tiers = [*similarity_tiers(self.warm, items, n, limits), Scores.same_for_all(len(items), share)]
        out.put(slice(None), *first_of(tiers, n, limits))
        return out

    def audiences(self, items: Array, n: int | None = None) -> Lists:
        n = n or self.options.audience or self.options.top_n
        if not len(items):
            return Lists.empty(items, n)
        require_places(len(items) * n)
        found = map_partitions(self, Recommender._audiences, np.arange(len(self.data.users)), items, n)
        return best_of(found, [span.start for span in self.data.partitions.ranges])

    def _audiences(self, everyone: Array, items: Array, n: int) -> Lists:
        out = Lists.empty(items, n)
        reachable = np.zeros(len(everyone), bool)
        reachable[self.audience_users] = True
        excluded = csr(self._excluded(everyone)[:, items].T)
        limits = Limits(reachable, excluded, permitted=self.rules.for_audiences(items))
        has_users = self.data.item_counts[items] > 0
        for cohort, model in ((np.flatnonzero(has_users), self.warm), (np.flatnonzero(~has_users), self.cold_items)):
            for part in blocks(len(cohort), max(MAX_CELLS // len(self.data.items), 16)):
                places = cohort[part]
                tiers = [model.audience_scores(items[places]), Scores.same_for_all(len(places), self.data.user_counts)]
                out.put(places, *first_of(tiers, n, limits.take(places)))
        return out

    def _excluded(self, users: Array) -> Sparse:
        seen = rows_of(self.data.seen, users)
        if self.options.repeat_items:  # what was returned or disliked still stays out
            seen = rows_of(entries_where(self.data.seen, ~self.data.is_liked & ~np.isnan(self.data.seen.data)), users)
        return seen if self.rules.excluded is None else union(seen, self.rules.excluded[users])

    def limits(self, users: Array) -> Limits:
        return self._limits(self._excluded(users), self.rules.for_users(users))

    def _limits(self, excluded: Sparse, permitted: Permitted | None) -> Limits:
        limits = Limits(self.data.items.eligible, excluded, permitted=permitted)
        return limits if self.rules.groups is None else replace(limits, groups=self.rules.groups, cap=self.rules.cap)

    def _with_repeats(self, scores: Scores, users: Array) -> Scores:
        """The model's scores, scaled so that each user's best is 1, plus how often the user had each item."""
        everything = Limits(np.ones(scores.shape[1], bool), csr(scores.shape))
        best = top_n(replace(scores, boost=None), 1, everything).scores[:, 0]
        scale = np.divide(1, best, where=best > 0, out=np.ones_like(best))
        scaled = replace(scores, terms=tuple((scale_rows(left, scale), right) for left, right in scores.terms))
        own = self.warm.faded(self.warm.local_data.frequencies, users)
        identity = csr(sp.eye_array(scores.shape[1]))
        return scaled.plus(Scores.of(own, identity), self.warm.settings.repeats)
