"""Inputs that several suites read."""

import subprocess

from benchmarks.harness import script


def era5_like(harness):
    """Four float32 variables of 96 x 721 x 1440: 1.6 GB of values, in compressed NetCDF-4."""
    return harness.input(
        "grid.nc", lambda path: subprocess.run([*script("write_grid.py"), path, "96"], check=True)
    )
