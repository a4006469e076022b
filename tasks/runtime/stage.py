"""What makes a function a stage: a Prefect task that is timed, reported, and retried if the database hiccups."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from ...sql.dialects.database import TransientError
from .job import Job

RETRY_SECONDS = [1.0, 4.0, 15.0]


def _is_transient(task: Any, task_run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError)


def stage(work: Callable[[Job], str | None]) -> Callable[[Job], None]:
    """`work` returns a few words on what it did, or None if there was nothing to do."""
    name = getattr(work, "__name__", "")

    @wraps(work)
    def timed(job: Job) -> None:
        job.stage, start, earlier = name, time.perf_counter(), job.seconds.get(name, 0)
        job.say("")
        try:
            with job.store.translate_errors():
                outcome = work(job)
        except Exception as error:
            if (harmless := job.redact(error)) is error:
                raise
            raise harmless from None
        finally:
            job.seconds[name] = round(earlier + time.perf_counter() - start, 3)
        if outcome:
            job.say(outcome, job.seconds[name])
            get_run_logger().info(outcome)

    retrying = task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )
    return retrying(timed)
