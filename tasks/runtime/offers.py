"""An offer as the output database holds it."""

import hashlib
import zlib

from ...core import storage
from ...core.publishing.offer import Offer
from ...sql.output.offers import PackedOffer


def packed(offer: Offer) -> PackedOffer:
    content = storage.as_bytes(offer)
    return PackedOffer(hashlib.sha256(content).hexdigest()[:32], zlib.compress(content, level=1))


def unpacked(stored: PackedOffer) -> Offer:
    return storage.from_bytes(zlib.decompress(stored.content))
