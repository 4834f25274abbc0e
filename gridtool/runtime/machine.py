"""What this process may use: cores and memory."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container or batch job has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cgroup_cores()])


def resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """Memory that this process can still take, within the limits of its container or batch job."""
    import psutil

    resident = resident_bytes()
    return min([psutil.virtual_memory().available, *(limit - resident for limit in cgroup_limits())])


def cgroup_limits(membership: Path = _MEMBERSHIP, root: Path = _CGROUPS) -> Iterator[int]:
    """The memory limits of this process's control group and of the groups above it."""
    for folder in _cgroups("memory", membership, root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((folder / name).read_text())


@cache
def cgroup_cores(membership: Path = _MEMBERSHIP, root: Path = _CGROUPS) -> tuple[int, ...]:
    """The CPU quotas of the same groups, rounded up to whole cores."""
    cores = []
    for folder in _cgroups("cpu", membership, root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / it).read_text() for it in names).split())
                if quota > 0:
                    cores.append(math.ceil(quota / period))
    return tuple(cores)


def _cgroups(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """Version 2 has one tree. Version 1 has one for each set of controllers, linked to by each name."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            tree = root / (controllers if (root / controllers).is_dir() else controller)
            own = Path(group.lstrip("/"))
            yield from (tree / folder for folder in (own, *own.parents))


def keep_scratch_memory() -> None:
    """Once it has freed one large block, glibc reuses smaller ones instead of faulting them in anew."""
    import numpy as np

    np.empty(16 << 20, np.uint8)
