"""The series layout: one point's history with no cache, and what the layout costs plain xarray."""

from peers.harness import Target
from peers.inputs import era5_like
from peers.reading import measure, our_store, usual_store


def run(harness):
    harness.install("tensorstore")
    ours, usual = our_store(harness, "series.zarr", "--access", "series"), usual_store(harness, "series")
    readers = {it: (it, ours) for it in ("gridtool, cache=0", "tensorstore")}
    readers["netCDF4"] = ("netCDF4", era5_like(harness))
    ms = measure(harness, "One point's history", "point", readers)
    for peer, goal in (("tensorstore", 3), ("netCDF4", 10_000)):
        yield Target(f"Point: speed over {peer}", ms[peer] / ms["gridtool, cache=0"], "x", at_least=goal)

    readers = {"our store": ("xarray", ours), "usual store": ("xarray", usual)}
    ms = measure(harness, "xr.open_zarr reads all of a series store", "whole", readers)
    yield Target(
        "xarray's time: our series over the usual", ms["our store"] / ms["usual store"], "x", at_most=1.5
    )
