"""plan_archive.py: seconds and peak bytes to join and plan a simulated 100 TB archive of 100,000 files."""

import json
import resource
import time

import numpy as np

from gridtool.conversion.budget import make_plan
from gridtool.conversion.target import Target
from gridtool.formats.builtin import ZARR
from gridtool.formats.netcdf.hdf5 import Hdf5Array
from gridtool.io.files import LOCAL
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, Variable
from gridtool.recipe.join.join import join

FILES, DIMS = 100_000, {"time": 12, "level": 5, "latitude": 721, "longitude": 1440}
NAMES, TIME, FIELD = ["z", "t", "u", "v"], {"units": "hours since 1900-01-01"}, {"units": "1"}


class NoFile:
    place = LOCAL


def scanned(number, grid, file=NoFile()):  # noqa: B008
    """What reading one header gives: arrays that know their chunks, and coordinates shared between files."""
    shape, dims = tuple(DIMS.values()), tuple(DIMS)
    times = Variable(("time",), InMemory(np.arange(12 * number, 12 * number + 12, dtype="i4")), TIME)
    arrays = {name: Hdf5Array(file, name, shape, np.dtype("f4"), (1, 1, 721, 1440)) for name in NAMES}
    fields = {name: Variable(dims, array, FIELD) for name, array in arrays.items()}
    return Dataset(f"{number}.nc", dict(DIMS), {"time": times, **grid, **fields}, {"": {}})


grid = {dim: Variable((dim,), InMemory(np.arange(float(n))), {}) for dim, n in DIMS.items() if dim != "time"}
files = [scanned(number, grid) for number in range(FILES)]
start = time.perf_counter()
dataset = join(files)
joined = time.perf_counter()
sink = Target(ZARR, "series", {}, None, 3).sink(dataset, {})
sink.content()
make_plan(dataset, sink.layouts)
peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(json.dumps([dataset.nbytes, joined - start, time.perf_counter() - joined, peak_bytes]))
