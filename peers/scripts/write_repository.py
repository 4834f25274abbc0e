"""write_repository.py SOURCE DEST: NetCDF to Icechunk with xarray, a step a chunk, compressed with lz4."""

import sys

import icechunk
import xarray as xr
import zarr
from icechunk.xarray import to_icechunk

source, dest = sys.argv[1:]
icechunk.set_logs_filter("error")
session = icechunk.Repository.create(icechunk.local_filesystem_storage(dest)).writable_session("main")
dataset = xr.open_dataset(source, engine="netcdf4", chunks={"time": 1})
lz4 = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
to_icechunk(dataset, session, encoding={name: {"compressors": [lz4]} for name in dataset.data_vars})
session.commit("Convert")
