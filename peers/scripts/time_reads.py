"""time_reads.py WORKLOAD SOURCE REPEAT READERS: time reads in this process, and print the figures as JSON.

READERS is `{name: [reader, path]}` as JSON. Each turn opens its reader afresh, off the clock, so that nothing
but the page cache is warm. The first turn is not counted. Values must equal netCDF4's from SOURCE.
"""

import json
import sys
import time
from contextlib import contextmanager
from functools import cache, partial
from statistics import median

import netCDF4
import numpy as np
import xarray as xr
import zarr

import gridtool

workload, source, repeat, readers = sys.argv[1:]
with xr.open_dataset(source, engine="netcdf4") as described:
    NAMES = list(described.data_vars)
    DIMS, SHAPE = described[NAMES[0]].dims, described[NAMES[0]].shape


def by_dim(index):
    return dict(zip(DIMS, index, strict=False))


# Each reader yields `read(names, index)`, which returns a list of arrays.


@contextmanager
def with_gridtool(path, **options):
    with gridtool.open_grid(path, **options) as grid:

        def read(names, index):
            if len(names) == 1:
                return [grid[names[0]][index]]
            return list(grid.read(names, **by_dim(index)).values())

        yield read


@contextmanager
def with_netcdf4(path):
    with netCDF4.Dataset(path) as dataset:
        dataset.set_auto_mask(False)
        yield lambda names, index: [dataset[name][index] for name in names]


@contextmanager
def with_zarrs(path):
    # Strict, or zarrs would quietly leave what it cannot read to zarr-python.
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True}):
        arrays = {name: zarr.open_array(f"{path}/{name}", mode="r") for name in NAMES}
        yield lambda names, index: [arrays[name][index] for name in names]


@contextmanager
def with_tensorstore(path):
    import tensorstore

    specs = {name: {"driver": "zarr3", "kvstore": f"file://{path}/{name}"} for name in NAMES}
    arrays = {name: tensorstore.open(spec, read=True).result() for name, spec in specs.items()}

    def read(names, index):
        started = [arrays[name][index].read() for name in names]
        return [future.result() for future in started]

    yield read


@contextmanager
def with_xarray(path, **options):
    with xr.open_zarr(path, **options) as dataset:

        def read(names, index):
            loaded = dataset[names].isel(by_dim(index)).compute()
            return [loaded[name].values for name in names]

        yield read


@contextmanager
def with_icechunk(path, **options):
    import icechunk

    icechunk.set_logs_filter("error")
    session = icechunk.Repository.open(icechunk.local_filesystem_storage(path)).readonly_session("main")
    with with_xarray(session.store, consolidated=False, **options) as read:
        yield read


READERS = {
    "gridtool": with_gridtool,
    "gridtool, cache=0": partial(with_gridtool, cache=0),
    "gridtool, cache=1GB": partial(with_gridtool, cache="1GB"),
    "gridtool, prefetch=False": partial(with_gridtool, prefetch=False),
    "netCDF4": with_netcdf4,
    "zarrs": with_zarrs,
    "tensorstore": with_tensorstore,
    "xarray": with_xarray,
    "xarray, chunks=None": partial(with_xarray, chunks=None),
    "icechunk": with_icechunk,
    "icechunk, chunks=None": partial(with_icechunk, chunks=None),
}


@cache
def truth(name):
    with with_netcdf4(source) as read:
        return read([name], ...)[0]


def timed(read, names, index):
    start = time.perf_counter()
    arrays = read(names, index)
    return time.perf_counter() - start, arrays


def check(arrays, names, index):
    for name, values in zip(names, arrays, strict=True):
        if not np.array_equal(values, truth(name)[index]):
            sys.exit(f"{name}{list(index)} differs from {source}")


def checked_seconds(read, names, index):
    seconds, arrays = timed(read, names, index)
    check(arrays, names, index)
    return seconds


def run_through(read, requests, pause_s=0.0):
    """The seconds of each read, and of all from the fourth on with pauses. Checking waits for the end."""
    seconds, samples, ends = [], [], []
    for names, index in requests:
        elapsed, arrays = timed(read, names, index)
        ends.append(time.perf_counter())
        seconds.append(elapsed)
        samples.append([values.flat[::9973] for values in arrays])
        del arrays
        if pause_s:
            time.sleep(pause_s)
    for (names, index), sampled in zip(requests, samples, strict=True):
        for name, values in zip(names, sampled, strict=True):
            if not np.array_equal(values, truth(name)[index].flat[::9973]):
                sys.exit(f"{name}{list(index)} differs from {source}")
    return seconds, ends[-1] - ends[2]


def window(reader, path):
    """Seconds for 24 steps of every variable."""
    with READERS[reader](path) as read:
        return checked_seconds(read, NAMES, (slice(24, 48),))


def whole(reader, path):
    """Seconds for all of every variable, one after another."""
    with READERS[reader](path) as read:
        return sum(checked_seconds(read, [name], ()) for name in NAMES)


def point(reader, path):
    """Median seconds for the history of a random point. netCDF4 decodes every map for it, so gets one."""
    points = np.random.default_rng(0).integers(SHAPE[1:], size=(1 if reader == "netCDF4" else 1000, 2))
    with READERS[reader](path) as read:
        return median(checked_seconds(read, NAMES[:1], (slice(None), y, x)) for y, x in points.tolist())


def rollout(reader, path, stride):
    """The share of wall time spent in reads from the fourth on, when each is followed by an equal sleep.

    Windows have two steps, so with a `stride` of 2 no cache can save any of the work.
    """
    requests = [(NAMES, (slice(start, start + 2),)) for start in range(0, SHAPE[0] - 1, stride)]
    with with_gridtool(path, cache=0) as read:
        read_s = median(run_through(read, requests[:12])[0])
    with READERS[reader](path) as read:
        seconds, wall_s = run_through(read, requests, pause_s=read_s)
    return sum(seconds[3:]) / wall_s


def maps(reader, path):
    """Mean seconds for a random step of a random variable, with no pause between reads."""
    places = np.random.default_rng(0).integers((len(NAMES), SHAPE[0]), size=(100, 2))
    requests = [([NAMES[number]], (step,)) for number, step in places.tolist()]
    with READERS[reader](path) as read:
        return sum(run_through(read, requests)[0]) / len(requests)


def stations(reader, path):
    """Mean seconds for the history of a random point, with no pause between reads."""
    points = np.random.default_rng(0).integers(SHAPE[1:], size=(2000, 2))
    requests = [(NAMES[:1], (slice(None), y, x)) for y, x in points.tolist()]
    with READERS[reader](path) as read:
        return sum(run_through(read, requests)[0]) / len(requests)


# With the turns that each takes for one repeat: more, where the target leaves little room for noise.
WORKLOADS = {
    "window": (window, 5),
    "whole": (whole, 2),
    "point": (point, 2),
    "sliding": (partial(rollout, stride=1), 1),
    "tumbling": (partial(rollout, stride=2), 1),
    "maps": (maps, 5),
    "stations": (stations, 5),
}

measure, turns = WORKLOADS[workload]
figures = {name: [] for name in json.loads(readers)}
for _ in range(1 + turns * int(repeat)):
    for name, (reader, path) in json.loads(readers).items():
        figures[name].append(measure(reader, path))
print(json.dumps({name: own[1:] for name, own in figures.items()}))
