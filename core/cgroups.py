"""The limits that Linux puts on this process. Containers set them on the top group, systemd and Slurm further down."""

from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def memory_limits() -> Iterator[int]:
    """In bytes. Past `memory.high` a process is not killed, but it is slowed to a crawl."""
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _numbers(group / name)


def core_limits() -> Iterator[int]:
    """A quota of processor time for each period, rounded up to whole cores."""
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        version_2 = _numbers(group / "cpu.max")
        match version_2 or version_1:
            case [quota, period]:  # a group with no quota has only a period
                yield ceil(quota / period)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all above it, whose limits bind it too."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 has one tree for all controllers
            tree = _MOUNT
        elif controller in controllers.split(","):
            tree = _MOUNT / controller
        else:
            continue
        group = PurePosixPath(path).relative_to("/")
        yield from (tree / folder for folder in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """Leaves out "max" and -1, which mean no limit."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    """Which files exist depends on the system, the version of cgroups and what a container may see."""
    with suppress(OSError):
        return path.read_text()
    return ""
