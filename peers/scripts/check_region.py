"""check_region.py SOURCE STORE: fail unless xarray reads the source's values from the store at its times."""

import sys

import xarray as xr

expected = xr.open_dataset(sys.argv[1]).isel(time=[0, 11, -1])
xr.testing.assert_equal(xr.open_dataset(sys.argv[2], engine="zarr").sel(time=expected.time), expected)
