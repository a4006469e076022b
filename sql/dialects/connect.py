"""From a URL to a database, and from a database's errors to ours. No password gets past this file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import exc

from ...core.errors import InputError, RecmillError
from .causes import Cause
from .database import Database
from .duck import Duck
from .generic import Generic
from .mysql import Mysql
from .postgres import Postgres
from .sqlite import Sqlite
from .urls import masked_line
from .urls import secrets as secrets

_KINDS = {
    "sqlite": Sqlite,
    "postgresql": Postgres,
    "postgres": Postgres,
    "mysql": Mysql,
    "mariadb": Mysql,
    "duckdb": Duck,
}
# The words before the value, as in `invalid input syntax for type integer: "x"`.
_HEADING = re.compile(r"^[A-Za-z ]+ [A-Za-z]+: (?=.)")
_MAX_MESSAGE_CHARACTERS = 400


def open_database(address: str, folder: Path, key: str = "database") -> Database:
    try:
        url = sa.make_url(address)
    except exc.ArgumentError, ValueError:
        url = None
    # An @ in the password ends it early, and puts the rest of it where messages would show it.
    if url is None or (url.password and "@" in f"{url.host}{url.database}"):
        raise InputError(
            f"`{key}` is not a database URL. Write sqlite:///shop.db or postgresql://user:password@host/name, "
            "with @ in a password as %40."
        )
    return _KINDS.get(url.get_backend_name(), Generic)(url, folder)


@contextmanager
def translating(
    database: Database, doing: str, remedy: str = "Check the URL and the names.", reads_rows: bool = False
) -> Iterator[None]:
    """`remedy` is for an error of no known cause. With `reads_rows`, such an error is taken to quote a cell."""
    try:
        yield
    except RecmillError:
        raise
    except Exception as error:
        if not database.is_failure(error):
            raise
        cause = database.cause(error) or Cause(InputError, remedy, quotes_rows=reads_rows)
        message = masked_line(database.message(error), database.url)[:_MAX_MESSAGE_CHARACTERS].rstrip(".")
        quoted = [_HEADING.sub("", message)] if message and cause.quotes_rows else []
        raise cause.error(f"Cannot {doing}: {message}. {cause.remedy}", user_ids=quoted) from None
