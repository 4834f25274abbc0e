"""rechunker_convert.py SOURCE DEST: NetCDF to Zarr series with rechunker, aiming at 300 MB."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numcodecs
import xarray as xr
import zarr
from rechunker import rechunk

source, dest = sys.argv[1:]
dataset = xr.open_dataset(source, chunks={"time": 12}, decode_cf=False).drop_encoding()
# rechunker needs zarr 2, which xarray no longer writes through.
store = zarr.open_group(dest)
for name, axis in dataset.coords.items():
    store.array(name, axis.values)
# Arrays go one by one, so that the spill can stay uncompressed and Dask's chunks are the ones read.
for name, variable in dataset.data_vars.items():
    with TemporaryDirectory(dir=Path(dest).parent) as spill:
        rechunk(
            variable.data,
            (variable.sizes["time"], 48, 48),
            max_mem="64MB",
            target_store=store,
            array_name=name,
            target_options={"compressor": numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)},
            temp_store=zarr.open_group(spill),
            temp_options={"compressor": None},
        ).execute()
for name, variable in dataset.variables.items():
    store[name].fill_value = variable.attrs.pop("_FillValue", None)
    store[name].attrs.update(variable.attrs, _ARRAY_DIMENSIONS=variable.dims)
zarr.consolidate_metadata(dest)
