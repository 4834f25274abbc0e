"""NetCDF to a local Icechunk repository, as whole processes."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like


def run(harness):
    harness.install("dask")
    harness.install("icechunk")
    source, store = era5_like(harness), harness.folder / "converted.icechunk"
    timings = harness.race(
        "Convert to Icechunk",
        {
            "gridtool": [GRIDTOOL, "convert", source, store],
            "xarray": [*script("xarray_convert.py"), source, store, "maps", "tuned", "netcdf4"],
        },
        inputs=[source],
        output=store,
        check=[*script("check_store.py"), source, store],
    )
    speed = timings["xarray"].seconds / timings["gridtool"].seconds
    yield Target("To Icechunk: speed over tuned xarray with to_icechunk", speed, "x", at_least=2.5)
