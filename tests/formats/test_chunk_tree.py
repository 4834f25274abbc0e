"""Tiny chunks, and variables that are stored alike, are found without h5py. netCDF4 says what is right."""

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool.formats.netcdf.chunk_tree import TreeArray
from gridtool.formats.netcdf.source import open_netcdf


@pytest.fixture(scope="module", params=[("t", "y"), ("y", "t")])
def tiny_chunks(request, tmp_path_factory):
    """A tree of three levels, with chunks that were never written at both ends and between."""
    path, dims = tmp_path_factory.mktemp("tree") / "tiny.nc", request.param
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("t", None)
        file.createDimension("y", 200)
        file.createVariable("t", "i4", ("t",))[:] = np.arange(200)
        variable = file.createVariable(
            "v", ">i2", dims, "zlib", chunksizes=(2, 3), fill_value=-7, endian="big"
        )
        values = np.random.default_rng(0).integers(1000, size=(200, 200))
        variable[10:90], variable[101:200, :150] = values[10:90], values[101:, :150]
        variable.set_auto_mask(False)
        return path, variable[:]


@pytest.mark.parametrize("cache", [0, "10MB"])
def test_any_box_of_tiny_chunks_is_read_through_the_tree(tiny_chunks, cache):
    path, expected = tiny_chunks
    assert isinstance(open_netcdf(path).variables["v"].data.reader, TreeArray)
    random = np.random.default_rng(1)
    with gridtool.open_grid(path, decode=False, cache=cache) as grid:
        for size in [1, 2, 7, 40] * 25 + [200]:
            box = tuple(slice(at, at + size) for at in random.integers(201 - size, size=2))
            assert np.array_equal(grid["v"][box], expected[box])


def test_a_garbled_tree_is_called_damage(tiny_chunks, tmp_path):
    whole = tiny_chunks[0].read_bytes()
    at = whole.rindex(b"TREE\1\0")
    (path := tmp_path / "garbled.nc").write_bytes(whole[:at] + b"EERT" + whole[at + 4 :])
    with pytest.raises(gridtool.GridtoolError, match="is damaged: its tree of chunks is garbled"):
        gridtool.open_grid(path)["v"][:]


def test_variables_that_are_stored_almost_alike_keep_their_own_values(tmp_path):
    variants = [
        {},
        {},
        {"shuffle": False},
        {"fletcher32": True},
        {"chunksizes": (2, 4, 5)},
        {"fill_value": 3},
    ]
    with netCDF4.Dataset(path := tmp_path / "many.nc", "w") as file:
        for dim, length in {"t": 90, "y": 8, "x": 10}.items():
            file.createDimension(dim, length)
        for number, variant in enumerate(variants * 2):
            options = {"compression": "zlib", "chunksizes": (1, 8, 10), **variant}
            variable = file.createVariable(f"v{number}", "f4", ("t", "y", "x"), **options)
            steps = 90 if number < len(variants) else 50  # the second of each lacks some chunks
            variable[:steps] = np.random.default_rng(number).random((steps, 8, 10))
        file.set_auto_mask(False)
        expected = {name: it[:] for name, it in file.variables.items()}
    found = gridtool.open_grid(path, decode=False, workers=1).read()
    assert all(np.array_equal(found[name], values) for name, values in expected.items())
