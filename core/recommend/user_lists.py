"""Users' recommendations, and the popular lists that stand in for them."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..data.partitioned import map_partitions
from ..linalg.matrices import Array, csr, entries_where, entry_rows, scale_rows
from ..linalg.reuse import reused
from ..ranking.scores import Scores
from ..ranking.top_n import AnyScores, Limits, Ranked, first_of, top_n
from ..resources import blocks
from . import list_kinds
from .cohort_models import CohortModels
from .lists import Lists, concatenated, require_places
from .reasons import liked_history, strongest_reasons
from .sources import HISTORY, ITEM_FEATURES, POPULAR
from .variants import own_variants

_USERS_AT_ONCE = 100_000
_SHORT_HISTORY = 10  # with more liked items, a user's own evidence always fills a list
_PLACES_AT_ONCE = 5_000_000  # ranking a block takes several copies of its lists


class UserLists(CohortModels):
    def recommendations(self, users: Array, n: int | None = None, reasons: bool = False) -> Lists:
        n = n or self.options.length
        require_places(len(users) * n)  # here, since each partition sees only its own users
        pieces = map_partitions(self, UserLists._recommend_in_blocks, users, n, reasons)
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
        is_new_item = self.data.item_counts[products] == 0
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
        limits = limits.only(self.scope.is_new_item)
        by_history = self.drawn(self._model_tiers(users)[HISTORY], slots, limits)[0].boosted(self.rules.boost)
        limits = self.narrowed(limits)
        reserved = top_n(by_history, slots, limits.only(by_history.known(1)))
        has_no_history = ~by_history.known(0)
        reserved.columns[has_no_history] = -1
        reserved.scores[has_no_history] = -np.inf
        return reserved

    def tiers(self, users: Array, repeats: bool = True) -> list[AnyScores]:
        """users x products, in the order of SOURCES: by history, by the user's features, by popularity."""
        return [tier.boosted(self.rules.boost) for tier in self._model_tiers(users, repeats)]

    def _model_tiers(self, users: Array, repeats: bool = True) -> list[AnyScores]:
        by_popularity = Scores.same_for_all(len(users), self.popularity)
        by_nothing = Scores.zeros(len(users), len(self.popularity))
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

    def _with_repeats(self, scores: Scores, users: Array) -> Scores:
        """The model's scores, scaled so that each user's best is 1, plus how often the user had each item."""
        items = scores.shape[1]
        no_limits = Limits(_every_item(items), csr(scores.shape))
        best = top_n(replace(scores, boost=None), 1, no_limits).scores[:, 0]
        scale = np.divide(1, best, where=best > 0, out=np.ones_like(best))
        scaled = replace(scores, terms=tuple((scale_rows(left, scale), right) for left, right in scores.terms))
        frequencies = self.warm.faded(self.warm.local_data.frequencies, users)
        return scaled.plus(Scores.of_entries(frequencies), self.warm.settings.repeats)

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
            limits = self.limits_of(csr((count, len(self.popularity))), self.rules.for_segments(segments))
            (scores,) = self.drawn(Scores.same_for_all(count, self.popularity), n, limits)
            lists.put(lists.rows, *first_of([scores.boosted(self.rules.boost)], n, self.narrowed(limits)))
        return lists


@reused
def _every_item(count: int) -> Array:
    return np.ones(count, bool)


def user_blocks(users: int, places: int) -> list[slice]:
    """Of users who each have so many places in their lists."""
    return blocks(users, max(min(_USERS_AT_ONCE, _PLACES_AT_ONCE // places), 1))
