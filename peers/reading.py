"""What the suites that read share: the stores, and running `scripts/time_reads.py`."""

import json
import subprocess
from statistics import median

from peers.harness import GRIDTOOL, script
from peers.inputs import era5_like


def our_store(harness, name, *options):
    """`era5_like`, converted by gridtool to the layout that `name`'s suffix picks."""
    convert = [GRIDTOOL, "convert", era5_like(harness)]
    return harness.input(
        name, lambda path: subprocess.run([*convert, path, *options], check=True, stdout=subprocess.DEVNULL)
    )


def usual_store(harness, access):
    """`era5_like`, converted by the usual xarray recipe."""
    harness.install("dask")
    convert = [*script("xarray_convert.py"), era5_like(harness)]
    return harness.input(
        f"usual-{access}.zarr",
        lambda path: subprocess.run([*convert, path, access, "usual", "netcdf4"], check=True),
    )


def every_layout(harness):
    return {
        "NetCDF": era5_like(harness),
        "Zarr": our_store(harness, "maps.zarr"),
        "raw": our_store(harness, "maps.raw"),
    }


def measure(harness, title, workload, readers, unit="ms"):
    """Run `{name: (reader, path)}` in turn in one process, and return each one's median, in `unit`."""
    command = [*script("time_reads.py"), workload, era5_like(harness), str(harness.repeat)]
    return tabulate(title, [*command, json.dumps(readers, default=str)], unit)


def tabulate(title, command, unit):
    """Print what a script gives as `{name: figures}`, and return each one's median, in `unit`."""
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    print(f"\n{title:<44}{'median':>13}{'range':>26}")
    medians = {}
    for name, figures in json.loads(output.stdout).items():
        scaled = [figure * {"ms": 1000, "µs": 1e6, "%": 100}[unit] for figure in figures]
        medians[name], spread = median(scaled), f"{min(scaled):.3f} to {max(scaled):.3f}"
        print(f"  {name:<42}{medians[name]:>10.3f} {unit:<2}{spread:>26}")
    return medians
