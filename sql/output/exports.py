"""The record of exports. It lets `status` and `forget` know of places that they cannot reach."""

from dataclasses import asdict

import sqlalchemy as sa

from .records import ExportRecord
from .runs import RunStore


def recorded(store: RunStore) -> list[ExportRecord]:
    return [ExportRecord(**row._asdict()) for row in store.read(sa.select(store.schema.exports))]


def record(store: RunStore, export: ExportRecord) -> None:
    """It replaces any export that stood in the same place before."""
    table = store.schema.exports
    is_outdated = (table.c.export_id == export.export_id) | (table.c.location == export.location)
    store.write(table.delete().where(is_outdated), table.insert().values(**asdict(export)))


def strike(store: RunStore, export_id: str) -> None:
    store.write(store.schema.exports.delete().filter_by(export_id=export_id))
