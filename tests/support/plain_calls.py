"""Flows and tasks as plain function calls.

Prefect's engine and server cost more than all the rest of a small run. Tests of databases and of operation do without
them; those marked `real_prefect`, and every command in a process of its own, use both.
"""

from contextlib import contextmanager
from unittest import mock

from prefect import Flow, Task
from prefect.logging import disable_run_logger

from recmill.sql.dialects.database import TransientError
from recmill.tasks import cleanup


@contextmanager
def plain_calls(before_each_task=lambda: None):
    def call_task(task, *arguments, **options):
        for retries_left in reversed(range(task.retries + 1)):
            before_each_task()
            try:
                return task.fn(*arguments, **options)
            except TransientError:
                if not retries_left:
                    raise
        raise AssertionError

    with (
        mock.patch.object(Task, "__call__", call_task),
        mock.patch.object(Flow, "__call__", lambda flow, *arguments, **options: flow.fn(*arguments, **options)),
        mock.patch.object(cleanup, "leave_artifact", return_value=None),
        disable_run_logger(),
    ):
        yield
