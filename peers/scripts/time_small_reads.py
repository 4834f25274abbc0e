"""time_small_reads.py WORKLOAD SOURCE REPEAT: time small reads of one NetCDF file, and print them as JSON.

The figure is the mean seconds a read. Each turn opens its reader afresh, and values must equal netCDF4's.
"""

import json
import sys
import time
from contextlib import contextmanager
from functools import partial

import netCDF4
import numpy as np

import gridtool

workload, source, repeat = sys.argv[1:]
with netCDF4.Dataset(source) as described:
    NAMES = [name for name in described.variables if name not in described.dimensions]
    DIMS, SHAPE = described[NAMES[0]].dimensions, described[NAMES[0]].shape
random = np.random.default_rng(0)


@contextmanager
def with_gridtool(**options):
    with gridtool.open_grid(source, **options) as grid:

        def read(names, index):
            if len(names) == 1:
                return [grid[names[0]][index]]
            return list(grid.read(names, dict(zip(DIMS, index, strict=False))).values())

        yield read


@contextmanager
def with_netcdf4():
    with netCDF4.Dataset(source) as dataset:
        dataset.set_auto_mask(False)
        variables = dataset.variables
        yield lambda names, index: [variables[name][index] for name in names]


def places(count, margin=0):
    return random.integers(np.subtract(SHAPE[1:], margin), size=(count, len(SHAPE) - 1)).tolist()


def points(count):
    """A point over eight steps, whose chunks fit netCDF4's own cache."""
    return [(NAMES[:1], (slice(0, 8), *place)) for place in places(count)]


def boxes(count):
    """A box of 32 cells a side, at one of those steps."""
    steps = random.integers(8, size=count).tolist()
    corners = zip(steps, places(count, 32), strict=True)
    return [(NAMES[:1], (step, *[slice(at, at + 32) for at in corner])) for step, corner in corners]


def steps(count):
    """Every variable at one step, each step once."""
    return [(NAMES, (step,)) for step in random.permutation(SHAPE[0])[:count].tolist()]


# The requests, and whether they are read once beforehand, off the clock.
WORKLOADS = {"point": (points, True), "box": (boxes, True), "step": (steps, False)}
READERS = {
    "gridtool": with_gridtool,
    "gridtool, cache=0": partial(with_gridtool, cache=0),
    "netCDF4": with_netcdf4,
}

make, is_warm = WORKLOADS[workload]
every = make(2000 if is_warm else 200)
with with_netcdf4() as read:
    truth = [read(*request) for request in every]
figures = {name: [] for name in READERS}
for _ in range(3 * int(repeat)):
    for name, reader in READERS.items():
        requests = every[:20] if is_warm and "cache=0" in name else every
        with reader() as read:
            for request in requests if is_warm else ():
                read(*request)
            start = time.perf_counter()
            results = [read(*request) for request in requests]
            figures[name].append((time.perf_counter() - start) / len(requests))
        for got, expected in zip(results, truth, strict=False):
            if not all(map(partial(np.array_equal, equal_nan=True), got, expected)):
                sys.exit(f"{name} differs from netCDF4 on {source}")
print(json.dumps(figures))
