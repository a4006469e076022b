"""Each item's similar items, and its audience."""

import numpy as np

from ..data.partitioned import map_partitions
from ..linalg.matrices import Array, csr, resized
from ..models.cold_start import MAX_CELLS
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, first_of
from ..resources import blocks
from .cohort_models import CohortModels
from .list_kinds import AUDIENCES, SIMILAR_ITEMS
from .lists import Lists, best_of, require_places
from .similar_items import similarity_tiers

_POPULAR_SIMILARITY = 1e-3  # the most that an item scores as similar by popularity alone: below any real similarity


class ItemLists(CohortModels):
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
        by_partition = map_partitions(self, ItemLists._audiences, np.arange(len(self.data.users)), items, n)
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
