"""The result of a benchmark. Its fields are the JSON document's, so they may be added to but not changed."""

import platform
from dataclasses import asdict, dataclass, field
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import psutil

from gridtool.errors import GridtoolError
from gridtool.runtime.machine import usable_cores
from gridtool.store.typed import Json, Record, check_version, from_json
from gridtool.version import __version__

SCHEMA = 1
T = TypeVar("T")
_LIBRARIES = "numpy", "xarray", "netCDF4", "h5py", "zarr", "numcodecs", "deflate", "pandas", "dask", "pyarrow"


@dataclass(frozen=True)
class Gain:
    """How many times as fast one method is as another."""

    over: str
    speedup: float
    error: float | None  # one standard deviation


@dataclass(frozen=True)
class Result:
    workload: str
    method: str
    state: str  # "cold" or "warm"
    seconds: list[float]
    median_s: float
    spread: float | None  # the samples' standard deviation over their median; None for one sample
    bytes: int
    speedup: float
    speedup_error: float | None  # one standard deviation, from both rows' spreads
    peak_rss_bytes: int
    wait_share: float | None
    hit_rate: float | None
    evicted: bool | None  # whether the page cache was proven empty before every sample; None when warm
    mismatch: str | None  # how the values differ from the baseline's, if they do
    open_s: float = 0  # the part of `median_s` that went into opening
    over_careful: Gain | None = None  # over the fastest way without gridtool, if a careful one was chosen

    @property
    def name(self) -> str:
        return f"{self.workload}:{self.method}:{self.state}"


@dataclass(frozen=True)
class Skipped:
    workload: str
    method: str
    reason: str


@dataclass(frozen=True)
class PreparedCopy:
    """A converted copy of the source, or an index."""

    format: str
    access: str
    stored_bytes: int
    convert_s: float | None  # None if a kept copy has lost the note of its time
    filesystem: str
    reused: bool
    command: str | None  # what makes it from the whole source; None for generated data


@dataclass(frozen=True)
class Way:
    """One method's cold read, and the copy or index that it needs, estimated for the whole source."""

    method: str
    seconds: float
    over_traditional: Gain
    over_careful: Gain | None
    disk_bytes: int
    make_s: float | None
    command: str | None


@dataclass(frozen=True)
class Verdict:
    """Whether to index or convert for a workload, judged on cold reads."""

    workload: str
    best_in_place: str
    winner: str  # the same, if neither pays
    payback_reads: int | None
    command: str | None
    ties: list[str]  # the methods that the winner does not clearly beat
    smaller: str | None  # a method that also pays, with markedly less disk
    ways: list[Way]

    def way(self, method: str) -> Way:
        return next(it for it in self.ways if it.method == method)


@dataclass(frozen=True)
class Report:
    machine: Json
    versions: dict[str, str]
    source: Json
    settings: Json
    workloads: dict[str, str]  # what each one read, in words
    layouts: list[PreparedCopy]
    results: list[Result]
    skipped: list[Skipped]
    verdicts: list[Verdict]
    notes: list[str]
    warnings: list[str]
    failures: list[str] = field(default_factory=list)  # wrong values, and gates that were missed
    unjudged: list[str] = field(default_factory=list)  # gates on rows that were not proven cold

    @property
    def ok(self) -> bool:
        return not self.failures and not self.unjudged

    def to_json(self) -> Json:
        return {"schema": SCHEMA, **asdict(self)}


class _Schema(Record, frozen=True):
    schema: int


def read_record(path: Path, kind: type[T]) -> T:
    """The JSON document at `path`, if this release can read it."""
    try:
        text = path.read_bytes()
        check_version(path, from_json(text, _Schema).schema, SCHEMA, "schema")
        return from_json(text, kind)
    except ValueError:
        raise not_a_record(path) from None


def not_a_record(path: Path) -> GridtoolError:
    return GridtoolError(f"{path}: is not a record that gridtool bench wrote")


def describe_machine() -> Json:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.read_text().partition("model name")[2].partition("\n")[0] if cpuinfo.exists() else ""
    return {
        "system": platform.platform(),
        "cpu": model.strip("\t: ") or platform.machine(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def library_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES if find_spec(name)}
    return {"gridtool": __version__, "python": platform.python_version(), **libraries}


def filesystem_of(path: Path) -> str:
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((types[folder] for folder in (real, *real.parents) if folder in types), "unknown")
