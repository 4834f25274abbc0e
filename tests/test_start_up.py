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


def test_stations_from_a_store_load_no_library_for_other_formats_or_a_terminal(tmp_path):
    axes = {"latitude": [1.0, 2.0], "longitude": [3.0, 4.0]}
    xr.Dataset({"t": (tuple(axes), np.eye(2))}, axes).to_netcdf(tmp_path / "a.nc")
    gridtool.convert(tmp_path / "a.nc", tmp_path / "a.zarr")
    (tmp_path / "s.csv").write_text("name,lat,lon\nOne,1,3\n")
    command = [sys.executable, "-c", _LISTS_MODULES, "convert", tmp_path / "a.zarr", tmp_path / "b.zarr"]
    done = subprocess.run(
        [*command, "--points", tmp_path / "s.csv"], capture_output=True, text=True, check=True
    )
    assert "distance_km" in done.stdout
    assert not {"h5py", "netCDF4", "polars", "rich", "urllib3", "xarray", "zarr"} & {*done.stderr.split()}
