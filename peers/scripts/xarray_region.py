"""xarray_region.py SOURCE STORE default|zarrs: write a NetCDF file over the same times of a Zarr store."""

import sys

import xarray as xr
import zarr

source, store, pipeline = sys.argv[1:]
if pipeline == "zarrs":
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
dataset = xr.open_dataset(source, chunks={"time": 8})
timeless = [name for name, variable in dataset.variables.items() if "time" not in variable.dims]
dataset.drop_vars(timeless).to_zarr(store, region="auto")
