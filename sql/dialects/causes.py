"""Why a database failed, and what to do about it. Each database's file maps its own error codes to these."""

from dataclasses import dataclass

from ...core.errors import InputError, RecmillError


class TransientError(RecmillError):
    """The database failed in a way that may pass."""


@dataclass(frozen=True)
class Cause:
    error: type[RecmillError]  # which sets the exit code, and whether the stage is retried
    remedy: str
    quotes_rows: bool = False  # the database's message may hold a cell's value, which may be a user's id


UNREACHABLE = Cause(
    TransientError, "The connection failed or was ended. Check that the database is up and the URL is right."
)
IDLE_TOO_LONG = Cause(
    TransientError, "The server ended a session that it found idle. Lift its idle timeout for recmill's user."
)
TOO_MANY_CONNECTIONS = Cause(
    TransientError, "The server has no connection to spare. Raise its limit, or run at a quieter time."
)
LOCKED = Cause(TransientError, "Another session holds a lock that recmill needs. Run again when it has finished.")
STANDBY_CONFLICT = Cause(
    TransientError,
    "The read conflicted with changes that the server had to apply. On a standby, turn on hot_standby_feedback or "
    "raise max_standby_streaming_delay.",
)

TIMED_OUT = Cause(
    RecmillError,
    "The statement ran past the server's time limit, or somebody cancelled it. Raise that timeout for recmill's user, "
    "or make the query faster.",
)
DISK_FULL = Cause(RecmillError, "The database's disk is full or failing. Free some space, and run again.")
OVER_LIMIT = Cause(RecmillError, "The server ran out of memory or reached a configured limit. Raise it, and run again.")
SERVER_FAULT = Cause(RecmillError, "The database is damaged or has a fault of its own. Look at its log or its file.")

BAD_LOGIN = Cause(InputError, "Check the user, the password, the database's name and the options in the URL.")
DENIED = Cause(InputError, "The user lacks a right. Sources need SELECT; the output needs the right to create tables.")
READ_ONLY = Cause(
    InputError, "Nothing may be written there. A source query must only read; for a replica, set `output_database`."
)
BAD_VALUE = Cause(
    InputError,
    "The database refuses a value in one of the rows. Correct it, or leave it out in a query.",
    quotes_rows=True,
)
