"""Inputs for the suites. The grids come from the generator behind `gridtool sample`."""

import random
import subprocess

from peers.harness import script

STEPS = 96
TENFOLD = "grid-x10.nc"


def era5_like(harness):
    """Four float32 variables of 96 x 721 x 1440: 1.6 GB of values, in compressed NetCDF-4."""
    return harness.input("grid.nc", lambda path: _write("write_grid.py", path, STEPS))


def tenfold(harness):
    """`era5_like` with ten times the steps."""
    return harness.input(TENFOLD, lambda path: _write("write_grid.py", path, 10 * STEPS))


def packed(harness):
    """`era5_like` as int16 in NetCDF-3: 797 MB."""
    return harness.input("grid-int16.nc", lambda path: _write("write_packed.py", era5_like(harness), path))


def as_grib(harness, kind):
    """`era5_like` as one of the kinds in `scripts/write_grib.py`."""
    harness.install("eccodes")
    return harness.input(f"{kind}.grib", lambda path: _write("write_grib.py", era5_like(harness), path, kind))


def small_files(harness):
    """A folder of 1,000 compressed NetCDF-4 files, each one step of four variables of 181 x 360."""
    return harness.input("small-files", lambda path: _write("write_small_files.py", path, 1000))


def tiny_files(harness, count):
    """Subfolders of NetCDF-4 files of about 10 kB, each one step of one variable."""
    return harness.input(f"tiny-{count}", lambda path: _write("write_tiny_files.py", path, count))


def _write(name, *arguments):
    subprocess.run([*script(name), *map(str, arguments)], check=True)


def text_file(harness, name, kind, size):
    """At least `size` bytes of one of the kinds in `scripts/write_text.py`."""
    write = script("write_text.py")
    return harness.input(name, lambda path: subprocess.run([*write, path, kind, str(size)], check=True))


def corpus(harness):
    """350 MB of real text, as JSONL in records of about 2 kB."""
    return harness.input("sources.jsonl", lambda path: _write("write_corpus.py", path, 3.5e8))


def gzipped_corpus(harness):
    def write(path):
        with path.open("wb") as file:
            subprocess.run(["gzip", "-c", corpus(harness)], stdout=file, check=True)

    return harness.input("sources.jsonl.gz", write)


def awkward(harness, kind, scale=1):
    """About `scale` times 25 MB of NetCDF, stored in one of the ways that `write_awkward.py` knows."""
    return harness.input(
        f"awkward-{kind}-{scale}.nc",
        lambda path: subprocess.run([*script("write_awkward.py"), path, kind, str(scale)], check=True),
    )


def station_list(harness):
    return harness.input("stations.csv", _write_stations)


def _write_stations(path):
    """None is within a cell of the seam, which xarray's lookup does not cross."""
    between = random.Random(0).uniform
    rows = (f"s{n},{between(-60, 75):.4f},{(between(1, 359) + 180) % 360 - 180:.4f}\n" for n in range(1000))
    path.write_text("name,lat,lon\n" + "".join(rows))
