"""Calling a flow so that its outcome is that of its own code, whatever becomes of Prefect's server.

Stages need no server, but Prefect reports the flow's end to it. If that fails, Prefect retries for minutes, and then
raises in place of the flow's result.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from copy import copy
from functools import wraps
from typing import Any

import httpx
from prefect import Flow
from prefect.context import SyncClientContext
from prefect.exceptions import Abort
from prefect.settings import get_current_settings

from .flushing import flush
from .local_server import PrefectServerError

# Once the flow's code has ended: how long new attempts may start, which allows one retry, and how long each may take.
_RETRY_SECONDS = 5
_ANSWER_SECONDS = 10
_UNRECORDED = "Prefect's server failed during the run, so its UI may not show how the run ended. `recmill status` does."


def call_flow(
    flow: Flow[..., Any], parameters: dict[str, Any], on_start: Callable[[], None], warn: Callable[[str], None]
) -> Any:
    """`on_start` is called inside the flow. Raises PrefectServerError only if the flow could not get under way."""
    outcome: Future[Any] = Future()

    @wraps(flow.fn)
    def observed(*arguments: Any, **keywords: Any) -> Any:
        try:
            on_start()
            outcome.set_result(flow.fn(*arguments, **keywords))
        except BaseException as error:
            outcome.set_exception(error)
        return outcome.result()

    watched = copy(flow)
    watched.fn = observed
    server_failed = False
    try:
        with SyncClientContext(httpx_settings={"event_hooks": _LastWords(outcome).hooks}):
            watched(**parameters)
    except (Exception, Abort) as error:
        is_own = outcome.done() and error is outcome.exception()
        server_failed = not is_own or isinstance(error, httpx.HTTPError)
        if not outcome.done():
            raise server_error(error) from None
    finally:
        all_sent = flush(0) if server_failed else flush()
    if isinstance(error := outcome.exception(), httpx.HTTPError):  # the flow asked Prefect for its deployment
        raise server_error(error) from None
    if server_failed or not all_sent:
        warn(_UNRECORDED)
    return outcome.result()


class _LastWords:
    """Hooks for Prefect's HTTP client that cut its retries short, once the flow's code has ended."""

    def __init__(self, outcome: Future[Any]) -> None:
        self._outcome = outcome
        self._deadline: float | None = None
        self.hooks = {"request": [self._limit], "response": [self._hurry]}

    def _limit(self, request: httpx.Request) -> None:
        if not self._outcome.done():
            return
        self._deadline = self._deadline or time.monotonic() + _RETRY_SECONDS
        if time.monotonic() > self._deadline:
            raise httpx.RequestError("given up")  # not one of the kinds that Prefect retries
        request.extensions["timeout"] = httpx.Timeout(_ANSWER_SECONDS).as_dict()

    def _hurry(self, response: httpx.Response) -> None:
        if self._outcome.done():
            response.headers.pop("Retry-After", None)


def server_error(error: BaseException) -> PrefectServerError:
    """One line, without the error's own text, which quotes the server's URL and its answer."""
    where = f"Prefect's server at {without_login(str(get_current_settings().api.url))}"
    elsewhere = "take its address out of PREFECT_API_URL and your other Prefect settings"
    for cause in _causes(error):
        if isinstance(cause, httpx.HTTPStatusError):
            status = cause.response.status_code
            answer = f"{where} answered {status} {httpx.codes.get_reason_phrase(status)}"
            if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
                return PrefectServerError(f"{answer}. Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING.")
            return PrefectServerError(f"{answer}. See its log, or {elsewhere}.")
        if isinstance(cause, httpx.RequestError):
            return PrefectServerError(f"{where} cannot be reached. Start it, or {elsewhere}.")
    return PrefectServerError(
        f"{where} cannot be used ({type(error).__name__}). Check that it is the API of Prefect 3, or {elsewhere}."
    )


def without_login(address: str) -> str:
    scheme, separator, rest = address.rpartition("://")
    return f"{scheme}{separator}{rest.rpartition('@')[2]}"


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for inner in filter(None, [error.__cause__, *members]):
        yield from _causes(inner)
