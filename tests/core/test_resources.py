"""The thread and memory budgets."""

import pytest

from recmill.core import InputError, cgroups, resources

MB = 2**20
JOB = "slurm/uid_7/job_9"


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lays out what the kernel would show."""
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.delenv("RECMILL_MEMORY_GB", raising=False)

    def lay_out(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    resources._memory.cache_clear()
    yield lay_out
    resources._memory.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 64 * MB}),
        ("0::/system.slice/recs.service", {"system.slice/recs.service/memory.max": 64 * MB}),
        ("0::/a.slice/b.service", {"a.slice/memory.high": 64 * MB, "a.slice/b.service/memory.max": "max"}),
        (f"0::/{JOB}/step_0", {f"{JOB}/memory.max": 64 * MB, f"{JOB}/step_0/memory.max": 128 * MB}),
        (f"5:pids:/\n4:memory:/{JOB}/step_0\n0::/", {f"memory/{JOB}/memory.limit_in_bytes": 64 * MB}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 64 * MB}),
    ],
    ids=["container", "systemd", "slice", "slurm", "slurm v1", "container v1"],
)
def test_the_budget_is_half_of_the_tightest_limit_above_the_process(groups, membership, files):
    groups(membership, files)
    assert resources.memory_budget() == 32 * MB


def test_the_limits_are_read_once_and_the_variable_every_time(groups, monkeypatch):
    groups("0::/", {"memory.max": 64 * MB})
    assert resources.memory_budget() == 32 * MB
    groups("0::/", {"memory.max": 128 * MB})
    assert resources.memory_budget() == 32 * MB
    monkeypatch.setenv("RECMILL_MEMORY_GB", "2")
    assert resources.memory_budget() == 2048 * MB


def test_the_limit_of_another_group_does_not_count(groups):
    groups("0::/ours", {"ours/memory.max": "max", "theirs/memory.max": MB})
    assert list(cgroups.memory_limits()) == []


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}),
        (
            "2:cpu,cpuacct:/a",
            {
                "cpu/a/cpu.cfs_quota_us": 250000,
                "cpu/a/cpu.cfs_period_us": 100000,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_a_processor_quota_is_found(groups, membership, files):
    groups(membership, files)
    assert list(cgroups.core_limits()) == [3]


@pytest.mark.parametrize("text", ["4G", "auto", "nan", "inf", "0", "-1"])
@pytest.mark.parametrize(
    ("name", "budget"), [("RECMILL_MEMORY_GB", resources.memory_budget), ("RECMILL_THREADS", resources.thread_count)]
)
def test_a_variable_that_is_no_positive_number_is_named(monkeypatch, name, budget, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(InputError, match=f"{name} is '{text}'"):
        budget()
