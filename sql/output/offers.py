"""The latest offer, kept in the output database so that a rollback needs no source and no state folder."""

from dataclasses import dataclass

import sqlalchemy as sa

from .runs import RunStore
from .schema import Schema

_PART_BYTES = 2**20  # well under MySQL's smallest default packet


@dataclass(frozen=True)
class PackedOffer:
    fingerprint: str  # of the offer as its run made it; forgetting a user leaves this as it is
    content: bytes


def stored_fingerprint(store: RunStore) -> str | None:
    rows = store.read(sa.select(store.schema.offer.c.fingerprint).limit(1))
    return rows[0].fingerprint if rows else None


def load(store: RunStore) -> PackedOffer | None:
    parts = store.read(sa.select(store.schema.offer).order_by("part"))
    return PackedOffer(parts[0].fingerprint, b"".join(part.content for part in parts)) if parts else None


def store(schema: Schema, connection: sa.Connection, offer: PackedOffer) -> None:
    connection.execute(schema.offer.delete())
    for part, start in enumerate(range(0, len(offer.content), _PART_BYTES)):
        content = offer.content[start : start + _PART_BYTES]
        connection.execute(schema.offer.insert().values(part=part, fingerprint=offer.fingerprint, content=content))
