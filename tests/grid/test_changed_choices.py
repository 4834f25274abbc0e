"""Selections and windows do not outlive the coordinates that they went by."""

import os
import pickle

import numpy as np
import pytest
import zarr

import gridtool
from gridtool import GridtoolError

STEPS = 40


@pytest.fixture
def store(tmp_path):
    """Every step has a chunk of its own, in the times too."""
    root = zarr.open_group(tmp_path / "a.zarr", mode="w")
    for name in ("time", "v"):
        array = root.create_array(
            name, shape=(STEPS,), chunks=(1,), dtype="f8", fill_value=np.nan, dimension_names=["time"]
        )
        array[:] = range(STEPS)
    root["time"].attrs["units"] = "hours since 2000-01-01"
    return tmp_path / "a.zarr"


def edit_time(store, step, value, keep_mtime=False):
    before = (chunk := store / f"time/c/{step}").stat()
    with chunk.open("r+b") as file:
        zarr.open_array(store / "time", mode="r+")[step] = value
        file.write(chunk.read_bytes())
        if keep_mtime:  # zarr replaced the file, so the old inode is put back too
            file.flush()
            (store.parent / "link").replace(chunk)
            os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("keep_mtime", [False, True])
def test_windows_do_not_outlive_their_times(store, keep_mtime, is_pickled):
    os.link(store / "time/c/1", store.parent / "link")
    windows = gridtool.open_grid(store).windows("v", 2)
    windows = pickle.loads(pickle.dumps(windows)) if is_pickled else windows
    assert windows[0].tolist() == [0, 1]
    edit_time(store, 1, 1.5, keep_mtime)
    with pytest.raises(GridtoolError, match="open it again"):
        windows[0]


def test_new_values_are_not_read_by_the_old_middle_of_a_coordinate(store):
    windows = gridtool.open_grid(store).windows("v", 2)
    edit_time(store, 25, 25.5)
    zarr.open_array(store / "v", mode="r+")[25] = 25.5
    with pytest.raises(GridtoolError, match="open it again"):
        windows[24]


def test_a_chmod_of_the_times_stops_no_windows(store):
    windows = gridtool.open_grid(store).windows("v", 2)
    assert windows.times.shape == (STEPS - 1, 2)
    for chunk in (store / "time/c").iterdir():
        chunk.chmod(0o600)
    assert windows[24].tolist() == [24, 25]
