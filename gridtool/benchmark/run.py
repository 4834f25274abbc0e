"""`bench`: plan the reads, make the layouts, time the methods in turn and check them against each other."""

import math
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from gridtool.benchmark.agreement import Referee
from gridtool.benchmark.methods import BASELINE, METHODS
from gridtool.benchmark.record import (
    Layout,
    Report,
    Result,
    describe_machine,
    filesystem_of,
    library_versions,
)
from gridtool.benchmark.trial import Remote, Sample, Trial, isolated
from gridtool.benchmark.weather import grid_shape, write_grid
from gridtool.benchmark.workloads import WORKLOADS, Field, Reads, Subject
from gridtool.conversion.run import convert
from gridtool.errors import GridtoolError
from gridtool.formats.detect import layout_of
from gridtool.grid.reader import open_grid
from gridtool.sizes import format_size
from gridtool.storage.machine import available_bytes, cache_folder, usable_cores
from gridtool.storage.paths import Paths, expand
from gridtool.storage.threads import Progress

_STATES = ("cold", "warm")
_GENERATED_BYTES = 200_000_000
# The baseline's values, a method's values, its cache or temporaries, and the copy that is compared.
_COPIES_IN_MEMORY = 4


def bench(
    sources: Paths | None = None,
    *,
    workload: str | Iterable[str] | None = None,
    method: str | Iterable[str] | None = None,
    steps: int = 24,
    repeat: int = 3,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Time the methods on the workloads, by default all of each, reading a NetCDF file or generated data.

    `traditional` always runs, since speed-ups and values are measured against it. A method that delivers
    other values does not raise; it makes the report's `ok` false.
    """
    workloads = _choose("--workload", workload, WORKLOADS)
    methods = list(dict.fromkeys([BASELINE, *_choose("--method", method, METHODS)]))
    workers = usable_cores() if workers is None else workers
    settings = {"steps": steps, "repeat": repeat, "seed": seed, "workers": workers}
    for name, value in settings.items():
        if value < (least := int(name != "seed")):
            raise GridtoolError(f"--{name} must be at least {least}, but is {value}")
    given = None if sources is None else _one_netcdf_file(sources)
    turns = count(1)

    def advance() -> None:
        if progress:
            progress(next(turns), len(workloads) * len(methods) * repeat)

    with _scratch(given) as scratch:
        source = given or scratch / "synthetic.nc"
        if not given:
            write_grid(source, grid_shape(_GENERATED_BYTES), seed)
        subject = _inspect(source)
        plans = {
            name: WORKLOADS[name].plan(subject, steps, np.random.default_rng(seed)) for name in workloads
        }
        _refuse_if_too_large(source, max(reads.nbytes for reads in plans.values()))
        layouts = _Layouts(source, subject, scratch, workers)
        results = []
        for name, reads in plans.items():
            paths = {each: layouts.path(METHODS[each].layout, WORKLOADS[name].access) for each in methods}
            with ExitStack() as stack:
                trials = {
                    each: stack.enter_context(
                        isolated(Trial(METHODS[each], path, reads, workers), f"{source}: {each} failed")
                    )
                    for each, path in paths.items()
                }
                results += _race(name, reads, trials, Referee(source, reads), repeat, advance)
        return Report(
            machine=describe_machine(),
            versions=library_versions(),
            source={
                "paths": [str(given)] if given else [],
                "format": "netcdf",
                "stored_bytes": source.stat().st_size,
                "filesystem": filesystem_of(source),
                "variables": {
                    field.name: {"dims": field.dims, "shape": field.shape, "dtype": field.dtype.name}
                    for field in subject.fields
                },
            },
            settings=settings,
            workloads={name: reads.description for name, reads in plans.items()},
            layouts=layouts.made,
            results=results,
            notes=list(_caveats(results)),
        )


def _choose(option: str, chosen: str | Iterable[str] | None, known: Collection[str]) -> list[str]:
    """The chosen names in their usual order. Each item may hold several, with commas between."""
    items = [chosen] if isinstance(chosen, str) else chosen or known
    names = {name.strip() for item in items for name in item.split(",")}
    if unknown := names - set(known):
        raise GridtoolError(f"{option} {min(unknown)!r} is unknown; choose from {', '.join(known)}")
    return [name for name in known if name in names]


def _one_netcdf_file(sources: Paths) -> Path:
    source, *others = expand(sources)
    if others:
        raise GridtoolError(f"bench reads one NetCDF file, but was given {1 + len(others)} sources")
    if layout_of(source) != "netcdf":
        raise GridtoolError(f"{source}: bench reads NetCDF; give it the file that this was converted from")
    return source


@contextmanager
def _scratch(source: Path | None) -> Iterator[Path]:
    """Beside the source, so that all methods read one disk. The temporary folder is often held in memory."""
    folder = source.resolve().parent if source else None
    if not folder or not os.access(folder, os.W_OK):
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".gridtool-bench-", dir=folder) as scratch:
        yield Path(scratch)


def _inspect(source: Path) -> Subject:
    """The fields in the largest one's group, as xarray opens one. If it has time, only those that do."""
    with open_grid(source, cache=0) as grid:
        time_dim = grid.time_dim
        fields = [Field(name, grid[name].dims, grid[name].shape, grid[name].dtype) for name in grid.fields]
    fields = [field for field in fields if field.shape and all(field.shape)]
    if not fields:
        raise GridtoolError(f"{source}: has no numeric data variable to read")
    largest = max(fields, key=lambda field: math.prod(field.shape))
    fields = [field for field in fields if posixpath.dirname(field.name) == posixpath.dirname(largest.name)]
    if time_dim is None or largest.dims.count(time_dim) != 1:
        return Subject(tuple(fields), None, 1)
    timed = tuple(field for field in fields if field.dims.count(time_dim) == 1)
    return Subject(timed, time_dim, largest.shape[largest.dims.index(time_dim)])


def _refuse_if_too_large(source: Path, nbytes: int) -> None:
    needed, free = _COPIES_IN_MEMORY * nbytes, available_bytes()
    if needed > free:
        raise GridtoolError(
            f"{source}: timing a read of {format_size(nbytes)} needs {format_size(needed)}"
            f" of memory, and {format_size(free)} is free; lower --steps"
        )


class _Layouts:
    """Converted copies of the source, each made when a method first needs it."""

    def __init__(self, source: Path, subject: Subject, scratch: Path, workers: int) -> None:
        self._source, self._scratch, self._workers = source, scratch, workers
        self._names = [field.name for field in subject.fields]
        self.made: list[Layout] = []

    def path(self, layout: str, access: str) -> Path:
        if layout == "netcdf":
            return self._source
        dest = self._scratch / f"{access}.{layout}"
        if not dest.exists():
            done = convert([self._source], dest, access=access, vars=self._names, workers=self._workers)
            self.made.append(Layout(layout, access, done.stored_bytes, done.seconds, filesystem_of(dest)))
        return dest


def _race(
    workload: str,
    reads: Reads,
    trials: dict[str, Remote],
    referee: Referee,
    repeat: int,
    advance: Callable[[], None],
) -> list[Result]:
    """Methods take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    mismatches: dict[tuple[str, str], str] = {}
    for trial in trials.values():
        trial("rehearse")
    for _, (method, trial) in product(range(repeat), trials.items()):
        for state in _STATES:
            samples[method, state].append(sample := trial(state))
            if mismatch := referee.judge(sample.digest, trial):
                mismatches[method, state] = mismatch
        trial("close")
        advance()
    medians = {row: median(sample.seconds for sample in taken) for row, taken in samples.items()}
    return [
        Result(
            workload=workload,
            method=method,
            state=state,
            seconds=[sample.seconds for sample in samples[method, state]],
            median_s=medians[method, state],
            bytes=reads.nbytes,
            speedup=medians[BASELINE, state] / medians[method, state],
            peak_rss_bytes=max(sample.peak_rss_bytes for sample in samples[method, state]),
            evicted=all(sample.evicted for sample in samples[method, state]) if state == "cold" else None,
            mismatch=mismatches.get((method, state)),
        )
        for state, method in product(_STATES, trials)
    ]


def _caveats(results: list[Result]) -> Iterator[str]:
    if any(result.evicted is False for result in results):
        yield (
            "some cold rows were not proven cold; that takes Linux, and files on a disk (not tmpfs)"
            " that you own or may write, and that nothing else has mapped"
        )
