import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtool import GridtoolError
from gridtool.errors import DamageError
from gridtool.formats.chunked import LocatedArray
from gridtool.formats.detect import open_path
from tests.support import assert_same_bits, field, stored_by_netcdf4, write_netcdf


def stored_by_gridtool(path):
    dataset = open_path(path)
    values = {name: variable.data.read() for name, variable in dataset.variables.items()}
    dataset.close()
    return values


def assert_reads_as_netcdf4(path):
    assert_same_bits(stored_by_gridtool(path), stored_by_netcdf4(path))


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("record_variables", [1, 3])
def test_classic_records_with_and_without_padding(tmp_path, format, record_variables):
    variables = {"fixed": ("x", field(3), {"odd": "abc", "n": np.int16([1, 2, 3])}), "scalar": ("", 2.5)}
    for dtype in ["i2", "i1", "f8"][:record_variables]:
        variables[dtype] = ("t x", field(5, 3, dtype=dtype))
    assert_reads_as_netcdf4(write_netcdf(tmp_path / "a.nc", variables, unlimited=["t"], format=format))


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["NETCDF3_CLASSIC", "NETCDF4"]))
def test_any_box_of_a_large_contiguous_variable(tmp_path_factory, data, format):
    path, values = (
        tmp_path_factory.getbasetemp() / f"{format}.nc",
        np.arange(3 * 90 * 5000.0).reshape(3, 90, -1),
    )
    if not path.exists():
        write_netcdf(path, {"v": ("t y x", values)}, format=format)
    ends = [data.draw(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True)) for n in values.shape]
    box = tuple(slice(*sorted(pair)) for pair in ends)
    np.testing.assert_array_equal(open_path(path).variables["v"].data.read(box), values[box])


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "u1"])
@pytest.mark.parametrize("fletcher32", [False, True])
def test_common_filters_are_decoded_without_the_library(tmp_path, dtype, fletcher32):
    endian = "big" if ">" in dtype else "native"
    options = {"zlib": True, "fletcher32": fletcher32, "chunksizes": (3, 301, 200), "endian": endian}
    path = write_netcdf(tmp_path / "a.nc", {"v": ("t y x", field(4, 310, 250, dtype=dtype), {}, options)})
    assert isinstance(open_path(path).variables["v"].data.reader, LocatedArray)
    assert_reads_as_netcdf4(path)


@settings(max_examples=30)
@given(st.data(), st.sampled_from(["f4", ">f8", "u1"]))
def test_any_box_of_many_small_chunks(tmp_path_factory, data, dtype):
    path, values = tmp_path_factory.getbasetemp() / f"small{dtype}.nc", field(30, 50, 70, dtype=dtype)
    if not path.exists():
        options = {"zlib": True, "chunksizes": (7, 20, 16), "endian": "big" if ">" in dtype else "native"}
        write_netcdf(path, {"v": ("t y x", values, {}, options)})
    ends = [data.draw(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True)) for n in values.shape]
    box = tuple(slice(*sorted(pair)) for pair in ends)
    np.testing.assert_array_equal(open_path(path).variables["v"].data.read(box), values[box])


def test_unwritten_chunks_and_short_record_variables(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as root:
        root.createDimension("t", None)
        root.createDimension("x", 600)
        root.createVariable("long", "f4", ("t", "x"), chunksizes=(1, 600))[4] = 1
        root.createVariable("filled", "i4", ("t", "x"), chunksizes=(1, 600), fill_value=-9)[4] = 1
        root.createVariable("short", "f4", ("t", "x"), fill_value=-5)[1] = 2
        root.createVariable("never", "f4", ("x", "x"))
        root.createVariable("x", "f4", ("t", "x"))[:5] = 7  # named like a dimension, but not its coordinate
    assert_reads_as_netcdf4(tmp_path / "a.nc")


def test_hdf5_that_netcdf_did_not_write(tmp_path):
    values = field(6, 40, 30)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as root:
        root.create_dataset("late_unlimited", data=values, chunks=(2, 10, 30), maxshape=(6, None, 30))
        root.create_dataset("checked", data=values, compression="gzip", shuffle=True, fletcher32=True)
        root.create_dataset("scaled", data=values.astype("i4"), scaleoffset=0)
        skipped = root.create_dataset("skipped", data=values, chunks=(3, 40, 30), compression="gzip")
        skipped.id.write_direct_chunk((3, 0, 0), values[:3].tobytes(), filter_mask=1)
    with h5py.File(tmp_path / "b.h5", "w", userblock_size=1024) as root:
        root.create_dataset("v", data=values, chunks=(2, 40, 30))
    assert_reads_as_netcdf4(tmp_path / "a.h5")
    assert_reads_as_netcdf4(tmp_path / "b.h5")


def test_a_file_rewritten_while_open_is_an_error(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", {"v": ("t x", field(9, 9))}, format="NETCDF3_CLASSIC")
    array = open_path(path).variables["v"].data
    array.read()
    write_netcdf(path, {"v": ("t x", field(9, 10))}, format="NETCDF3_CLASSIC")
    with pytest.raises(GridtoolError, match="changed while"):
        array.read()


def test_hdf5_types_that_crash_netcdf4(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["half"], root["fixed"] = np.float16([1.5, 2]), np.array([b"ab", b"c"], "S2")
    found = stored_by_gridtool(tmp_path / "a.h5")
    assert (found["half"].tolist(), found["fixed"].tolist()) == ([1.5, 2], ["ab", "c"])


def test_a_cut_classic_file_is_refused_as_it_is_opened(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as root:
        root.createDimension("x", 100)
        root.createVariable("v", "f4", ["x"])[:] = np.arange(100)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DamageError):
        open_path(path)
