"""Orders with no customer. Each such basket becomes a user of its own, who is learned from and gets no list."""

import numpy as np

from ..linalg.matrices import Array
from .parsing.columns import Column
from .parsing.ids import clean_ids, id_hashes

GUEST = "guest (learned from, given no list)"  # a key of `dropped`
_HIGHEST_KEY = -(2**62)  # far below any real id, and above those of forgotten users


def basket_keys(column: Column, what: str) -> Array:
    """A negative 64-bit hash of each basket's id, which also serves as its guest's id; 0 where there is none."""
    encoded = clean_ids(column, what).dictionary_encode()  # so that each id is hashed once
    keys = _HIGHEST_KEY - (id_hashes(encoded.dictionary) >> np.uint64(3)).astype(np.int64)
    return np.append(keys, 0)[encoded.indices.fill_null(-1).to_numpy()]


def shortened(keys: Array) -> Array:
    """Half of the bits are enough to tell one user's baskets apart. Only 0 stays 0."""
    return keys.astype(np.int32) | (keys != 0)
