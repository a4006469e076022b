"""The as-of time of a run: typed, or its schedule's slot."""

from datetime import UTC, datetime, timedelta

import pytest

from recmill.tasks.runtime.dates import await_slot
from tests.support.project import SHOP, Project


@pytest.mark.parametrize("seconds", [-3600, 0.3])
def test_a_late_or_early_run_is_as_of_its_slot_and_never_reads_before_it(seconds):
    slot = datetime.now(UTC) + timedelta(seconds=seconds)
    assert await_slot(slot) == slot <= datetime.now(UTC)


def test_a_run_started_long_before_its_slot_is_as_of_now():
    before = datetime.now(UTC)
    assert before <= await_slot(before + timedelta(hours=3)) <= datetime.now(UTC)


@pytest.mark.parametrize("time", ["9999-12-31T23:59-05:00", "0001-01-01T00:00+05:00", "0001-01-01"])
def test_a_time_at_the_end_of_the_calendar_is_one_line(tmp_path, time):
    project = Project(tmp_path).configure(SHOP, 'time_zone = "Asia/Tokyo"')
    for arguments in (["run", "--as-of", time], ["backfill", "--from", time, "--to", time]):
        (line,) = project.call(*arguments, expect=2).err.splitlines()
        assert time in line
