"""int16 NetCDF-3 to Zarr maps. Nothing needs inflating, so this measures copying, swapping and writing."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import packed


def run(harness):
    harness.install("dask", "scipy")
    pipelines = ["tuned", *(["zarrs"] if harness.install("zarrs", optional=True) else [])]
    source, store = packed(harness), harness.folder / "converted.zarr"
    peers = {
        f"xarray {way}, {engine}": [*script("xarray_convert.py"), source, store, "maps", way, engine]
        for engine in ("netcdf4", "scipy")
        for way in pipelines
    }
    timings = harness.race(
        "int16 NetCDF-3 to maps",
        {"gridtool": [GRIDTOOL, "convert", source, store, "--access=maps"], **peers},
        inputs=[source],
        output=store,
        check=[*script("check_store.py"), source, store],
    )
    speedup = min(timings[peer].seconds for peer in peers) / timings["gridtool"].seconds
    yield Target("int16 NetCDF-3: speed over tuned xarray", speedup, "x", at_least=2)
