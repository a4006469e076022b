"""The one UPDATE that switches every view."""

import sqlalchemy as sa

from .claim import LostClaimError
from .schema import Schema


def switch(
    schema: Schema, connection: sa.Connection, replaced_run: int | None, run_id: int, generation: int, pin: bool
) -> None:
    """A compare-and-set: it fails unless `replaced_run` is still the live one."""
    values = {"live_run": run_id, "live_generation": generation} | ({"pinned": True} if pin else {})
    if not connection.execute(schema.state.update().filter_by(live_run=replaced_run).values(values)).rowcount:
        raise LostClaimError
