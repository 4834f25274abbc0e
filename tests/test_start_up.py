"""A short command spends most of its time loading modules, so it loads only those that it uses."""

import subprocess
import sys

import numpy as np
import xarray as xr

import gridtool

_LISTS_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from gridtool.cli import main
main()
"""
_LIBRARIES = {"h5py", "netCDF4", "polars", "rich", "urllib3", "xarray", "zarr"}
_PLACES = {"gridtool.io.icechunk.repository", "gridtool.io.remote", "gridtool.io.web"}

_LEAVES_WORK = """
import atexit, sys, threading, gridtool.cli
def main():
    atexit.register(print, "cleaned", end="")
    threading.Timer(0.05, print, ["joined"]).start()
    sys.exit(3)
gridtool.cli.main = main
gridtool.cli.program()
"""


def _python(*words):
    return subprocess.run([sys.executable, "-c", *words], capture_output=True, text=True)


def test_help_loads_no_numpy():
    done = _python(_LISTS_MODULES, "--help")
    assert done.returncode == 0 and not {"msgspec", "numpy"} & {*done.stderr.split()}


def test_stations_from_a_store_load_nothing_for_other_formats_or_places_or_a_terminal(tmp_path):
    axes = {"latitude": [1.0, 2.0], "longitude": [3.0, 4.0]}
    xr.Dataset({"t": (tuple(axes), np.eye(2))}, axes).to_netcdf(tmp_path / "a.nc")
    gridtool.convert(tmp_path / "a.nc", tmp_path / "a.zarr")
    (tmp_path / "s.csv").write_text("name,lat,lon\nOne,1,3\n")
    stores = tmp_path / "a.zarr", tmp_path / "b.zarr"
    done = _python(_LISTS_MODULES, "convert", *stores, "--points", tmp_path / "s.csv")
    assert done.returncode == 0 and "distance_km" in done.stdout
    assert not (_LIBRARIES | _PLACES) & {*done.stderr.split()}


def test_indexing_text_loads_nothing_for_grids_or_other_places(tmp_path):
    (tmp_path / "a.jsonl").write_text("{}\n")
    done = _python(_LISTS_MODULES, "index", tmp_path / "a.jsonl")
    assert done.returncode == 0
    assert not (_LIBRARIES | _PLACES | {"cftime", "numcodecs"}) & {*done.stderr.split()}


def test_the_quick_exit_waits_for_threads_and_cleaning_up_and_keeps_the_output_and_status():
    done = _python(_LEAVES_WORK)
    assert (done.returncode, done.stdout) == (3, "joined\ncleaned")


def test_a_command_works_with_its_output_closed(tmp_path):
    (tmp_path / "a.jsonl").write_text("{}\n")
    command = ["sh", "-c", '"$0" -m gridtool index "$1" >&- 2>&-', sys.executable, tmp_path / "a.jsonl"]
    assert subprocess.run(command).returncode == 0
