"""xarray_convert.py SOURCE DEST maps|series usual|tuned|zarrs ENGINE: NetCDF to Zarr with xarray and Dask."""

import sys

import xarray as xr
import zarr

source, dest, access, recipe, engine = sys.argv[1:]
chunks = {"maps": {"time": 1}, "series": {"time": -1, "latitude": 48, "longitude": 48}}[access]

if recipe == "usual":
    xr.open_dataset(source, engine=engine, chunks={"time": 1}).chunk(chunks).to_zarr(dest)
    sys.exit()

if recipe == "zarrs":
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
# Tasks of several steps were the fastest tried, and hidefix cannot read one step alone.
steps_a_task = {"maps": 8, "series": 24}[access]
dataset = xr.open_dataset(source, engine=engine, chunks={"time": steps_a_task}, decode_cf=False)
lz4 = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
encoding = {
    name: {"compressors": [lz4], "chunks": variable.chunk(chunks).data.chunksize}
    for name, variable in dataset.data_vars.items()
}
if access == "series":
    dataset = dataset.chunk(chunks | {"longitude": -1})  # a task for each band of rows, not for each chunk
if dest.endswith(".icechunk"):
    import icechunk.xarray

    session = icechunk.Repository.create(icechunk.local_filesystem_storage(dest)).writable_session("main")
    icechunk.xarray.to_icechunk(dataset, session, encoding=encoding)
    session.commit("Convert")
else:
    dataset.to_zarr(dest, encoding=encoding)
