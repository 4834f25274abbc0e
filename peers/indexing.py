"""What the suites on indexes of grids share: the commands that build them, and `scripts/time_index.py`."""

import json
import subprocess
from statistics import median

from peers.harness import GRIDTOOL, script

PEERS = "virtualizarr[hdf]", "icechunk"


def our_build(files, index):
    return [GRIDTOOL, "index", files, "--out", index]


def their_build(folder, store, way="processes"):
    return [*script("virtualizarr_index.py"), folder, store, way]


def reading(workload, reader, index, folder, repeat=1):
    return [*script("time_index.py"), workload, reader, index, folder, str(repeat)]


def run_quietly(command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure(title, *arguments):
    """The median seconds and the peak memory of a `reading`."""
    figures = json.loads(subprocess.check_output(reading(*arguments)))
    seconds, peak_bytes = median(figures["seconds"]), figures["peak_bytes"]
    print(f"  {title:<30}{seconds * 1000:>10.2f} ms{peak_bytes / 1e6:>8.0f} MB")
    return seconds, peak_bytes
