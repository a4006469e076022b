"""What becomes of an error: its text for Prefect, for the record of runs and for the webhook."""

import traceback
from contextlib import suppress

from ...core.errors import RecmillError, RefusedError
from ...sql.output.records import FAILED, INTERRUPTED, REFUSED, Status
from .context import Request
from .webhook import call_webhook


def redact(run: Request, error: Exception) -> Exception:
    """The error as Prefect may store it: with no password and no user's id."""
    scrub, stage = run.config.scrub, run.journal.stage
    if isinstance(error, RecmillError):
        return error.redacted(scrub)
    if isinstance(error, OSError):
        return RecmillError(scrub(f"The machine failed in {stage}: {error}. Free space or fix rights, and run again."))
    if isinstance(error, MemoryError):
        return RecmillError(
            f"The machine ran out of memory in {stage}. Give it more, or use a smaller model or less history; "
            "`recmill check` estimates the need."
        )
    # A bug keeps its type and traceback, unless they would show a secret.
    trace = "".join(traceback.format_exception(error))
    return error if scrub(trace) == trace else RecmillError(scrub(trace))


def storable_text(run: Request, error: BaseException) -> str:
    if not isinstance(error, Exception):
        return str(error) or "Stopped by a signal."
    redacted = redact(run, error)
    return str(redacted) if isinstance(redacted, RecmillError) else run.config.scrub(repr(redacted))


def _status(error: BaseException) -> Status:
    if isinstance(error, RefusedError):
        return REFUSED
    return FAILED if isinstance(error, Exception) else INTERRUPTED


def record_failure(run: Request, run_id: int, error: BaseException) -> None:
    """`run_id` is 0 if the run never got on record."""
    status = _status(error)
    text = storable_text(run, error)
    with suppress(Exception):  # the database may be the very thing that failed
        run.store.finish(run_id, status, text, **run.journal.columns())
    if warning := call_webhook(run.config, run_id, run.kind, run.journal.as_of, status, text):
        run.journal.warn(warning)
