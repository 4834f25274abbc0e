"""time_bucket.py SOURCE: seconds to open a store in a bucket and read a window, with 30 ms added to requests.

The bucket is moto's, on loopback, and shares this machine's cores with the readers.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[2]))

import gridtool
from tests.servers import S3

NAMES, STEPS = ["t2m", "msl", "u10", "v10"], slice(0, 24)


def with_gridtool():
    with gridtool.open_grid("s3://data/grid.zarr") as grid:
        return grid.read(NAMES, time=STEPS)


def with_xarray():
    import obstore.store
    import xarray
    import zarr

    store = zarr.storage.ObjectStore(obstore.store.from_url("s3://data/grid.zarr"), read_only=True)
    window = xarray.open_zarr(store)[NAMES].isel(time=STEPS).load()
    return {name: window[name].values for name in NAMES}


def time_reader(name, source):
    import dask.array  # noqa: F401  (imports stay outside the clock)
    import numpy as np
    import xarray  # noqa: F401

    gridtool.open_grid(source).close()
    start = time.perf_counter()
    found = {"gridtool": with_gridtool, "xarray": with_xarray}[name]()
    print(time.perf_counter() - start)
    expected = gridtool.open_grid(source, cache=0).read(NAMES, time=STEPS)
    if not all(np.array_equal(found[name], expected[name]) for name in NAMES):
        sys.exit(f"{name} read other values than {source} has")


def compare(source):
    server = S3()
    os.environ.update(server.environment)
    server.client().create_bucket(Bucket="data")
    gridtool.convert(source, "s3://data/grid.zarr", isel={"time": slice(32)})
    server.hook = lambda method, path: time.sleep(0.03)
    seconds = {"gridtool": [], "xarray": []}
    for name in list(seconds) * 3:
        seconds[name].append(float(subprocess.check_output([sys.executable, __file__, source, name])))
    print(json.dumps({name: median(own) for name, own in seconds.items()}))


if len(sys.argv) > 2:
    time_reader(sys.argv[2], sys.argv[1])
else:
    compare(sys.argv[1])
