"""NetCDF to Zarr series under a memory cap. The peers' limits are for each task, not for the process."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like

CAP_MB = 300


def convert_under_cap(source, store):
    return [GRIDTOOL, "convert", source, store, "--access=series", f"--max-memory={CAP_MB}MB"]


def run(harness):
    pythons = {
        "rechunker": harness.environment("rechunker", "zarr<3", "xarray", "netCDF4"),
        "cubed": harness.environment("cubed", "cubed-xarray", "netCDF4"),
    }
    source, store = era5_like(harness), harness.folder / "converted.zarr"
    peers = {peer: [*script(f"{peer}_convert.py", python), source, store] for peer, python in pythons.items()}
    timings = harness.race(
        f"To series in {CAP_MB} MB",
        {"gridtool": convert_under_cap(source, store), **peers},
        inputs=[source],
        output=store,
        check=[*script("check_store.py"), source, store],
    )
    ours = timings["gridtool"]
    yield Target("Capped: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=CAP_MB)
    for peer in peers:
        yield Target(f"Capped: speed over {peer}", timings[peer].seconds / ours.seconds, "x", at_least=7)
