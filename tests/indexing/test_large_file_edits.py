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


@pytest.mark.parametrize("is_copy", [False, True])
def test_no_check_vouches_for_values_that_it_has_not_compared(folder, tmp_path, is_copy):
    if is_copy:
        folder = shutil.copytree(folder, tmp_path / "b", copy_function=shutil.copyfile)
    edit(folder)
    os.utime(folder / "x.nc", (0, 0))
    (entry,) = gridtool.index(index := folder / "all.gidx", check=True)["files"]
    assert (entry["status"], entry["index"]) == ("unconfirmed", None)
    assert entry["unconfirmed"] == [str(folder / "x.nc")]
    assert any("x.nc" in it for it in gridtool.verify(index).notes)
    gridtool.index(index)
    assert gridtool.index(index, check=True)["files"][0]["status"] == "current"
    assert not any("x.nc" in it for it in gridtool.verify(index).notes)


@pytest.mark.parametrize("cache", [0, "10MB"])
def test_an_open_index_does_not_apply_its_header_to_an_edit_whose_time_was_put_back(folder, cache):
    grid = gridtool.open_grid(folder / "all.gidx", cache=cache)
    before, size = grid["v"][CELL], (folder / "x.nc").stat().st_size
    os.chmod(folder / "x.nc", 0o600)
    assert grid["v"][CELL] == before
    with netCDF4.Dataset(folder / "x.nc", "r+") as file:
        file["v"].scale_factor = 2.0
    os.utime(folder / "x.nc", (0, 0))
    assert (folder / "x.nc").stat().st_size == size
    with pytest.raises(GridtoolError, match=r"x\.nc has changed"):
        grid["v"][CELL]
