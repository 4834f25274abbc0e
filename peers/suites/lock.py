"""The share of a conversion's processor time for which it holds the interpreter's lock, by `py-spy --gil`.

That share caps what more cores can gain. Imports do not grow with the job, so they are given apart.
"""

import os
import shutil
import subprocess

from peers.harness import GRIDTOOL, Target
from peers.inputs import as_grib, era5_like, station_list

SAMPLES_A_SECOND = 500


def run(harness):
    harness.install("py-spy")
    grid, store = era5_like(harness), harness.folder / "converted.zarr"
    cases = {
        "to series": [grid, store, "--access", "series"],
        "to maps": [grid, store],
        "GRIB, simple packing": [as_grib(harness, "simple"), store],
        "GRIB, CCSDS": [as_grib(harness, "ccsds"), store],
        "1,000 stations": [grid, store, "--points", station_list(harness)],
    }
    print(f"\n{'Converting':<32}{'processor':>10}{'lock':>10}{'imports':>10}")
    for title, arguments in cases.items():
        command = [GRIDTOOL, "convert", *arguments]
        _processor_seconds(command, store)  # brings the source into the page cache
        total = _processor_seconds(command, store)
        locked, importing = _locked_seconds(command, store, harness.folder / "stacks.txt")
        print(f"  {title:<30}{total:>8.2f} s{locked:>8.2f} s{importing:>8.2f} s")
        yield Target(f"Lock held: {title}", 100 * locked / (total - importing), "%", at_most=3)


def _processor_seconds(command, store):
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    shutil.rmtree(store)
    return after.children_user + after.children_system - before.children_user - before.children_system


def _locked_seconds(command, store, stacks):
    """At work, and importing. Pausing the process to sample it would inflate both."""
    spy = [
        GRIDTOOL.with_name("py-spy"),
        "record",
        "--gil",
        "--nonblocking",
        "--format=raw",
        f"--output={stacks}",
    ]
    subprocess.run([*spy, f"--rate={SAMPLES_A_SECOND}", "--", *command], capture_output=True, check=False)
    shutil.rmtree(store)
    seconds = [0, 0]
    for line in stacks.read_text().splitlines():
        seconds["_find_and_load" in line] += int(line.split()[-1]) / SAMPLES_A_SECOND
    stacks.unlink()
    return seconds
