"""Reads so small that Python's share shows, from NetCDF in place, beside netCDF4 opened once."""

from peers.harness import Target, script
from peers.inputs import awkward, era5_like
from peers.reading import tabulate

STEPS = {
    "variables": "300 variables",
    "tiles": "chunks of 1 kB, 552 a step",
    "stations": "chunks of 400 bytes, 2 a step",
}


def run(harness):
    def measure(title, workload, path):
        return tabulate(title, [*script("time_small_reads.py"), workload, path, str(harness.repeat)], "µs")

    for workload, title in (("point", "A cached point over 8 steps"), ("box", "A cached box")):
        us = measure(title, workload, era5_like(harness))
        for peer in ("netCDF4", "gridtool, cache=0"):
            yield Target(f"{title}: over {peer}", us[peer] / us["gridtool"], "x", at_least=1)
    for kind, title in STEPS.items():
        us = measure(f"A step of {title}", "step", awkward(harness, kind))
        yield Target(f"A step of {title}", us["netCDF4"] / us["gridtool"], "x", at_least=1)
