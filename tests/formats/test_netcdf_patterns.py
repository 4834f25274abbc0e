"""A file that is described after another of its form is exactly what the libraries say it is."""

import fcntl
from contextlib import closing

import netCDF4
import numpy as np
import pytest

from gridtool.errors import GridtoolError
from gridtool.formats.netcdf.library import NetcdfFile
from gridtool.formats.netcdf.source import by_libraries, open_netcdf
from gridtool.model.arrays import InMemory
from gridtool.model.boxes import whole


def write(path, n, extra=0, change=None):
    """Values, addresses and some attributes depend on `n`. Over eight `extra` things go into a heap."""
    random = np.random.default_rng(n)
    with netCDF4.Dataset(path, "w") as root:
        root.history = "made " + "again " * n
        root.setncattr_string("note", f"é{n}")
        root.setncatts({f"a{it}": np.arange(3) + it + n + 1 for it in range(extra)})
        for dim, length in {"time": None, "x": 50, "y": 3}.items():
            root.createDimension(dim, length)
        field = root.createVariable("t", ">i2", ("time", "x"), zlib=True, chunksizes=(1, 32), endian="big")
        field[:] = random.integers(0, 3 + 40 * n, (2, 50))
        field.scale_factor = np.float32(0.3 + n)
        root.createVariable("time", "f8", "time")[:] = [2 * n, 2 * n + 1]
        root["time"].units = f"days since {2000 + n}-01-01"
        root.createVariable("crs", "i4")
        root.createVariable("y", "f4", ("x", "y"))[:] = random.random((50, 3))
        for it in range(min(extra, 10)):
            root.createVariable(f"g/v{it}", "u1", "x")[:] = random.integers(0, 99, 50)
        if change:
            change(root)
    return path


def summary(dataset):
    def cells(data):
        data.read_into(whole(data.shape), out := np.empty(data.shape, data.dtype))
        return type(data), isinstance(data, InMemory) or type(data.reader), out.dtype, out.tolist()

    def typed(attrs):
        return [(name, type(it), repr(it)) for name, it in attrs.items()]

    variables = [
        (name, it.dims, it.big_endian, typed(it.attrs), cells(it.data))
        for name, it in dataset.variables.items()
    ]
    groups = [(name, typed(attrs)) for name, attrs in dataset.groups.items()]
    return dataset.name, list(dataset.dims.items()), dataset.unlimited, dataset.notes, groups, variables


def opened_after_pattern(folder, **options):
    for n in range(2):
        open_netcdf(write(folder / f"pattern{n}.nc", n, **options), locate=True)


def needed_libraries(path):
    dataset = open_netcdf(path, locate=True)
    with closing(NetcdfFile(path)) as file:
        assert summary(dataset) == summary(by_libraries(file, attr_types=True, locate=True))
    return hasattr(dataset.files[0], "warnings")


@pytest.mark.parametrize("extra", [0, 40])
def test_a_series_is_read_without_the_libraries(tmp_path, extra):
    opened_after_pattern(tmp_path, extra=extra)
    assert not needed_libraries(write(tmp_path / "next.nc", 3, extra))


def test_strings_are_each_files_own(tmp_path):
    def version(text):
        return lambda root: root.createVariable("expver", str, "y").__setitem__(..., np.array([text] * 3))

    opened_after_pattern(tmp_path, change=version("0001"))
    for text in ("0005", "", "é"):
        needed_libraries(write(tmp_path / "next.nc", 1, change=version(text)))


@pytest.mark.parametrize(
    "change",
    [
        lambda root: root.setncattr("history", b"\xe9t\xe9"),
        lambda root: root.setncattr("history", ""),
        lambda root: root.setncattr_string("note", ["a", "b"]),
        lambda root: root["t"].setncattr("scale_factor", np.int32(7)),
        lambda root: root["t"].delncattr("scale_factor"),
        lambda root: root["time"].__setitem__(2, 9),
        lambda root: root["crs"].assignValue(4),
        lambda root: root.renameVariable("t", "u"),
    ],
)
def test_what_differs_is_never_taken_from_the_pattern(tmp_path, change):
    opened_after_pattern(tmp_path)
    needed_libraries(write(tmp_path / "next.nc", 1, change=change))


def test_dimensions_of_one_length_are_told_apart(tmp_path):
    def square(*dims):
        def add(root):
            root.createDimension("z", 3)
            root.createVariable("square", "f4", dims)[:] = 1

        return add

    opened_after_pattern(tmp_path, change=square("y", "z"))
    assert needed_libraries(write(tmp_path / "next.nc", 1, change=square("z", "y")))


def test_a_caller_cannot_change_the_pattern(tmp_path):
    opened_after_pattern(tmp_path, extra=1)
    attrs = open_netcdf(tmp_path / "pattern1.nc", locate=True).groups[""]
    attrs["a0"][:], attrs["history"] = 0, "changed"
    assert not needed_libraries(tmp_path / "pattern1.nc")


def test_damaged_truncated_and_locked_files_are_still_refused(tmp_path):
    opened_after_pattern(tmp_path)
    sound = (path := write(tmp_path / "next.nc", 1)).read_bytes()
    for damaged in (sound[:-1], sound.replace(b"since 2001", b"since 2007")):
        path.write_bytes(damaged)
        with pytest.raises(GridtoolError, match="damaged"):
            open_netcdf(path, locate=True)
    with (path := tmp_path / "pattern1.nc").open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(GridtoolError, match="open for writing"):
            open_netcdf(path, locate=True)
