"""24 steps of four variables. `gridtool bench` already runs its peers, xarray and netCDF4, in turn."""

import json
import subprocess

from peers.harness import GRIDTOOL, Target
from peers.inputs import era5_like

SPEEDUPS = {("chunked", "cold"): 14, ("mmap", "cold"): 30, ("cached", "warm"): 60}


def run(harness):
    command = [
        GRIDTOOL,
        "bench",
        era5_like(harness),
        "--workload=window",
        "--limit=500MB",
        f"--repeat={harness.repeat}",
        "--json",
    ]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["results"]
    print(f"\n{'Read a window':<32}{'median':>10}{'speed-up':>18}")
    for row in results:
        name = f"{row['method']}, {'not cold' if row['evicted'] is False else row['state']}"
        print(f"  {name:<30}{row['median_s']:>8.3f} s{row['speedup']:>17.1f}x")
        if goal := SPEEDUPS.get((row["method"], row["state"])):
            # A cold read that was not proven cold meets no target.
            speedup = float("nan") if row["evicted"] is False else row["speedup"]
            yield Target(f"Window over traditional: {name}", speedup, "x", at_least=goal)
