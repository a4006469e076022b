"""The right to change lists and the pointer.

A lock can be lost unnoticed, with its connection, so nothing here trusts one. Whoever wants to write puts a fresh
token in the writer table, which voids all earlier claims. Each of their transactions then checks that token and
share-locks its row. So what the holder reads after taking the claim stays true for as long as its writes succeed.
"""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ..dialects.database import TransientError
from .schema import Schema

_FIRST_BATCH, _SMALLEST_BATCH = 2_000, 100  # rows
_GROWTH = 4  # at most, from one batch to the next


class LostClaimError(TransientError):
    def __init__(self, message: str = "Another recmill process took over the output tables. Run again.") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Claim:
    schema: Schema
    token: str

    @classmethod
    def take(cls, schema: Schema) -> Claim:
        """Waits for the transactions of the last holder that are under way."""
        claim = cls(schema, secrets.token_hex(4))
        with schema.database.writing() as connection:
            connection.execute(schema.writer.update().values(token=claim.token))
        return claim

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, which starts only if the claim still stands."""
        with self.schema.database.writing() as connection:
            self._require_token(connection)
            yield connection

    def _require_token(self, connection: sa.Connection) -> None:
        if connection.scalar(sa.select(self.schema.writer.c.token).with_for_update(read=True)) != self.token:
            raise LostClaimError

    def write(self, *statements: sa.Executable) -> None:
        with self.writing() as connection:
            for statement in statements:
                connection.execute(statement)

    def delete_in_batches(self, table: sa.Table, where: sa.ColumnElement[bool]) -> None:
        self._in_batches(table.delete(), table, where)

    def update_in_batches(self, table: sa.Table, where: sa.ColumnElement[bool], values: Mapping[str, Any]) -> None:
        """The new `values` must take a row out of `where`."""
        self._in_batches(table.update().values(values), table, where)

    def _in_batches(self, change: sa.Delete | sa.Update, table: sa.Table, where: sa.ColumnElement[bool]) -> None:
        """No one statement runs into a timeout, or keeps a SQLite file from the application for long."""
        database = self.schema.database
        wanted_seconds = database.batch_seconds()
        size = _FIRST_BATCH
        while True:
            with self.writing() as connection:
                start = time.monotonic()
                changed = connection.execute(database.limited(change, table, where, size)).rowcount
                seconds = time.monotonic() - start
            if changed < size:
                return
            growth = min(_GROWTH, wanted_seconds / max(seconds, 1e-3))
            size = max(int(size * growth), _SMALLEST_BATCH)
