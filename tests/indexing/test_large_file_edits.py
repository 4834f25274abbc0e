"""Files of over 1 MiB, which an index knows only by their times, a sample and their headers."""

import os
import shutil

import netCDF4
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, field, write_netcdf

CELL = (0, 30, 7)  # which no run of the sample holds


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "a").mkdir()
    values = ("time y x", field(2, 400, 400), {"scale_factor": 1.0})
    write_netcdf(folder / "x.nc", {"v": values, "time": ("time", [0, 1], HOURS)})
    os.utime(folder / "x.nc", (0, 0))  # so that an edit within one tick of the clock moves it
    gridtool.index(folder / "x.nc", out=folder / "all.gidx")
    return folder


def edit(folder, name="v", at=CELL):
    with netCDF4.Dataset(folder / "x.nc", "r+") as file:
        file[name][at] = 5


def test_a_restored_index_trusts_times_again_after_a_run(folder):
    os.utime(index := folder / "all.gidx")
    assert gridtool.index(index)["files"][0]["status"] == "current"
    edit(folder)
    with pytest.raises(GridtoolError, match=r"x\.nc has changed"):
        gridtool.open_grid(index)["v"][CELL]


def test_an_edit_in_a_copy_never_gives_an_old_value(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "b", copy_function=shutil.copyfile)
    os.utime(copy / "x.nc", (1, 1))
    index, cache_dir = copy / "all.gidx", tmp_path / "cache"
    grid = gridtool.open_grid(index, cache_dir=cache_dir)
    assert grid["v"][CELL] != 5
    gridtool.convert(index, tmp_path / "a.zarr")
    edit(copy)
    assert grid["v"][CELL] == gridtool.open_grid(index, cache_dir=cache_dir)["v"][CELL] == 5
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.convert(index, tmp_path / "a.zarr")
    edit(copy, "time", 1)
    with pytest.raises(GridtoolError, match=r"x\.nc has changed"):
        gridtool.open_grid(index)["v"][CELL]
