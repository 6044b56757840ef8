"""How many cores this process may really use."""

from __future__ import annotations

import functools
import math
import os
import re
from pathlib import Path

#: In a worker process: its number among its step's workers, and its share of the cores.
worker_number = 0
share: int | None = None


def become_worker(number: int, cores: int) -> None:
    global worker_number, share
    worker_number, share = number, cores


def worker_index() -> int:
    """In a worker process, its number from 0 to `workers` - 1, for example to pick a device in `setup`. Elsewhere 0."""
    return worker_number


def usable_cores() -> int:
    """The cores that the affinity mask and the cgroup's quota allow. In a worker process or Ray task, its share."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, share or cores, cgroup_quota() or cores)


@functools.cache
def cgroup_quota(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The tightest quota of this process's cgroup and its ancestors, in cores, rounded up."""
    quotas = []
    for controllers, group in re.findall(r"^\d+:([^:\n]*):(/.*)", _read(membership), re.MULTILINE):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # In a container, the group named here may be what is mounted as the root.
        for path in (Path(group), *Path(group).parents):
            folder = root / ("cpu" if controllers else "") / path.relative_to("/")
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_read(folder / name) for name in files).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
