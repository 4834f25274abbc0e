"""A window from a bucket that is 30 ms away, and planning a 100 TB archive."""

import json
import subprocess

from peers.harness import Target, script
from peers.inputs import era5_like


def run(harness):
    harness.install("obstore", "moto[server]")
    seconds = json.loads(subprocess.check_output([*script("time_bucket.py"), era5_like(harness)]))
    print("\nA window from a bucket:", ", ".join(f"{name} {it:.2f} s" for name, it in seconds.items()))
    yield Target("Bucket window over open_zarr", seconds["xarray"] / seconds["gridtool"], "x", at_least=2)

    _, joining_s, planning_s, peak_bytes = json.loads(subprocess.check_output(script("plan_archive.py")))
    yield Target("Joining and planning 100 TB in 100,000 files", joining_s + planning_s, " s", at_most=10)
    yield Target("The same: peak memory, headers included", peak_bytes / 1e6, " MB", at_most=500)
