"""Series of sound NetCDF-4 files of random forms read as netCDF4 reads them."""

import os
import random

import h5py
import netCDF4
import numpy as np
import pytest

import gridtool
from tests.support import stored_by_netcdf4

LENGTHS = {"t": 5, "u": 3, "x": 300, "y": 2, "z": 1}


def random_storage(rng):
    dims = rng.sample(list(LENGTHS), rng.choice([0, 1, 1, 2, 2, 3]))
    chunks = [rng.choice([1, rng.randint(1, LENGTHS[it]), LENGTHS[it]]) for it in dims]
    is_chunked = dims and rng.random() < 0.75
    filters = {it: bool(is_chunked and rng.random() < 0.3) for it in ("zlib", "shuffle", "fletcher32")}
    dtype = np.dtype(rng.choice("<<>") + rng.choice(["f4", "f8", "i2", "i4", "u1", "i8"]))
    return dims, dtype, tuple(chunks) if is_chunked else None, filters, rng.choice([None, None, 7])


def random_form(rng):
    """Variables share a few kinds of storage, and may be named like a dimension that is not theirs."""
    kinds = [random_storage(rng) for _ in range(rng.randint(1, 3))]
    names = rng.sample([*"abcdefijkl", *LENGTHS, "g/a", "g/x", "g/t", "g/h/b"], rng.choice([2, 4, 11]))
    return rng.sample(list(LENGTHS), rng.choice([0, 1, 2])), {name: rng.choice(kinds) for name in names}


def fill_some(variable, shape, rng):
    """All of it, a box or nothing."""
    if (way := rng.random()) < 0.9:
        box = [slice(n) if way < 0.7 else slice(*sorted(rng.sample(range(n + 1), 2))) for n in shape]
        values = np.random.default_rng(rng.randrange(999)).integers(10, 120, shape)
        variable[tuple(box)] = values[tuple(box)]


def by_netcdf4(path, unlimited, variables, rng):
    with netCDF4.Dataset(path, "w") as file:
        for dim, length in LENGTHS.items():
            file.createDimension(dim, None if dim in unlimited else length)
        for name, (dims, dtype, chunks, filters, fill) in variables.items():
            endian = "big" if dtype.byteorder == ">" else "native"
            file.createVariable(
                name, dtype, dims, chunksizes=chunks, fill_value=fill, endian=endian, **filters
            )
        for name, (dims, *_) in variables.items():
            file[name].note = str(rng.randrange(200))
            fill_some(file[name], [LENGTHS[it] for it in dims], rng)


def by_h5py(path, unlimited, variables, rng):
    libver = "latest" if len(unlimited) == 1 else "earliest"
    with h5py.File(path, "w", track_order=len(variables) > 2, libver=libver) as file:
        for name, (dims, dtype, chunks, filters, fill) in variables.items():
            shape = [LENGTHS[it] for it in dims]
            options = {"shuffle": filters["shuffle"], "fletcher32": filters["fletcher32"], "fillvalue": fill}
            if chunks:
                options |= {"chunks": chunks, "compression": "gzip" if filters["zlib"] else None}
                options["maxshape"] = [None if it in unlimited else LENGTHS[it] for it in dims]
            variable = file.create_dataset(name, shape, dtype, track_order=True, **options)
            variable.attrs["note"] = str(rng.randrange(200))
            fill_some(variable, shape, rng)


def stored(path):
    """netCDF4's values. For a variable that is short along a later axis, which it garbles, h5py's."""
    expected = stored_by_netcdf4(path)
    with h5py.File(path) as file:
        for name, values in expected.items():
            own = file.get("/_nc4_non_coord_".join(name.rpartition("/")[::2])) or file[name]
            if own.shape[1:] != values.shape[1:]:
                values[...] = own.fillvalue
                values[tuple(map(slice, own.shape))] = own[...]
    return expected


def assert_holds(path, expected, rng):
    with gridtool.open_grid(path, decode=False) as grid:
        for name, values in expected.items():
            box = tuple(slice(*sorted([rng.randint(0, n), rng.randint(0, n)])) for n in values.shape)
            np.testing.assert_array_equal(grid[name][box], values[box], name)
            np.testing.assert_array_equal(grid[name][...], values, name)


@pytest.mark.parametrize("write", [by_netcdf4, by_h5py])
@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ", 3))))
def test_values_are_netcdf4s(tmp_path, write, seed):
    form = random_form(rng := random.Random(seed))
    for number in range(4):  # the later ones are described after the earlier
        write(path := tmp_path / f"{number}.nc", *form, random.Random(seed + number // 3))
        assert_holds(path, expected := stored(path), rng)
    gridtool.convert(path, out := tmp_path / ["out.zarr", "out.nc"][seed % 2])
    assert_holds(out, expected, rng)


@pytest.mark.parametrize("name", ["a", "x"])
@pytest.mark.parametrize("width", [2, 3])
def test_a_variable_that_is_short_along_its_second_axis(tmp_path, name, width):
    expected = np.full((4, width), -1)
    expected[:, 0] = range(4)
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        for dim, length in {"x": 9, "station": 4, "time": None}.items():
            file.createDimension(dim, length)
        file.createVariable("time", "i4", "time")[:] = range(width)
        file.createVariable(name, "i4", ("station", "time"), fill_value=-1)[:, 0] = range(4)
    assert_holds(tmp_path / "in.nc", {name: expected}, random.Random(0))
