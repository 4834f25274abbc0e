"""xarray_points.py SOURCE STATIONS DEST dask|lazy: the nearest cell to each station, written to NetCDF."""

import sys

import pandas as pd
import xarray as xr

source, table, dest, way = sys.argv[1:]
stations = pd.read_csv(table).set_index("name").rename_axis("point").to_xarray()
dataset = xr.open_dataset(source, chunks={} if way == "dask" else None)
found = dataset.sel(latitude=stations.lat, longitude=stations.lon % 360, method="nearest")
found.compute().drop_encoding().to_netcdf(dest)
