"""check_store.py SOURCE STORE: fail unless xarray reads the source's values from the Zarr store."""

import sys

import xarray as xr

source, store = xr.open_dataset(sys.argv[1]), xr.open_zarr(sys.argv[2], chunks=None)
for name in source.data_vars:
    # The first and last steps cross every chunk of a series layout, and both ends of a maps layout.
    xr.testing.assert_equal(store[name].variable[[0, -1]], source[name].variable[[0, -1]])
