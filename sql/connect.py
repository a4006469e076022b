"""From a URL to a database, and from a database's errors to ours. No password gets past this file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy import exc

from ..core.errors import InputError, RecmillError
from .database import Database, TransientError
from .duck import Duck
from .mysql import Mysql
from .postgres import Postgres
from .sqlite import Sqlite

_KINDS = {
    "sqlite": Sqlite,
    "postgresql": Postgres,
    "postgres": Postgres,
    "mysql": Mysql,
    "mariadb": Mysql,
    "duckdb": Duck,
}
_SECRET_KEYS = ("password", "passwd", "pwd", "sslpassword", "token", "odbc_connect")


def open_database(address: str, folder: Path, key: str = "database") -> Database:
    try:
        url = sa.make_url(address)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or (url.password and "@" in f"{url.host}{url.database}"):
        raise InputError(
            f"`{key}` is not a database URL. Write sqlite:///shop.db or postgresql://user:password@host/name, "
            "with @ in a password as %40."
        )
    return _KINDS.get(url.get_backend_name(), Database)(url, folder)


def secrets(url: sa.URL) -> list[str]:
    found = [
        url.password,
        *(value for key in url.query if key.lower() in _SECRET_KEYS for value in url.normalized_query[key]),
    ]
    return [spelling for secret in found if secret for spelling in (quote(secret, safe=""), secret)]


@contextmanager
def translating(
    database: Database, doing: str, remedy: str = "Check the URL, the names and the user's rights."
) -> Iterator[None]:
    try:
        yield
    except RecmillError:
        raise
    except Exception as error:
        if not database.is_failure(error):
            raise
        text = str(getattr(error, "orig", None) or error).split("\nLINE ")[0]
        for secret in secrets(database.url):
            text = text.replace(secret, "***")
        text = f"Cannot {doing}: {' '.join(text.split())[:400].rstrip('.')}."
        if database.is_transient(error):
            raise TransientError(f"{text} Check that the database is up and the URL is right.") from None
        if "disk is full" in text or "No space left" in text or "is full" in text or "disk I/O" in text:
            raise RecmillError(f"{text} Free some space, and run again.") from None
        raise InputError(f"{text} {remedy}") from None
