"""write_revision.py SOURCE DEST FIRST COUNT SHIFT: some steps of a NetCDF file, with SHIFT added to them."""

import sys

import xarray as xr

source, dest = sys.argv[1:3]
first, count, shift = map(int, sys.argv[3:])
steps = xr.open_dataset(source).isel(time=slice(first, first + count)).load()
for variable in steps.data_vars.values():
    variable.values += shift
    del variable.encoding["original_shape"]  # or xarray drops the chunks
steps.to_netcdf(dest)
