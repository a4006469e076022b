"""Which variant of a product a list shows. Models score products, at their leads; lists hold variants."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..kernels.pairs import count_keys
from ..linalg.matrices import Array, Sparse, csr, entries_where, entry_rows, pattern
from ..linalg.reuse import reused
from ..ranking.permitted import Permitted
from ..ranking.top_n import Limits
from ..storage import storable


@storable
@dataclass(frozen=True, eq=False)
class Variants:
    leads: Array  # of each item
    ranks: Array  # within its product, from 0 for the one to show if it may be

    @classmethod
    def of(cls, data: AnyDataset, boost: Array | None) -> Variants | None:
        """The most boosted variant comes first, then the most chosen. None if the catalogue has no variants."""
        leads = data.items.leads
        if leads is None:
            return None
        sales = data.partitions.total(_variant_counts)
        order = np.lexsort((-sales, np.zeros(len(leads)) if boost is None else -boost, leads))
        ranks = np.empty(len(leads), np.int32)
        ranks[order] = np.arange(len(leads)) - np.searchsorted(leads[order], leads[order])
        return cls(leads, ranks)

    def take(self, items: Array) -> Variants:
        return Variants(self.leads[items], self.ranks[items])

    @reused
    def best(self, flags: Array) -> Array:
        """Of each product, only the first flagged variant."""
        items = np.flatnonzero(flags)
        best = np.zeros(len(flags), bool)
        best[items[self._is_first(np.zeros(len(items), int), items)]] = True
        return best

    def whole_products(self, entries: Sparse) -> Sparse:
        """With an entry at every variant of each product that has any."""
        return csr(pattern(entries) @ self._to_leads @ self._from_leads)

    def of_whole_products(self, limits: Limits) -> Limits:
        return replace(limits, excluded=self.whole_products(limits.excluded))

    def one_each(self, limits: Limits) -> Limits:
        """Limits that leave each row one variant of a product, and none of a product with an excluded one."""
        limits = self.of_whole_products(limits)
        if limits.permitted is None:
            return replace(limits, allowed=self.best(limits.allowed))
        kinds, cells = _open_cells(limits.allowed, limits.permitted)
        firsts = entries_where(cells, self._is_first(entry_rows(cells), cells.indices))
        return replace(limits, permitted=_by_kind(kinds, firsts))

    def of_products(self, limits: Limits) -> Limits:
        """The same limits over the leads. A product may be listed if any of its variants may."""
        permitted = None
        if limits.permitted is not None:
            kinds, cells = _open_cells(limits.allowed, limits.permitted)
            permitted = _by_kind(kinds, pattern(csr(cells @ self._to_leads)))
        allowed = self._leads_of(limits.allowed)
        excluded = csr(pattern(limits.excluded) @ self._to_leads)
        return replace(limits, allowed=allowed, excluded=excluded, permitted=permitted)

    @reused
    def _leads_of(self, flags: Array) -> Array:
        return np.bincount(self.leads, flags, len(self.leads)) > 0

    @cached_property
    def _from_leads(self) -> Sparse:
        return csr(self._to_leads.T)

    @cached_property
    def _to_leads(self) -> Sparse:
        count = len(self.leads)
        width = max(count, self.leads.max(initial=0) + 1)
        return csr((np.ones(count), self.leads, np.arange(count + 1)), (count, width))

    def _is_first(self, rows: Array, items: Array) -> Array:
        """For each cell: whether no other of its row has a better variant of the same product."""
        order = np.lexsort((self.ranks[items], self.leads[items], rows))
        begins = (np.diff(rows[order], prepend=-1) != 0) | (np.diff(self.leads[items][order], prepend=-1) != 0)
        is_first = np.zeros(len(items), bool)
        is_first[order[begins]] = True
        return is_first


def _variant_counts(part: Dataset) -> Array:
    assert part.events.variant is not None
    return count_keys(part.events.variant, len(part.items))


def _open_cells(allowed: Array, permitted: Permitted) -> tuple[Array, Sparse]:
    """Each row's kind, and the columns that each kind may list."""
    _, first_rows, kinds = np.unique(permitted.kinds, return_index=True, return_inverse=True)
    cells = permitted.cells(first_rows)
    return kinds, entries_where(cells, allowed[cells.indices])


def _by_kind(kinds: Array, cells: Sparse) -> Permitted:
    return Permitted(kinds, csr(sp.eye_array(cells.shape[0])), cells)


def own_variants(data: Dataset, users: Array, rows: Array, leads: Array) -> Array:
    """Which variant each of these `rows` of `users` last had of each product. Each such pair must have an event."""
    if data.items.leads is None or not len(rows):
        return leads
    own = data.of_users(users)
    events = own.events
    assert events.variant is not None
    pairs = np.repeat(np.arange(own.seen.nnz), np.diff(own.pair_starts))
    was_kept = None if events.value is None else ~(events.value <= 0)
    keys = [key for key in (events.variant, events.sequence, events.is_consumed, was_kept, pairs) if key is not None]
    latest = events.variant[np.lexsort(keys)[own.pair_starts[1:] - 1]]
    return sp.csr_array((latest, own.seen.indices, own.seen.indptr), shape=own.shape)[rows, leads]
