"""What a database URL holds: secrets, or the name of a file."""

import re
from urllib.parse import quote, quote_plus

import sqlalchemy as sa

# Drivers name their options freely, so a key is judged by its words.
_SECRET = re.compile(r"pass|pwd|secret|token|credential|signature|private_?key|key(_?(base64|data))?$|^odbc_connect$")
# These say where a secret is or what kind it is. They do not hold it.
_ABOUT_A_SECRET = re.compile(r"(file|path|dir|url|uri|endpoint|type|provider)$|^ssl_?key$|public_?key")
# An option may hold a whole connection string, of which an error quotes a part.
_INNER_PASSWORD = re.compile(r"\b(?:pwd|password)\s*=\s*(?:\{([^}]+)\}|([^;]+))", re.IGNORECASE)


def file_in(url: sa.URL) -> str | None:
    """Of SQLite or DuckDB. None for a database in memory."""
    return None if url.database in ("", ":memory:") else url.database


def secrets(url: sa.URL) -> list[str]:
    """Each spelling of each. Longer ones come first, so that masking one leaves no part of another."""
    plain = [str(url.password or "")]
    for key, values in url.normalized_query.items():
        name = key.lower().replace("-", "_")
        if _SECRET.search(name) and not _ABOUT_A_SECRET.search(name):
            plain += values
        for value in values:
            plain += [braced or bare for braced, bare in _INNER_PASSWORD.findall(value)]
    spellings = set()
    for secret in filter(None, plain):
        spellings |= {secret, quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")}
    return sorted(spellings, key=len, reverse=True)


def masked_line(message: str, url: sa.URL) -> str:
    """A driver's message on one line, and without the URL's secrets."""
    for secret in secrets(url):
        message = message.replace(secret, "***")
    return " ".join(message.split())
