"""1,000 small NetCDF files to Zarr series, against xarray with Dask and with everything in memory."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import small_files


def run(harness):
    harness.install("dask")
    pipelines = ["tuned", *(["zarrs"] if harness.install("zarrs", optional=True) else [])]
    folder, store = small_files(harness), harness.folder / "converted.zarr"
    peers = {
        f"xarray {way}, {reading}": [*script("xarray_join.py"), folder, store, way, reading]
        for reading in ("lazy", "eager")
        for way in pipelines
    }
    timings = harness.race(
        "1,000 files to series",
        {"gridtool": [GRIDTOOL, "convert", folder / "*.nc", store, "--access=series"], **peers},
        inputs=sorted(folder.glob("*.nc")),
        output=store,
        check=[*script("check_store.py"), folder, store],
    )
    speedup = min(timings[peer].seconds for peer in peers) / timings["gridtool"].seconds
    yield Target("1,000 files: speed over tuned xarray", speedup, "x", at_least=4)
