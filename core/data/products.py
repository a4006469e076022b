"""Sizes and editions of one product. Its first variant is its lead, which stands for all of them in the events."""

import numpy as np
import pyarrow.compute as pc

from ..linalg.matrices import Array
from .parsing.columns import Column, filled, folded, positions, present
from .parsing.ids import without_zero_fraction


def product_leads(ids: Column, parents: Column, places: Array, count: int, earlier: Array | None, what: str) -> Array:
    """The lead of each of `count` items, from the `ids` and `parents` of the catalogue's rows at these `places`.

    The items of an `earlier` reading stay with their leads, whose factors the model holds.
    """
    keys = _product_keys(_names(ids, what), _names(parents, what))
    has_key = present(keys)
    members = places[has_key]
    products = keys.drop_null().dictionary_encode().indices.to_numpy()

    leads = np.arange(count, dtype=np.int32)
    if earlier is not None:
        leads[: len(earlier)] = earlier
    firsts = np.full(len(members), count, np.int32)
    np.minimum.at(firsts, products, leads[members])
    np.minimum.at(leads, leads[members], firsts[products])  # where two earlier products have become one
    leads[members] = firsts[products]
    while (leads[leads] != leads).any():
        leads = leads[leads]
    return leads


def _names(column: Column, what: str) -> Column:
    return folded(without_zero_fraction(filled(column, what)), what)


def _product_keys(ids: Column, parents: Column) -> Column:
    """Missing for an item that stands alone."""
    if "0" not in ids.to_pylist():  # several shop systems write 0 for no parent
        parents = pc.if_else(pc.equal(parents, "0"), None, parents)
    named = parents.unique().drop_null()
    # Parents are either rows of this same table, or ids of another kind that may equal an item's by chance.
    are_own_rows = 2 * np.count_nonzero(positions(named, ids.filter(~present(parents))) >= 0) > len(named)
    return pc.coalesce(parents, pc.if_else(positions(ids, named) >= 0, ids, None)) if are_own_rows else parents
