"""NetCDF to NetCDF against `nccopy`. Both write the same chunks, shuffled, with zlib at level 1."""

import shutil

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import STEPS, era5_like

SERIES = {"time": STEPS, "latitude": 48, "longitude": 48}
UNCHANGED = {"time": 1, "latitude": 721, "longitude": 1440}


def run(harness):
    if not shutil.which("nccopy"):
        print("\nSkipped NetCDF to NetCDF: nccopy, one of the netCDF utilities, is not installed")
        return
    source, copy = era5_like(harness), harness.folder / "converted.nc"
    # With its default cache, which cannot hold a variable, nccopy compresses each chunk over and over.
    rechunk = ["-d1", "-s", "-c", _spell(SERIES, "/"), "-h", "2G"]
    for label, chunks, options, goal in (("rechunked", SERIES, rechunk, 3), ("unchanged", UNCHANGED, [], 10)):
        layout = ["--chunks", _spell(chunks, "="), "--codec=zlib:1"]
        timings = harness.race(
            f"To NetCDF, {label}",
            {
                "gridtool": [GRIDTOOL, "convert", source, copy, *layout],
                "nccopy": ["nccopy", *options, source, copy],
            },
            inputs=[source],
            output=copy,
            check=[*script("check_netcdf.py"), source, copy, ",".join(map(str, chunks.values()))],
        )
        speedup = timings["nccopy"].seconds / timings["gridtool"].seconds
        yield Target(f"To NetCDF, {label}: speed over nccopy", speedup, "x", at_least=goal)


def _spell(chunks, sign):
    return ",".join(f"{dimension}{sign}{length}" for dimension, length in chunks.items())
