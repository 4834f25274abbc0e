"""xarray_grib.py SOURCE DEST cfgrib|gribberish tuned|zarrs STEPS: GRIB to Zarr, in chunks of STEPS steps."""

import sys
from tempfile import TemporaryDirectory

import xarray as xr
import zarr

source, dest, engine, pipeline, steps = sys.argv[1:]
if pipeline == "zarrs":
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
steps_a_task = {"time": max(8, int(steps))}
if engine == "cfgrib":
    import cfgrib

    # Each run is a first one. Yet without an index file, cfgrib would scan again for each variable.
    with TemporaryDirectory() as folder:
        index = {"indexpath": f"{folder}/{{short_hash}}.idx"}
        parts = cfgrib.open_datasets(source, backend_kwargs=index, chunks=steps_a_task)
    dataset = xr.merge(parts, compat="override", join="exact")
else:
    groups = xr.open_datatree(source, engine=engine).subtree
    dataset = xr.merge([it.to_dataset() for it in groups if it.data_vars], compat="override").load()
lz4 = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
encoding = {
    name: {"compressors": [lz4], "chunks": (int(steps), *variable.shape[1:]), "dtype": "float32"}
    for name, variable in dataset.data_vars.items()
}
dataset.drop_encoding().to_zarr(dest, encoding=encoding)
