"""SOURCE STORE REPEAT: seconds to open and read 24 steps of every field, as JSON. The values must agree."""

import json
import sys
from time import perf_counter

import numpy as np
import xarray as xr

import gridtool

source, store, repeat = sys.argv[1:]
STEPS = 24
with xr.open_dataset(source) as dataset:
    shapes = {name: (STEPS, *it.shape[1:]) for name, it in dataset.items() if it.ndim == 3}


def traditional(out):
    """As in `gridtool bench`: the file is opened again for each step."""
    for step in range(STEPS):
        with xr.open_dataset(source, engine="netcdf4", decode_times=False) as dataset:
            for name in out:
                out[name][step] = dataset[name][step].values


def small(out):
    with gridtool.open_grid(store, cache=0) as grid:
        grid.read(list(out), {"time": slice(STEPS)}, out=out)


outs = {it: {name: np.ones(shape, "f4") for name, shape in shapes.items()} for it in (traditional, small)}
seconds = {it.__name__: [] for it in outs}
for _ in range(int(repeat) + 1):
    for reader, out in outs.items():
        started = perf_counter()
        reader(out)
        seconds[reader.__name__].append(perf_counter() - started)
for name in shapes:
    np.testing.assert_array_equal(outs[small][name], outs[traditional][name])
print(json.dumps({name: each[1:] for name, each in seconds.items()}))  # the first turn warms up
