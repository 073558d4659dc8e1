"""The cores and the memory that this process may use.

Containers and batch systems such as Slurm set limits through Linux's control groups, which
`os.cpu_count` and psutil do not see. A limit may be set on the process's own group, as in a
container, or on any group above it, as for a step of a batch job.
"""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return math.ceil(min(len(os.sched_getaffinity(0)), _cpu_quota()))


def free_memory() -> int:
    """In bytes. Cached files count as free, since the system gives them up when it must."""
    import psutil

    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        limit = _words(group, "memory.max", "memory.limit_in_bytes")
        if limit and limit != ["max"]:
            words = _words(group, "memory.stat")
            usage = dict(zip(words[::2], words[1::2], strict=True))
            free = min(free, int(limit[0]) - int(usage.get("anon") or usage.get("total_rss", "0")))
    return max(int(free), 0)


@functools.cache
def _cpu_quota() -> float:
    """In cores. A group may compute for a quota of microseconds in each period."""
    limits = (
        _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _groups("cpu")
    )
    quotas = [int(own[0]) / int(own[1]) for own in limits if own and own[0] not in ("max", "-1")]
    return min(quotas, default=math.inf)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it.

    Version 1 of control groups has a tree for each controller, and version 2 one for all.
    """
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / part for part in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    """Of those of the files that can be read. Each version has names of its own."""
    readable = [group / name for name in names if os.access(group / name, os.R_OK)]
    return [word for path in readable for word in path.read_text().split()]
