"""The result of a benchmark. Its fields are the JSON document's, so they may be added to but not changed."""

import platform
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from gridtool import __version__
from gridtool.storage.machine import usable_cores

SCHEMA = 1

_LIBRARIES = ("numpy", "xarray", "netCDF4", "h5py", "zarr", "numcodecs", "deflate")


@dataclass(frozen=True)
class Result:
    workload: str
    method: str
    state: str  # "cold" or "warm"
    seconds: list[float]
    median_s: float
    bytes: int
    speedup: float
    peak_rss_bytes: int
    evicted: bool | None  # whether the page cache was proven empty before every sample; None when warm
    mismatch: str | None  # how the values differ from the baseline's, if they do


@dataclass(frozen=True)
class Layout:
    """A converted copy of the source."""

    format: str
    access: str
    stored_bytes: int
    convert_s: float
    filesystem: str


@dataclass(frozen=True)
class Report:
    machine: dict[str, Any]
    versions: dict[str, str]
    source: dict[str, Any]
    settings: dict[str, int]
    workloads: dict[str, str]  # what each one read, in words
    layouts: list[Layout]
    results: list[Result]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether every method delivered the same values."""
        return not any(result.mismatch for result in self.results)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self)}


def describe_machine() -> dict[str, Any]:
    import psutil

    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.read_text().partition("model name")[2].partition("\n")[0] if cpuinfo.exists() else ""
    return {
        "system": platform.platform(),
        "cpu": model.strip("\t: ") or platform.machine(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def library_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"gridtool": __version__, "python": platform.python_version(), **libraries}


def filesystem_of(path: Path) -> str:
    import psutil

    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((types[folder] for folder in (real, *real.parents) if folder in types), "unknown")
