"""What this process may use: cores, memory and a cache folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def available_bytes() -> int:
    """Memory that this process can still take, within the limits of its container or batch job."""
    import psutil

    resident = resident_bytes()
    return min([psutil.virtual_memory().available, *(limit - resident for limit in cgroup_limits())])


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """The memory limits of this process's control group and of the groups above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((root / controller / folder / name).read_text())


def keep_scratch_memory() -> None:
    """Once it has freed one large block, glibc reuses smaller ones instead of faulting them in anew."""
    import numpy as np

    np.empty(16 << 20, np.uint8)


def cache_folder() -> Path:
    """The user's cache folder for gridtool. It may not exist yet."""
    import platformdirs

    return platformdirs.user_cache_path("gridtool")
