"""time_index.py map|all READER INDEX FOLDER REPEAT: open an archive and read `t2m`, in process.

It prints each turn's seconds and the peak memory, and fails unless the values are those of FOLDER's files.
"""

import json
import resource
import sys
import time
from pathlib import Path

workload, reader, index, folder, repeat = sys.argv[1:]


def with_gridtool(steps):
    import gridtool

    with gridtool.open_grid(index, cache=0) as grid:
        return grid["t2m"][steps]


def icechunk_store():
    import icechunk

    icechunk.set_logs_filter("error")
    access = {f"{Path(folder).as_uri()}/": icechunk.credentials.LocalFileSystemAccess}
    storage = icechunk.local_filesystem_storage(index)
    return (
        icechunk.Repository.open(storage, authorize_virtual_chunk_access=access)
        .readonly_session("main")
        .store
    )


def with_icechunk_and_zarr(steps):
    import zarr

    return zarr.open_array(icechunk_store(), path="t2m", mode="r")[steps]


def with_icechunk_and_xarray(steps):
    import xarray as xr

    return xr.open_zarr(icechunk_store(), consolidated=False, chunks=None, **UNDECODED)["t2m"][steps].values


def with_open_mfdataset(steps):
    import xarray as xr

    files = sorted(Path(folder).glob("*.nc"))
    xr.set_options(file_cache_maxsize=len(files))  # open each file once
    joining = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    with xr.open_mfdataset(
        files, engine="netcdf4", combine="nested", concat_dim="time", **UNDECODED, **joining
    ) as dataset:
        return dataset["t2m"][steps].values


def check(values, steps):
    import netCDF4
    import numpy as np

    files = sorted(Path(folder).rglob("*.nc"))[steps]
    for step in range(0, len(files), 37):
        with netCDF4.Dataset(files[step]) as file:
            np.testing.assert_array_equal(values[step], file["t2m"][0].data)
    assert len(values) == len(files) > 0


UNDECODED = {"decode_cf": False, "create_default_indexes": False}
READERS = {
    "gridtool": with_gridtool,
    "Icechunk, xarray": with_icechunk_and_xarray,
    "Icechunk, zarr": with_icechunk_and_zarr,
    "open_mfdataset": with_open_mfdataset,
}
seconds = []
for turn in range(1 + int(repeat)):  # the first turn imports
    steps = slice(None) if workload == "all" else slice(-1 - turn, -turn or None)
    start = time.perf_counter()
    values = READERS[reader](steps)
    seconds.append(time.perf_counter() - start)
peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
check(values, steps)
print(json.dumps({"seconds": seconds[1:], "peak_bytes": peak_bytes}))
