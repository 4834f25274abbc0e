"""GRIB to Zarr maps, against cfgrib with tuned xarray."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import as_grib


def run(harness):
    harness.install("dask", "cfgrib")
    pipelines = ["tuned", *(["zarrs"] if harness.install("zarrs", optional=True) else [])]
    store = harness.folder / "converted.zarr"
    for kind, title, goal in (("simple", "Simple packing", 3.5), ("ccsds", "CCSDS", 3)):
        source = as_grib(harness, kind)
        peers = {
            f"cfgrib, xarray {way}": [*script("xarray_grib.py"), source, store, "cfgrib", way, "1"]
            for way in pipelines
        }
        timings = harness.race(
            f"{title} to maps",
            {"gridtool": [GRIDTOOL, "convert", source, store, "--access=maps"], **peers},
            inputs=[source],
            output=store,
            check=[*script("check_grib.py"), source, store],
        )
        ours, best = timings["gridtool"], min(timings[peer].seconds for peer in peers)
        yield Target(f"{title}: speed over cfgrib", best / ours.seconds, "x", at_least=goal)
        yield Target(f"{title}: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=250)
