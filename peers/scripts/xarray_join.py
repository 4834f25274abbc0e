"""xarray_join.py FOLDER DEST tuned|zarrs lazy|eager: a folder of one-step files to Zarr series."""

import sys
from pathlib import Path

import xarray as xr
import zarr

folder, dest, recipe, reading = sys.argv[1:]
if recipe == "zarrs":
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
files = sorted(Path(folder).glob("*.nc"))
# Trust the order of the names and the first file's grid, so that nothing is compared or indexed.
opening = {"engine": "netcdf4", "decode_cf": False, "create_default_indexes": False}
joining = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
if reading == "lazy":
    xr.set_options(file_cache_maxsize=len(files))  # open each file once
    dataset = xr.open_mfdataset(files, combine="nested", concat_dim="time", **opening, **joining)
else:
    dataset = xr.concat([xr.load_dataset(file, **opening) for file in files], "time", **joining)
lz4 = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
encoding = {name: {"compressors": [lz4], "chunks": (len(files), 16, 16)} for name in dataset.data_vars}
dataset.drop_encoding().chunk(time=-1, latitude=16).to_zarr(dest, encoding=encoding)
