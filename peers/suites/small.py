"""`--codec small` on real fields: its size beside NetCDF with shuffle and zlib 1, and a window's speed.

`PEERS_GRIB` names a folder of GRIB files. Without it synthetic fields stand in, and size is not judged.
"""

import json
import os
import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from gridtool.sizes import format_size
from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like


def run(harness):
    folder = os.environ.get("PEERS_GRIB")
    with TemporaryDirectory(dir=harness.folder) as name:
        scratch = Path(name)
        if folder:
            harness.install("eccodes")
            fields, steps = scratch / "fields.nc", scratch / "steps.nc"
            subprocess.run([*script("write_real_fields.py"), folder, fields, steps], check=True)
        else:
            print(
                "\nPEERS_GRIB names no folder of GRIB files, so the fields are synthetic and sizes say little"
            )
            fields = steps = era5_like(harness)

        print(f"\n{'Size':<32}{'on disk':>10}{'of NetCDF':>18}")
        shares = {}
        for codec in ("lz4", "zstd", "pcodec", "small"):
            stored = _convert(fields, scratch / "fields.zarr", codec)
            shares[codec] = stored / fields.stat().st_size
            print(f"  {codec:<30}{format_size(stored):>10}{shares[codec]:>17.2f}x")
        if folder:
            yield Target("--codec small over NetCDF, in size", shares["small"], "x", at_most=0.7)

        _convert(steps, store := scratch / "steps.zarr", "small")
        command = [*script("time_small_window.py"), steps, store, str(harness.repeat)]
        seconds = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(f"\n{'Read a window, warm':<32}{'median':>10}{'range':>18}")
        for reader, each in seconds.items():
            print(f"  {reader:<30}{median(each):>8.3f} s{min(each):>9.3f} to {max(each):.3f}")
        speedup = median(seconds["traditional"]) / median(seconds["small"])
        yield Target("Window over traditional: --codec small", speedup, "x", at_least=6)


def _convert(source, store, codec):
    command = [GRIDTOOL, "convert", source, store, "--codec", codec, "--overwrite", "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["stored_bytes"]
