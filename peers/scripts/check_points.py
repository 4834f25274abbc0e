"""check_points.py SOURCE STATIONS RESULT: each station has the values of a cell that it lies in."""

import sys

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

source, table, result = sys.argv[1:]
stations, found = pd.read_csv(table), xr.load_dataset(result)
assert found.point.values.tolist() == stations.name.tolist()
assert abs(found.latitude.values - stations.lat).max() < 0.126
assert abs(found.longitude.values - stations.lon % 360).max() < 0.126
with netCDF4.Dataset(source) as file:
    rows, columns = (
        abs(file[it][:][:, None] - found[it].values).argmin(axis=0) for it in ("latitude", "longitude")
    )
    for name in (name for name, it in file.variables.items() if it.ndim == 3):
        for step in (0, 37, -1):
            np.testing.assert_array_equal(found[name].isel(time=step), file[name][step][rows, columns])
