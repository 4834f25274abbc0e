"""24 steps of four variables through `open_grid`, from NetCDF in place and from Zarr."""

from peers.harness import Target
from peers.inputs import era5_like
from peers.reading import measure, our_store, usual_store

OURS = ("gridtool", "gridtool, cache=0")


def run(harness):
    source = era5_like(harness)
    ms = measure(harness, "A window from NetCDF", "window", {it: (it, source) for it in (*OURS, "netCDF4")})
    for name in OURS:
        yield Target(f"NetCDF window over netCDF4: {name}", ms["netCDF4"] / ms[name], "x", at_least=2.5)

    harness.install("tensorstore")
    peers = ["tensorstore", *(["zarrs"] if harness.install("zarrs", optional=True) else [])]
    ours, usual = our_store(harness, "maps.zarr"), usual_store(harness, "maps")
    readers = {it: (it, ours) for it in (*OURS, *peers)}
    readers |= {f"{it}, usual store": (it, usual) for it in ("xarray", "xarray, chunks=None")}
    ms = measure(harness, "A window from Zarr", "window", readers)
    for name in OURS:
        best = min(ms[peer] for peer in peers)
        yield Target(f"Zarr window over best peer: {name}", best / ms[name], "x", at_least=1)
        speedup = ms["xarray, usual store"] / ms[name]
        yield Target(f"Zarr window over open_zarr: {name}", speedup, "x", at_least=4)
