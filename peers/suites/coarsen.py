"""Means of 4 x 4 cells from NetCDF to Zarr, as whole processes. Both weigh by area and skip missing cells."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like


def run(harness):
    harness.install("dask")
    source, store = era5_like(harness), harness.folder / "coarse.zarr"
    xarray = [*script("xarray_coarsen.py"), source, store]
    peers = {f"xarray, {steps} step(s) a task": [*xarray, steps] for steps in ("1", "4", "8")}
    timings = harness.race(
        "Coarsen by 4 x 4",
        {"gridtool": [GRIDTOOL, "convert", source, store, "--coarsen=latitude=4,longitude=4"], **peers},
        inputs=[source],
        output=store,
        check=[*xarray, "check"],
    )
    speedup = min(timings[peer].seconds for peer in peers) / timings["gridtool"].seconds
    yield Target("Coarsen by 4 x 4: speed over xarray", speedup, "x", at_least=2.5)
