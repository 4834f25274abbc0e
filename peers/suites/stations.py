"""The histories of 1,000 stations, from NetCDF and from a series store, as whole processes."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like, station_list
from peers.reading import our_store


def run(harness):
    harness.install("dask")
    grid, stations = era5_like(harness), station_list(harness)
    series, result = our_store(harness, "series.zarr", "--access", "series"), harness.folder / "stations.nc"
    # Without Dask, netCDF4 would decode every chunk for each row of stations.
    for title, source, ways, goal in (
        ("NetCDF", grid, ["dask"], 3.5),
        ("series", series, ["dask", "lazy"], 10),
    ):
        timings = harness.race(
            f"1,000 stations from {title}",
            {
                "gridtool": [GRIDTOOL, "convert", source, result, "--points", stations],
                **{
                    f"xarray, {it}": [*script("xarray_points.py"), source, stations, result, it]
                    for it in ways
                },
            },
            inputs=[source],
            output=result,
            check=[*script("check_points.py"), grid, stations, result],
        )
        ours = timings.pop("gridtool")
        speed = min(it.seconds for it in timings.values()) / ours.seconds
        yield Target(f"Stations from {title}: speed over xarray", speed, "x", at_least=goal)
        if source == grid:
            yield Target("Stations from NetCDF: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=250)
