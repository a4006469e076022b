"""The users, or the items. One of them is a position in the ids of its side."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..errors import InputError
from ..linalg.matrices import Array, Sparse, csr, entries_where, entry_rows, with_values
from ..storage import storable
from .features import Features
from .parsing.columns import Column, from_values, positions
from .parsing.ids import clean_ids, same_type
from .parsing.times import NEVER, UNKNOWN


@storable
@dataclass(frozen=True, eq=False)
class Side:
    ids: Column
    features: Features
    listed: Array  # in the catalogue, if there is one
    eligible: Array  # listed and available. With variants, true of the leads of products with any such variant
    since: Array  # when it came to exist; NEVER if only its events say so
    links: Sparse | None = None  # a supplied similarity: symmetric, with no diagonal
    labels: Column | None = None
    has_table: bool = False  # `since` alone cannot tell an empty table from none
    are_items: bool = False  # of users: each is also the item with the same id, as in who follows whom
    is_placeholder: Array | None = None  # of users: the id stands for many people, and its events were left out
    is_guest: Array | None = None  # of users: the id is made up, for one basket with no customer
    leads: Array | None = None  # of items with variants: the one that stands for each one's product
    offered: Array | None = None  # with `leads`: listed and available

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def numbered(cls, count: int, features: Any = None, links: Any = None) -> Side:
        """A side whose ids are its positions. `features` and `links` are matrices, dense or sparse."""
        if links is not None and links.shape != (count, count):
            raise InputError(f"A similarity must be {count:,} x {count:,}, not {links.shape}.")
        everyone = np.ones(count, bool)
        return cls(
            ids=pa.array(np.arange(count)),
            features=Features.from_matrix(features, count),
            listed=everyone,
            eligible=everyone,
            since=np.full(count, UNKNOWN),
            links=None if links is None else symmetric_links(csr(links), normalize=False),
        )

    @property
    def has_features(self) -> bool:
        return bool(self.features.matrix.nnz)

    @property
    def is_described(self) -> bool:
        return self.has_features or self.links is not None

    @property
    def is_outside_table(self) -> Array:
        """For each: the side has a table, and only events name this one."""
        return (self.since == NEVER) & self.has_table

    @property
    def available(self) -> Array:
        """For each: listed and available. It differs from `eligible` only among variants."""
        return self.eligible if self.offered is None else self.offered

    def with_available(self, available: Array) -> Side:
        if self.leads is None:
            return replace(self, eligible=available)
        return replace(self, offered=available, eligible=self.with_any_variant(available))

    def with_any_variant(self, flags: Array) -> Array:
        """The leads of the products with a flagged variant."""
        return flags if self.leads is None else np.bincount(self.leads, flags, len(self)) > 0

    def products(self, items: Array) -> Array:
        """The lead of each of these; -1 stays."""
        return items if self.leads is None else np.where(items >= 0, self.leads[items], items)

    def of_products(self, values: Array) -> Array:
        """A value for each item, with every variant given its lead's."""
        return values if self.leads is None else values[self.leads]

    @property
    def guests(self) -> Array:
        return np.zeros(len(self), bool) if self.is_guest is None else self.is_guest

    def take(self, rows: Array) -> Side:
        return replace(
            self,
            ids=self.ids.take(rows),
            features=self.features.take(rows),
            listed=self.listed[rows],
            eligible=self.eligible[rows],
            since=self.since[rows],
            links=None if self.links is None else self.links[rows][:, rows],
            labels=None if self.labels is None else self.labels.take(rows),
            is_placeholder=None if self.is_placeholder is None else self.is_placeholder[rows],
            is_guest=None if self.is_guest is None else self.is_guest[rows],
        )

    def find(self, ids: Any, what: str) -> Array:
        """The position of each id in a list or an Arrow array, or -1. Errors call the ids `what`."""
        column = from_values(ids) if isinstance(ids, list) else ids
        known, wanted = same_type([self.ids, clean_ids(column, what)], what)
        return positions(wanted, known)

    def require(self, ids: Any, what: str) -> Array:
        """The position of each id. An unknown one is an error."""
        indices = self.find(ids, what)
        if (indices < 0).any():
            unknown = list(ids)[int(np.argmin(indices))]
            raise InputError(f"There is no {what} {unknown!r}. Ids match exactly, case included.")
        return indices

    def name(self, index: int | Array) -> str:
        """The id, with its label if it has one."""
        key, label = self._id_and_label(index)
        return f"{key} ({label})" if label else f"{key}"

    def title(self, index: int | Array) -> str:
        """Likewise, with the label first."""
        key, label = self._id_and_label(index)
        return f"{label} ({key})" if label else f"{key}"

    def _id_and_label(self, index: int | Array) -> tuple[Any, str | None]:
        return self.ids[int(index)].as_py(), None if self.labels is None else self.labels[int(index)].as_py()


def symmetric_links(links: Sparse, normalize: bool) -> Sparse:
    """Mirrored by the larger weight, without the diagonal, and if asked scaled to D^-1/2 W D^-1/2."""
    links = csr(links.maximum(links.T))
    links = entries_where(links, (entry_rows(links) != links.indices) & (links.data != 0))
    if not normalize:
        return links
    degrees = abs(links).sum(axis=1)
    return with_values(links, links.data / np.sqrt(degrees[entry_rows(links)] * degrees[links.indices]))


def as_sparse(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """A matrix in which a cell given twice takes the larger value."""
    order = np.lexsort((-values, columns, rows))
    rows, columns, values = rows[order], columns[order], values[order]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
    return csr(sp.coo_array((values[is_first], (rows[is_first], columns[is_first])), shape=shape))
