"""The as-of time of a scheduled run."""

from datetime import UTC, datetime, timedelta

import pytest

from recmill.tasks.dates import await_slot


@pytest.mark.parametrize("seconds", [-3600, 0.3])
def test_a_late_or_early_run_is_as_of_its_slot_and_never_reads_before_it(seconds):
    slot = datetime.now(UTC) + timedelta(seconds=seconds)
    assert await_slot(slot) == slot <= datetime.now(UTC)


def test_a_run_started_long_before_its_slot_is_as_of_now():
    before = datetime.now(UTC)
    assert before <= await_slot(before + timedelta(hours=3)) <= datetime.now(UTC)
