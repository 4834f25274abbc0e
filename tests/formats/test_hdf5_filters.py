import bz2
import ctypes

import h5py
import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import DamageError, GridtoolError
from gridtool.formats.chunked import LocatedArray
from gridtool.formats.detect import open_path
from tests.io.test_remote import bucket, server  # noqa: F401
from tests.support import field, stored_by_netcdf4, write_netcdf

VALUES = field(60, 70)


@pytest.mark.parametrize("filters", ["shuffle", "shuffle deflate", "fletcher32"])
def test_unfiltered_edge_chunks(tmp_path, filters):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((32, 32))
    for name in filters.split():
        getattr(properties, f"set_{name}")(*[1][: name == "deflate"])
    assert ctypes.CDLL(h5py.defs.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) >= 0
    with h5py.File(tmp_path / "a.h5", "w", libver=("v110", "v110")) as root:
        space = h5py.h5s.create_simple(VALUES.shape)
        h5py.Dataset(h5py.h5d.create(root.id, b"v", h5py.h5t.IEEE_F32LE, space, properties))[:] = VALUES
    np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "a.h5")["v"][:], VALUES)
    gridtool.convert(tmp_path / "a.h5", tmp_path / "b.nc", chunks="phony_dim_0=32,phony_dim_1=32")
    np.testing.assert_array_equal(stored_by_netcdf4(tmp_path / "b.nc")["v"], VALUES)


@pytest.mark.parametrize("shape", [(60,), (60, 70)])
def test_a_filter_that_is_not_installed_is_named(tmp_path, shape):
    path = write_netcdf(tmp_path / "a.nc", {"y": ("y", np.arange(60)), "x": ("x", np.arange(70))})
    with h5py.File(path, "r+") as root:
        root.create_dataset("lzf", data=VALUES // 100, compression="lzf")
        odd = root.create_dataset(
            "odd", shape, "f4", chunks=shape, compression=40001, allow_unknown_filter=True
        )
        odd.id.write_direct_chunk((0,) * len(shape), b"what only the filter reads")
    grid = gridtool.open_grid(path)
    np.testing.assert_array_equal(grid["lzf"][:], VALUES // 100)
    with pytest.raises(GridtoolError, match=r"odd needs the HDF5 filter 40001.* not installed") as caught:
        grid["odd"][:]
    assert not isinstance(caught.value, DamageError)


def test_zstd_netcdf_is_written_or_refused_by_name(tmp_path, monkeypatch):
    source = write_netcdf(tmp_path / "a.nc", {"v": ("y x", VALUES)})
    if netCDF4.__has_zstandard_support__:
        gridtool.convert(source, tmp_path / "b.nc", codec="zstd")
        np.testing.assert_array_equal(stored_by_netcdf4(tmp_path / "b.nc")["v"], VALUES)
        monkeypatch.setattr(netCDF4, "__has_zstandard_support__", 0)
    with pytest.raises(GridtoolError, match=r"without zstd.*--codec zlib"):
        gridtool.convert(source, tmp_path / "c.nc", codec="zstd")


@pytest.mark.skipif(not netCDF4.__has_zstandard_support__, reason="this netCDF4 has no filter plug-ins")
@pytest.mark.parametrize("compression", ["zstd", "bzip2"])
def test_netcdfs_own_filters_in_a_bucket(bucket, tmp_path, compression):  # noqa: F811
    options, values = {"compression": compression}, field(300, 400)
    variables = {"y": ("y", np.arange(300), {}, options), "v": ("y x", values, {}, options)}
    grid = gridtool.open_grid(bucket.upload(write_netcdf(tmp_path / "a.nc", variables)))
    np.testing.assert_array_equal(grid["v"][:], values)
    np.testing.assert_array_equal(grid["y"][:], np.arange(300))


def test_bzip2_is_read_without_a_plug_in(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", {"y": ("y", np.arange(60)), "x": ("x", np.arange(70))})
    with h5py.File(path, "r+") as root:
        bzip2 = {"compression": 307, "compression_opts": (9,), "allow_unknown_filter": True}
        stored = root.create_dataset("v", VALUES.shape, VALUES.dtype, chunks=(30, 70), **bzip2)
        for row in (0, 30):
            stored.id.write_direct_chunk((row, 0), bz2.compress(VALUES[row : row + 30].tobytes()))
    array = open_path(path).variables["v"].data
    assert isinstance(array.reader, LocatedArray)
    np.testing.assert_array_equal(array.read(), VALUES)
