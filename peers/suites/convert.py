"""NetCDF to Zarr, as whole processes. gridtool's time includes flushing to disk; the peers' does not."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like


def run(harness):
    harness.install("dask")
    pipelines = ["tuned", *(["zarrs"] if harness.install("zarrs", optional=True) else [])]
    engines = ["netcdf4", *(["hidefix"] if harness.install("hidefix", optional=True) else [])]
    source, store = era5_like(harness), harness.folder / "converted.zarr"
    for access in ("maps", "series"):
        xarray = [*script("xarray_convert.py"), source, store, access]
        timings = harness.race(
            f"Convert to {access}",
            {
                "gridtool": [GRIDTOOL, "convert", source, store, "--access", access],
                "xarray usual": [*xarray, "usual", "netcdf4"],
                **{
                    f"xarray {way}, {engine}": [*xarray, way, engine]
                    for engine in engines
                    for way in pipelines
                },
            },
            inputs=[source],
            output=store,
            check=[*script("check_store.py"), source, store],
        )
        ours, usual = timings["gridtool"], timings["xarray usual"]
        best = {
            engine: min(timings[f"xarray {way}, {engine}"].seconds for way in pipelines) for engine in engines
        }
        peers = {"the usual recipe": (usual.seconds, 5), "tuned xarray": (best["netcdf4"], 3)}
        peers |= {"xarray with hidefix": (best["hidefix"], 2)} if "hidefix" in best else {}
        for peer, (seconds, goal) in peers.items():
            yield Target(f"To {access}: speed over {peer}", seconds / ours.seconds, "x", at_least=goal)
        yield Target(
            f"To {access}: size over the usual recipe's",
            ours.output_bytes / usual.output_bytes,
            "x",
            at_most=1,
        )
        if access == "maps":
            yield Target("To maps: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=250)
            (alone,) = harness.race(
                "Inflate", {"alone": [*script("inflate.py"), source]}, inputs=[source]
            ).values()
            yield Target("To maps: time over inflating alone", ours.seconds / alone.seconds, "x", at_most=2)
