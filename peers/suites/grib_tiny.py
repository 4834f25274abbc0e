"""A year of hours of four variables on 9 x 21 points, as 35,040 GRIB messages, to Zarr."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import as_grib


def run(harness):
    harness.install("dask", "eccodes", "cfgrib")
    goals = {"cfgrib": 20} | (
        {"gribberish": 1} if harness.install("gribberish[xarray]", optional=True) else {}
    )
    source, store = as_grib(harness, "tiny"), harness.folder / "converted.zarr"
    # One chunk for each variable is what the peers write fastest.
    peers = {engine: [*script("xarray_grib.py"), source, store, engine, "tuned", "8760"] for engine in goals}
    timings = harness.race(
        "35,040 tiny messages",
        {"gridtool": [GRIDTOOL, "convert", source, store], **peers},
        inputs=[source],
        output=store,
        check=[*script("check_grib.py"), source, store],
    )
    for peer, goal in goals.items():
        speedup = timings[peer].seconds / timings["gridtool"].seconds
        yield Target(f"Tiny messages: speed over {peer}", speedup, "x", at_least=goal)
