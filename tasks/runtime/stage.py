"""What makes a function a stage: a Prefect task that is timed, reported, and retried if the database hiccups."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, Protocol

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from ...sql.dialects.database import TransientError
from .context import Request
from .failures import redact, storable_text

RETRY_SECONDS = [1.0, 4.0, 15.0]

type Work[Context: Request, **Arguments, Result] = Callable[Concatenate[Context, Arguments], Result]


class _Decorator(Protocol):
    def __call__[Context: Request, **Arguments, Result](
        self, work: Work[Context, Arguments, Result], /
    ) -> Work[Context, Arguments, Result]: ...


def _is_transient(task: Any, task_run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError)


def stage(name: str, timed_as: str | None = None) -> _Decorator:
    """`name` is the task's in Prefect. Its time goes under `timed_as`, by default the same, in `stage_seconds`."""

    def decorate[Context: Request, **Arguments, Result](
        work: Work[Context, Arguments, Result],
    ) -> Work[Context, Arguments, Result]:
        @wraps(work)
        def timed(run: Context, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            try:
                with run.journal.timing(timed_as or name), run.store.translate_errors():
                    result = work(run, *arguments, **options)
            except Exception as error:
                redacted = redact(run, error)
                if redacted is error:
                    raise
                raise redacted from None
            if run.journal.outcome:
                get_run_logger().info("%s", run.journal.outcome)
            return result

        as_task = task(
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_SECONDS),
            retry_delay_seconds=RETRY_SECONDS,
            retry_condition_fn=_is_transient,
        )
        return as_task(timed)

    return decorate


@contextmanager
def failing_as_a_warning(run: Request) -> Iterator[None]:
    """For the stages after the switch. The lists are live by then, so the run has not failed."""
    try:
        with run.store.translate_errors():
            yield
    except Exception as error:
        journal = run.journal
        journal.outcome = (
            f"Warning: the step '{journal.stage}' failed after the run had ended: {storable_text(run, error)}"
        )
        journal.add_notes([journal.outcome])
