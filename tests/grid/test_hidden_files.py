"""Changes in files that a read or a conversion reaches only through a library."""

import h5py
import numpy as np
import pytest
import zarr

import gridtool
from tests.grid.test_changes import CLASSIC, edit_keeping_mtime, write


@pytest.mark.parametrize("shards", [None, (4, 3)])
def test_chunks_that_only_zarr_python_decodes(tmp_path, shards):
    filters = [zarr.codecs.TransposeCodec(order=(1, 0))]
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(4, 3), chunks=(2, 3), shards=shards, dtype="f4", filters=filters
    )
    grid = gridtool.open_grid(tmp_path / "a.zarr")
    for value in (0, 1, 2):
        array[2:] = value
        np.testing.assert_array_equal(grid["data"][:], array[:])


@pytest.mark.parametrize("value", [1, 2])
def test_a_new_ctime_neither_stops_a_conversion_nor_mixes_it(tmp_path, value):
    source = write(tmp_path / "a.nc", 1, format=CLASSIC)
    edits = [write(tmp_path / "b.nc", value, format=CLASSIC)]

    def edit_once(done, total):
        if edits and done == total:
            edit_keeping_mtime(source, edits.pop())

    gridtool.convert(source, tmp_path / "a.zarr", progress=edit_once)
    assert not edits and (zarr.open_array(tmp_path / "a.zarr/v")[:] == value).all()


def test_a_receipt_does_not_outlive_a_part_of_a_virtual_dataset(tmp_path):
    def write_part(value):
        with h5py.File(tmp_path / "part.h5", "w") as part:
            part["v"] = np.full((3, 4), value, "f4")

    write_part(1)
    layout = h5py.VirtualLayout((3, 4), "f4")
    layout[:] = h5py.VirtualSource("part.h5", "v", (3, 4))
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_virtual_dataset("v", layout)
    grid = gridtool.open_grid(tmp_path / "a.h5")
    grid["v"][:]
    gridtool.convert(tmp_path / "a.h5", tmp_path / "a.zarr")
    write_part(2)
    gridtool.convert(tmp_path / "a.h5", tmp_path / "a.zarr", overwrite=True)
    assert (zarr.open_array(tmp_path / "a.zarr/v")[:] == 2).all()
    with pytest.raises(gridtool.GridtoolError, match=r"part\.h5 changed"):
        grid["v"][:]
